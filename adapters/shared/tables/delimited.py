"""Reads CSV, TSV and their like with the csv module."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path

from toughen.core import ToughenError

from ..limits import MOST_BYTES
from .header import MOST_TITLE_ROWS, Schema, commonest
from .rows import Row, from_rows
from .table import Dialect, Table, column_key

SEPARATORS = "\t;|,"
# In a recipe, ~ alone means no value.
NAMED = {"tab": "\t", r"\t": "\t", "tilde": "~"}
SNIFFED_LINES, SNIFFED_CHARACTERS = 500, 2000
QUOTED = re.compile(r'\s*"([^"]|"")*+"\s*')


def parse_delimited(
    lines: Callable[[], Iterator[str]], path: Path, dialect: Dialect, schema: Schema
) -> Table:
    """`lines` reads the file from its start. Quotes that break the rules of CSV are only text."""
    limit = csv.field_size_limit(MOST_BYTES - 1)
    try:
        if dialect.separator is None:
            below = islice(lines(), max(0, (dialect.header or 0) - 1), None)
            separator = _sniffed(below, ".tsv" in path.name.lower(), schema)
        else:
            separator = _checked(dialect.separator)
        return _parsed(lines, path, replace(dialect, separator=separator), schema)
    finally:
        csv.field_size_limit(limit)


def _parsed(
    lines: Callable[[], Iterator[str]], path: Path, dialect: Dialect, schema: Schema
) -> Table:
    separator, prose = str(dialect.separator), schema.is_value is None

    def parse(quoted: bool) -> Table:
        text = lines() if quoted or prose else (line.replace('"', "") for line in lines())
        return from_rows(_split(text, separator, quoted, strict=True), path, dialect, schema)

    if prose and separator == "\t" and not _is_quoted(lines()):
        try:
            return parse(quoted=False)
        except ToughenError:  # It is ragged, unless quotes enclose a tab or a line break.
            with suppress(csv.Error, ToughenError):
                return parse(quoted=True)
            raise
    try:
        return parse(quoted=True)
    except csv.Error as error:
        with suppress(ToughenError):
            return parse(quoted=False)
        raise ToughenError(
            f"{path}, {error}. Put quotes around the whole cell, and double each quote within it. "
            f"If the separator isn't {separator!r}, set data.separator."
        ) from error


def _split(lines: Iterable[str], separator: str, quoted: bool, strict: bool) -> Iterator[Row]:
    if separator == " ":
        lines = (line.replace("\t", " ").strip() for line in lines)
    quote = '"' if quoted else None
    reader = csv.reader(
        lines, delimiter=separator, quotechar=quote, skipinitialspace=True, strict=strict
    )
    line = 1
    try:
        for cells in reader:
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise csv.Error(f"line {line} has a quote that doesn't enclose a cell") from error


def _is_quoted(lines: Iterable[str]) -> bool:
    """Whether a program quoted this TSV file: the cells that hold a quote, or one in most rows."""
    lead, doubled = 0, True
    for line in filter(str.strip, lines):
        cells = [cell for cell in line.split("\t") if '"' in cell]
        if not all(map(QUOTED.fullmatch, cells)):
            return False
        lead += 1 if cells else -1
        doubled = doubled and all('""' in cell for cell in cells)
    return doubled or lead >= 0


def _checked(separator: str) -> str:
    separator = NAMED.get(separator.lower(), separator)
    if len(separator) != 1 or separator in '"\r\n\0':
        raise ToughenError(
            f"data.separator is {separator!r}; give the one character between the cells, or tab."
        )
    return separator


def _sniffed(lines: Iterator[str], tsv: bool, schema: Schema) -> str:
    """The separator that reveals the most known names and values, or else the most even rows."""
    most = SNIFFED_CHARACTERS if schema.is_value else None
    sample = [line[:most] for line in islice(filter(str.strip, lines), SNIFFED_LINES)]
    marks = SEPARATORS + " " if schema.is_value else SEPARATORS
    found = [mark for mark in marks if any(mark in line for line in sample)]
    if tsv and "\t" in found and not schema.is_value:
        return "\t"
    if schema.uneven:  # A later cell may be a list, so the first separator in each line counts.
        firsts = re.findall(rf"(?m)^(?:\"[^\"]*\"|[^{marks}\n])*+([{marks}])", "".join(sample))
        return max(marks[::-1], key=firsts.count)
    if {" ", "\t"} <= set(found):  # A label such as `sensor 2` doesn't make spaces separators.
        tabs, spaces = (_evidence(sample, mark, schema) for mark in "\t ")
        if 2 * tabs[0] > spaces[0] and tabs[2] >= spaces[2]:
            found.remove(" ")
    # A file of one column has no separator, and its suffix says which rules of quoting it keeps.
    return max([*found, "\t" if tsv else ","], key=lambda mark: _evidence(sample, mark, schema))


def _evidence(sample: list[str], separator: str, schema: Schema) -> tuple[int, bool, int]:
    split = _split(sample, separator, quoted=separator != "\t", strict=False)
    rows = [[cell.strip('" \t') for cell in cells] for _, cells in split]
    lower, lengths = rows[len(rows) // 2 :], list(map(len, rows))
    width = commonest(map(len, lower))
    values = sum(len(schema.values_in(cells)) for cells in lower[:20] if len(cells) > 1)
    if separator == " " and not values:
        return -1, False, 0
    top = [{*map(column_key, row)} for row in rows[:MOST_TITLE_ROWS] if len(row) >= min(2, width)]
    # Split at its spaces, any title may hold a known name.
    names = max((len(keys.intersection(schema.names)) for keys in top), default=0)
    return values + (0 if separator == " " else names), width > 1, lengths.count(width)
