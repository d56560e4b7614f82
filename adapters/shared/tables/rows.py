"""Makes a table of the rows of a text file or a sheet, a batch of rows at a time."""

import re
from array import array
from collections.abc import Iterable, Iterator, Sequence
from itertools import accumulate, chain, islice
from pathlib import Path
from typing import Any

import pyarrow
import pyarrow.compute as pc

from toughen.core import ToughenError

from ..limits import require_series, require_values
from .header import HeaderFinder, Rows, Schema, commonest, filled_length
from .table import Dialect, Table, column_key

# A row's line, and its cells.
Row = tuple[int, list[str]]
HEAD_ROWS, HEAD_CELLS, BATCH_ROWS = 1000, 200_000, 128
COMMENT = re.compile(r"\s*(#\s|```)")
TOTALS = ("total", "totals", "grand total", "sum")


def from_rows(rows: Iterator[Row], path: Path, dialect: Dialect, schema: Schema) -> Table:
    skipped = list[int]()
    rows = _with_one_header(rows, schema, skipped)
    lines, head = _head(rows, path, dialect.header or 0, schema)
    finder = HeaderFinder(head, schema)
    header = finder.header() if dialect.header is None else _row_at(lines, dialect.header, path)
    first = finder.first_sample(header)
    titles = [] if header is None else _titles(head[header], head[first:])
    least, width = _widths(titles, head[first:], schema)
    found = Dialect(dialect.encoding, dialect.separator, 0 if header is None else lines[header])
    names = [*map(column_key, titles), *[""] * width][:width] if titles else []
    table = Table(str(path), names, [], dialect=found, written=titles[:width])
    skipped[:0] = [line for line in lines[:first] if line != found.header]
    body = chain(zip(lines[first:], head[first:], strict=True), rows)
    table.lines, table.columns = _columns(_fitted(body, least, width, table, skipped), width, path)
    while not titles and table.columns and not pc.max(table.columns[-1]).as_py():
        table.columns.pop()
    if schema.is_value and table.rows > 1:
        _refuse_totals(table, schema)
    if skipped:
        table.note(f"the text on line {', '.join(map(str, skipped[:20]))} was skipped.")
    return table


def _with_one_header(rows: Iterator[Row], schema: Schema, skipped: list[int]) -> Iterator[Row]:
    """Exports that were pasted together each bring their header."""
    for first in islice(rows, 1):
        yield first
        titles = first[1]
        is_named = any(column_key(cell) in schema.names for cell in titles)
        is_header = titles[1:] and (is_named or (schema.is_value and not schema.values_in(titles)))
        for row in rows:
            if is_header and row[1] == titles and filled_length(titles):
                skipped.append(row[0])
            else:
                yield row


def _head(rows: Iterator[Row], path: Path, header: int, schema: Schema) -> tuple[list[int], Rows]:
    """Takes enough rows to find the header and the width, which takes all if they are uneven."""
    lines, head, size = list[int](), Rows(), 0
    for line, cells in rows:
        require_series(len(cells), f"A row of {path}")
        if filled_length(cells):
            lines.append(line)
            head.append([cell.strip() for cell in cells])
            size += max(len(cells), HEAD_CELLS // HEAD_ROWS) if line > header else 0
        if size > HEAD_CELLS and len(head) > 20 and not schema.uneven:
            break
    return lines, head


def _row_at(lines: list[int], header: int, path: Path) -> int | None:
    if not 0 <= header <= max(lines, default=header):
        raise ToughenError(
            f"{path} has no line {header}; set data.header to the line of the column names, "
            "counted from 1, or to 0 if it has none."
        )
    return next((row for row, line in enumerate(lines) if line >= header > 0), None)


def _titles(cells: list[str], data: list[list[str]]) -> list[str]:
    """R writes no cell above the row names, which count the rows unless they were given."""
    names = {row[0] for row in data if len(row) == len(cells) + 1 and row[-1]}
    is_short = len(names) == len(data) > 2 and all(map(str.isdecimal, names))
    return ["", *cells] if is_short else cells


def _widths(titles: list[str], data: list[list[str]], schema: Schema) -> tuple[int, int]:
    """The fewest cells that a row may have, and the number of columns."""
    ends, usual = list(map(filled_length, data)), commonest(map(len, data))
    if schema.uneven:
        return 0, max([filled_length(titles), *ends])
    if not titles:
        return 0 if schema.ragged else min(usual, max(ends, default=0)), usual
    width = max(filled_length(titles), min(commonest(ends), len(titles)))
    return 0 if schema.ragged else min(width, usual) if schema.wide else width, width


def _fitted(
    rows: Iterable[Row], least: int, width: int, table: Table, skipped: list[int]
) -> Iterator[Row]:
    """The rows with `width` cells each, without blank ones. Comments go to `skipped`."""
    for line, cells in rows:
        if len(cells) == width > 0 and cells[-1].strip():
            yield line, cells
        elif (end := filled_length(cells)) == 1 < width and COMMENT.match(cells[0]):
            skipped.append(line)
        elif end > width or (end and len(cells) < least):
            raise _ragged(table, f"line {line} has {len(cells)} cells where {width} are expected")
        elif end:
            yield line, cells[:width] + [""] * (width - len(cells))


def _ragged(table: Table, fault: str) -> ToughenError:
    separator, header = table.dialect.separator, table.dialect.header
    keys = f"data.separator={separator!r} and " if separator else ""
    return ToughenError(
        f"{table.source} is ragged: {fault}. Give the header and each row every cell, with NaN for "
        "a missing number, and put quotes around a cell that holds the separator. It was read with "
        f"{keys}data.header={header} (the line of the column names, or 0); set what is wrong."
    )


def _columns(rows: Iterator[Row], width: int, path: Path) -> tuple[Sequence[int], list[Any]]:
    """Each row's line, and the columns, whose buffers grow in place and are never copied."""
    lines, buffers = array("q"), [(array("q", [0]), bytearray()) for _ in range(width)]
    while batch := list(islice(rows, BATCH_ROWS)):
        numbers, cells = zip(*batch, strict=True)
        lines.extend(numbers)
        require_values(width * len(lines), str(path))
        for (offsets, text), column in zip(buffers, zip(*cells, strict=True), strict=True):
            encoded = list(map(str.encode, map(str.strip, column)))
            offsets.extend(accumulate(map(len, encoded), initial=offsets.pop()))
            text.extend(b"".join(encoded))
    make = pyarrow.LargeStringArray.from_buffers
    return lines, [make(len(lines), *map(pyarrow.py_buffer, pair)) for pair in buffers]


def _refuse_totals(table: Table, schema: Schema) -> None:
    for column in table.columns[:1] if schema.ragged else (table.columns[0], table.columns[-1]):
        last = column[-1].as_py()
        if last.lower() in TOTALS and column.index(last).as_py() == table.rows - 1:
            raise ToughenError(f"{table.source} ends with a row {last}, not a sample; remove it.")
