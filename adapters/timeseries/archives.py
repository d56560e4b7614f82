"""The .ts and ARFF formats of the UCR and UEA archives."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from pandas import DatetimeIndex

from toughen.core import ToughenError

from ..shared.limits import require_series, require_values
from ..shared.tables.formats import read_lines, suffix_of

# All of a line of ARFF that stands before any comment.
BEFORE_A_COMMENT = re.compile(r"""(?:[^%'"]|'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|['"])*+""")


class Archive(NamedTuple):
    """Series shaped (channels, steps), with NaN for what is missing, and any labels as spelt.

    Attributes:
        numeric: Whether the file says that its labels are numeric targets.
    """

    series: list[np.ndarray]
    labels: list[str] | None
    numeric: bool = False


def parse_archive(path: Path, encoding: str) -> Archive:
    is_ts = suffix_of(path) == ".ts"
    header, rows = sections(path, encoding, comments="#%" if is_ts else "%")
    longest = max(row.count(",") for row in rows) + 1
    require_series(longest, f"A series of {path}")
    require_values(longest * len(rows), f"Padded to its longest series, {path}")
    return (_read_ts if is_ts else _read_arff)([line.lower() for line in header], rows, path)


def sections(path: Path, encoding: str, comments: str) -> tuple[list[str], list[str]]:
    """The lines before and after @data, without blank ones and those that start a comment."""
    lines = [
        line for line in map(str.strip, read_lines(path, encoding)) if line[:1] not in comments
    ]
    start = next((at for at, line in enumerate(lines) if re.match(r"(?i)@data\b", line)), None)
    if start is None or start == len(lines) - 1:
        raise ToughenError(f"{path} has no series after @data; check that it was saved whole.")
    return lines[:start], lines[start + 1 :]


def values_of(channel: str) -> np.ndarray:
    """From numbers between commas, with ? for a missing one."""
    return np.array(channel.replace("?", "nan").split(",") if channel.strip() else [], float)


def _read_ts(header: list[str], rows: list[str], path: Path) -> Archive:
    tags = {words[0]: words[1:2] for words in map(str.split, header)}
    labels, numeric = None, tags.get("@targetlabel") == ["true"]
    if numeric or tags.get("@classlabel", tags.get("@targetlabel")) != ["false"]:
        rows, labels = _cut_labels(rows, ":", path)
    if tags.get("@timestamps") == ["true"]:  # A colon within brackets is part of a time of day.
        return Archive(_parsed(rows, r":(?![^()]*\))", _in_time_order, path), labels, numeric)
    return Archive(_parsed(rows, ":", values_of, path), labels, numeric)


def _in_time_order(channel: str) -> np.ndarray:
    """From pairs such as (0,1.5) or (2007-01-01 00:00:00,1.5)."""
    if not re.fullmatch(r"(\s*\([^()]*,[^(),]+\)\s*,?)*+\s*", channel):
        raise ValueError("it isn't made of pairs (time,value)")
    pairs = re.findall(r"\(\s*([^()]*),([^(),]+)\)", channel)
    times = [time.strip() for time, _ in pairs]
    counted = all(time.lstrip("-").isdecimal() for time in times)
    order = np.argsort(np.array(times, float) if counted else DatetimeIndex(times), kind="stable")
    return values_of(",".join(value for _, value in pairs))[order]


def _read_arff(header: list[str], rows: list[str], path: Path) -> Archive:
    attributes = [_uncommented(line) for line in header if line.startswith("@attribute")]
    first, last = (attributes[0], attributes[-1]) if attributes else ("", " numeric")
    if re.match(r"@attribute\s+\W?(id|index|class|label|target)\W?\s", first):
        raise ToughenError(
            f"{path}: its first attribute isn't a time step. Remove any id, and put the class last."
        )
    rows, labels = list(map(_uncommented, rows)), None
    if re.match(r"@attribute\s+\W?(class|target|label)|(?!.*\s(numeric|real)$)", last):
        rows, labels = _cut_labels(rows, ",", path)
    # A relational attribute holds all channels in one quoted cell, with \n between them.
    series = _parsed([row.strip("'\"") for row in rows], r"\\n", values_of, path)
    declared = len(attributes) - (labels is not None)
    odd = next((n for n, values in enumerate(series) if values.size != declared), None)
    if odd is not None and not any(line.endswith("relational") for line in attributes):
        raise ToughenError(
            f"{path} is ragged: series {odd + 1} has {series[odd].size} values, but {declared} "
            "are declared. Fix it, or pad a shorter series with ?."
        )
    return Archive(series, labels)


def _uncommented(line: str) -> str:
    return BEFORE_A_COMMENT.findall(line)[0].strip() if "%" in line else line


def _cut_labels(rows: Sequence[str], mark: str, path: Path) -> tuple[list[str], list[str]]:
    values, labels = [], []
    for number, row in enumerate(rows, start=1):
        match = re.fullmatch(rf"""(.*){mark}\s*(?:'([^']*)'|"([^"]*)")""", row)
        head, label = (match[1], match[2] or match[3] or "") if match else row.rpartition(mark)[::2]
        if not head or (not match and "," in label):
            raise ToughenError(f"{path}: series {number} has no label after a '{mark}'; add one.")
        values.append(head.strip())
        labels.append(label)
    return values, labels


def _parsed(
    rows: list[str], between: str, parse: Callable[[str], np.ndarray], path: Path
) -> list[np.ndarray]:
    """Shorter channels are padded with NaN."""
    series: list[np.ndarray] = []
    try:
        for row in rows:
            channels = list(map(parse, re.split(between, row)))
            if series and len(channels) != len(series[0]):
                raise ValueError(f"it has {len(channels)} channels, and the first {len(series[0])}")
            series.append(np.full((len(channels), max(map(len, channels))), np.nan))
            for padded, channel in zip(series[-1], channels, strict=True):
                padded[: len(channel)] = channel
    except ValueError as error:
        raise ToughenError(
            f"{path} isn't a valid {suffix_of(path)} file. In series {len(series) + 1}: {error}. "
            "Give every series the same channels, of numbers with a decimal point."
        ) from error
    return series
