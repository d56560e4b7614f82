"""Splits a CSV or TSV file whose cells are prose, in which a quote may be no more than a quote."""

import csv
import io
import re
from collections import Counter
from collections.abc import Collection
from pathlib import Path

from toughen.core import ToughenError

from ..shared.tables.delimited import SEPARATORS, Row, column_key, read_text

QUOTED = re.compile(r'"([^"]|"")*"')
MOST_TITLE_ROWS = 10


def read_rows(
    path: Path, encoding: str, names: Collection[str]
) -> tuple[list[Row], Row | None, list[Row]]:
    """The title, the header and the rows. A header is known by holding one of `names`."""
    text = read_text(path, encoding)
    marks = "\t" if path.suffix.lower() == ".tsv" and "\t" in text else SEPARATORS[:-1]
    # A file of one column has no separator, and its suffix says which rules of quoting it keeps.
    own = "\t" if path.suffix.lower() == ".tsv" else ","
    separators = [mark for mark in marks if mark in text] + [own]
    readings = [_divided(rows, names) for mark in separators for rows in _readings(text, mark)]
    title, header, rows = max(readings, key=lambda reading: _merit(reading[1], reading[2], names))
    if not rows:
        raise ToughenError(f"{path} has no rows; give it one for each text.")
    width = _width(header, rows)
    for row in rows:
        if not _fits(row, width):
            raise ToughenError(
                f"{path}, line {row.line} has {len(row.cells)} cells where {width} are expected. "
                "Give it every cell, and put quotes around a text that holds the separator."
            )
    return title, header, [Row(row.line, row.cells[:width]) for row in rows]


def _readings(text: str, separator: str) -> list[list[Row]]:
    """The file with a row on each line, and by the rules of CSV; the likelier comes first."""
    readings = [_by_line(text, separator), _by_csv(text, separator)]
    return readings if separator == "\t" else readings[::-1]


def _by_line(text: str, separator: str) -> list[Row]:
    lines = enumerate(text.split("\n"), start=1)
    rows = [Row(number, [cell.strip() for cell in line.split(separator)]) for number, line in lines]
    rows = [row for row in rows if any(row.cells)]
    quoting = [cell for row in rows for cell in row.cells if '"' in cell]
    # A program quotes either the cells that hold a quote, or some cell of every row.
    needed = all('""' in cell[1:-1] for cell in quoting)
    if all(map(QUOTED.fullmatch, quoting)) and (needed or len(quoting) >= len(rows) - 1):
        return _by_csv(text, separator)
    return rows


def _by_csv(text: str, separator: str) -> list[Row]:
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True, strict=True)
    limit = csv.field_size_limit(len(text) + 1)
    try:
        rows = [Row(reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error:
        return []
    finally:
        csv.field_size_limit(limit)
    return [row for row in rows if any(row.cells)]


def _divided(rows: list[Row], names: Collection[str]) -> tuple[list[Row], Row | None, list[Row]]:
    for at, row in enumerate(rows[:MOST_TITLE_ROWS]):
        below = rows[at + 1 :]
        # In "good film,review" the second cell is a label, since it comes again.
        fresh = [
            cell
            for column, cell in enumerate(row.cells)
            if column_key(cell) in names
            and all(r.cells[column : column + 1] != [cell] for r in below)
        ]
        filled = sum(map(bool, row.cells))
        if fresh and (filled > 1 or _width(None, below) == 1):
            return rows[:at], row, below
        if filled > 1 and at and filled == sum(map(bool, rows[at - 1].cells)) == _width(None, rows):
            break
    return [], None, rows


def _width(header: Row | None, rows: list[Row]) -> int:
    """The number of columns, less the empty ones that a spreadsheet leaves on the right."""
    ends = [max(at for at, cell in enumerate(row.cells) if cell) + 1 for row in rows]
    if header:
        return max(at for at, cell in enumerate(header.cells) if cell) + 1
    return Counter(ends).most_common(1)[0][0] if ends else 1


def _fits(row: Row, width: int) -> bool:
    return len(row.cells) >= width and not any(row.cells[width:])


def _merit(header: Row | None, rows: list[Row], names: Collection[str]) -> tuple[float, ...]:
    width = _width(header, rows)
    named = sum(column_key(cell) in names for cell in header.cells) if header else 0
    fitting = sum(_fits(row, width) for row in rows) / max(1, len(rows))
    return bool(rows or header), named, width > 1, fitting
