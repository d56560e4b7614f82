"""A text and its label on each line, as fastText and TREC have them."""

import re
from collections import Counter
from dataclasses import replace

from toughen.core import Row, ToughenError

from ...shared.files.walking import kind_of
from ...shared.layouts.split_tables import note_unread, split_files
from ...shared.manifest.keys import listed
from ...shared.manifest.reading import Layout, Reading, once
from ...shared.tables.formats import is_delimited
from ..columns import load, rows_in
from .lines import lines_of, row_of

FASTTEXT = re.compile(r"(?<!\S)__label__(\S+)")
FIRST, LAST = (
    re.compile(r"(?P<y>[\w:+/.-]+)\s+(?P<x>\S.*)"),
    re.compile(r"(?P<x>.*\S) ?@(?P<y>\w+)"),
)
# As in `DESC:manner How did …`, `POSITIVE A fine film` and `-1 Dull`.
CODE = re.compile(r"[-+]?\d{1,3}|[A-Z]{2,}([:_/-]\w+)*")
# Any other word in front is a label only if each has so many lines on average.
LINES_A_LABEL = 10


@once
def first_file(reading: Reading) -> list[Row]:
    """Its rows, if it is of this kind and no key names other columns."""
    keys, files = reading.keys, split_files(reading)
    stated = {*listed(keys.text), *listed(keys.label)} - {"text", "label"}
    if stated or not files or reading.purpose == "predict":
        return []
    return _read(next(iter(files.values()))[0], reading)


def rows(reading: Reading) -> list[Row]:
    found: list[Row] = []
    for split, files in split_files(reading).items():
        for file in files:
            own = _read(file, reading) if found else first_file(reading)
            found += [replace(row, split=split) for row in own]
            found += [] if own else rows_in(load(file, reading), reading, file, split)
    if any(isinstance(row.target, tuple) and row.target[1:] for row in found):
        reading.kind = reading.kind or "sets"
    for row in found if reading.kind != "sets" else ():
        row.target = " ".join(row.target) if isinstance(row.target, tuple) else row.target
    reading.columns = ["label"]
    note_unread(reading)
    return found


def _read(file: str, reading: Reading) -> list[Row]:
    if not is_delimited(reading.root / file) or kind_of(file) in (".csv", ".tsv"):
        return []
    lines = lines_of(file, reading)
    labels = {number: tuple(FASTTEXT.findall(line)) for number, line in lines.items()}
    if 2 * sum(map(bool, labels.values())) > len(lines):
        return [row_of(file, n, FASTTEXT.sub("", lines[n]).strip(), labels[n]) for n in lines]
    if any(all(mark in line for line in lines.values()) for mark in "\t;|"):
        return []
    return _by_place(LAST, lines, file) or _by_place(FIRST, lines, file)


def _by_place(pattern: re.Pattern[str], lines: dict[int, str], file: str) -> list[Row]:
    matches = {n: match for n, line in lines.items() if (match := pattern.fullmatch(line))}
    counts = Counter(match["y"] for match in matches.values())
    coded = pattern is LAST or all(map(CODE.fullmatch, counts))
    few = len(counts) * (2 if coded else LINES_A_LABEL) <= len(lines)
    if len(counts) < 2 or not few or len(matches) < (0.8 if coded else 1) * len(lines):
        return []
    if odd := lines.keys() - matches.keys():
        raise ToughenError(f"{file}, line {min(odd)} lacks a label or a text; fix or remove it.")
    return [row_of(file, number, match["x"], match["y"]) for number, match in matches.items()]


LAYOUT = Layout("labelled-lines", first_file, rows)
