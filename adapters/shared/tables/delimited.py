"""Reads CSV, TSV and their like, whatever their separator and quoting."""

import re
from itertools import islice
from pathlib import Path

import numpy as np

from toughen.core import ToughenError

from ..limits import require_series, require_values
from .header import Schema, commonest, find_header
from .rows import Rows, split_rows
from .table import Dialect, Table, column_key

SEPARATORS = "\t;|, "
SNIFFED_LINES, SNIFFED_CHARACTERS = 500, 2000
COMMENT = re.compile(r"#\s|```")
TOTALS = ("total", "totals", "grand total", "sum")


def parse_delimited(text: str, path: Path, suffix: str, schema: Schema) -> Table:
    return from_rows(*_sniffed(text, suffix, schema), path, schema)


def from_rows(separator: str, rows: Rows, path: Path, schema: Schema) -> Table:
    require_series(int(rows.lengths.max(initial=0)), f"A row of {path}")
    header, first = find_header(rows, schema)
    data, width, faulty = _body(rows, header, first, schema)
    for row in faulty[:1]:
        raise ToughenError(
            f"{path} is ragged: line {rows.lines[row]} has {rows.lengths[row]} cells where {width} "
            "are expected. Give the header and each row every cell, with NaN for a missing number, "
            "and put quotes around a cell that holds the separator."
        )
    require_values(width * len(data), str(path))
    if schema.is_value and len(data) > 1:
        _refuse_totals(rows, data[-1], path, schema)
    names = [] if header is None else [column_key(cell) for cell in rows[header][:width]]
    lines = rows.lines[data].tolist()
    table = Table(
        str(path),
        names,
        rows.columns(data, width),
        lines,
        dialect=Dialect(separator=separator or None),
    )
    if skipped := np.delete(rows.lines, data if header is None else np.r_[header, data]).tolist():
        table.note(f"the text on line {', '.join(map(str, skipped[:20]))} was skipped.")
    return table


def _sniffed(text: str, suffix: str, schema: Schema) -> tuple[str, Rows]:
    """The separator under which the text is most like a table of this schema, and the rows."""
    prose, marks, sample = schema.is_value is None, SEPARATORS, text
    if prose:
        marks = "\t" if suffix == ".tsv" and "\t" in text else SEPARATORS.strip(" ")
    else:
        # Values show the separator at once, but a quote that matters in prose may be anywhere.
        lines = islice(re.finditer(r".+", text), SNIFFED_LINES)
        sample = "\n".join(line[0][:SNIFFED_CHARACTERS] for line in lines)
    # A file of one column has no separator, and its suffix says which rules of quoting it keeps.
    found = dict.fromkeys([*(m for m in marks if m in sample), "\t" if suffix == ".tsv" else ","])
    readings = ((mark, rows) for mark in found for rows in split_rows(sample, mark, prose))
    separator, rows = max(readings, key=lambda reading: _merit(reading[0], reading[1], schema))
    return separator, rows if prose else split_rows(text, separator, prose)[0]


def _merit(separator: str, rows: Rows, schema: Schema) -> tuple[float, ...]:
    lower = range(len(rows) // 2, len(rows))
    values = sum(schema.count_values(rows[row]) for row in lower[:20])
    if not len(rows) or (schema.is_value and not values):
        return (len(rows) > 0,)
    header, first = find_header(rows, schema)
    data, width, faulty = _body(rows, header, first, schema)
    # Split at its spaces, any title may hold a known name.
    names = 0 if header is None or separator == " " else rows.count_names(header, schema.names)
    if schema.uneven:  # The separator is the one that follows the first cell of most rows.
        seconds = [rows[row] for row in data[:200] if rows.ends[row] > 1]
        return True, names, len(seconds), -sum(len(cells[0]) for cells in seconds)
    return True, names, values, width > 1, 1 - len(faulty) / max(1, len(data))


def _body(
    rows: Rows, header: int | None, first: int, schema: Schema
) -> tuple[np.ndarray, int, np.ndarray]:
    """The rows of data, the number of columns, and the rows that have another number of cells.

    The empty columns that spreadsheets and loggers leave on the right don't count.
    """
    data = np.arange(first, len(rows))
    usual = commonest(rows.lengths[data])
    if schema.uneven:
        return data, int(rows.ends[first if header is None else header :].max(initial=0)), data[:0]
    if header is None:
        width = min(usual, rows.ends[data].max(initial=0))
    else:
        width = max(rows.ends[header], min(commonest(rows.ends[data]), rows.lengths[header]))
    lone = data[rows.ends[data] == 1] if min(width, usual) > 1 else []
    data = np.delete(data, [row - first for row in lone if COMMENT.match(rows[row][0])])
    least = 0 if schema.ragged else min(width, usual) if schema.wide else width
    return data, int(width), data[(rows.lengths[data] < least) | (rows.ends[data] > width)]


def _refuse_totals(rows: Rows, row: int, path: Path, schema: Schema) -> None:
    cells = rows[row][: rows.ends[row]]
    for end in (0,) if schema.ragged else (0, len(cells) - 1):
        if cells[end].lower() in TOTALS and not rows.recurs(row, end):
            raise ToughenError(f"{path} ends with a row {cells[end]}, not a sample; remove it.")
