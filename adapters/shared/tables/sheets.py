"""Reads a spreadsheet of Excel or LibreOffice as a table."""

import re
import zipfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import pyarrow

from toughen.core import ToughenError

from ..extras import first_line, needing
from ..limits import MOST_BYTES, MOST_CELLS, require_within
from ..manifest.sources import rank
from ..splits import split_of
from .header import Schema
from .rows import Row, from_rows
from .table import Dialect, Table, column_key

CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]{1,3})(\d{1,7})"')


def read_sheet(path: Path, dialect: Dialect, schema: Schema) -> Table:
    """The sheet asked for, those named after splits, or else the fullest and those like it."""
    sheets = _sheets(path, dialect.sheet, schema)
    if not sheets:
        return Table(str(path), [], [])

    def parse(name: str) -> Table:
        return from_rows(iter(sheets[name]), path, replace(dialect, separator=None), schema)

    splits = list(filter(split_of, sheets))
    tables = {name: parse(name) for name in splits} if len(splits) > 1 else _alike(sheets, parse)
    table = _joined(tables) if len(tables) > 1 else next(iter(tables.values()))
    if others := [name for name in sheets if name not in tables]:
        read, unread = " and ".join(tables), ", ".join(others[:6])
        table.note(f"the sheet {read} was read, and not {unread}; data.sheet chooses one.")
    elif len(splits) < 2 <= len(tables):
        table.note(f"the sheets {', '.join(tables)} were joined. A hidden sheet isn't read.")
    if len(tables) == 1 and (others or dialect.sheet):
        table.dialect = replace(table.dialect, sheet=next(iter(tables)))
    return table


def _sheets(path: Path, wanted: str | None, schema: Schema) -> dict[str, list[Row]]:
    """The rows of the wanted sheet, or of each visible one that has any."""
    with needing("formats", "A spreadsheet"):
        from python_calamine import CalamineWorkbook, SheetVisibleEnum

    require_within(path.stat().st_size, MOST_BYTES, str(path), "bytes", "use a part of it")
    try:
        _require_size(path)
        with CalamineWorkbook.from_path(path) as book:
            names = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
            if wanted is not None:
                names = [_chosen(str(wanted), names, book.sheet_names, path)]
            merges = path.suffix.lower() != ".ods"  # The parser knows only those of Excel.
            sheets = (book.get_sheet_by_name(name, load_merged_cells=merges) for name in names)
            return {sheet.name: _cells(sheet, merges, schema) for sheet in sheets if sheet.height}
    except (ToughenError, KeyboardInterrupt):
        raise
    except BaseException as error:  # A panic of the parser is no Exception.
        raise ToughenError(
            f"{path} isn't a whole spreadsheet: {first_line(error)} Save it again."
        ) from error


def _chosen(wanted: str, visible: list[str], every: list[str], path: Path) -> str:
    """A name such as 2023 outranks a number. Only the visible sheets have numbers."""
    known = {str(number): name for number, name in enumerate(visible, 1)}
    known |= {name.casefold(): name for name in every}
    if wanted.casefold() not in known:
        raise ToughenError(
            f"{path} has no sheet {wanted}; set data.sheet to one of {', '.join(visible)}, or to "
            "its number from 1."
        )
    return known[wanted.casefold()]


def _cells(sheet: Any, merges: bool, schema: Schema) -> list[Row]:
    """Formulas are their last values, and a merged cell's value holds for each of its rows."""
    rows, (top, left) = [list(map(_text, row)) for row in sheet.to_python()], sheet.start
    for (first, column), (last, _) in sheet.merged_cell_ranges if merges else ():
        if first < top or not 0 <= column - left < sheet.width:
            continue
        merged, at = rows[first - top : last - top + 1], column - left
        if len(merged) == 2 and column_key(merged[0][at]) in schema.names:
            continue  # A column's name, beside a header of two rows.
        for row in merged:
            row[at] = merged[0][at]
    return list(enumerate(rows, top + 1))


def _alike(sheets: dict[str, list[Row]], parse: Callable[[str], Table]) -> dict[str, Table]:
    """The fullest sheet and those that continue it. A copy or a filtered view of it doesn't."""
    fullest = max(sheets, key=lambda name: len(sheets[name]) * len(sheets[name][0][1]))
    main, tables = parse(fullest), {}
    known = _rows(main) if len(sheets) > 1 else set()
    for name, rows in sheets.items():
        try:
            table = main if name == fullest else _in_order(parse(name), main)
        except ToughenError:
            if rows[0][1] == sheets[fullest][0][1]:
                raise
            continue  # Notes or a summary.
        if table.names != main.names or len(table.columns) != len(main.columns):
            _require_unlike(table, main, f"{fullest} and {name}")
        elif table is main or 2 * len((own := _rows(table)) & known) < len(own):
            tables[name] = table
    return tables


def _in_order(table: Table, main: Table) -> Table:
    if table.names == main.names or sorted(table.names) != sorted(main.names):
        return table
    columns = [table.columns[table.names.index(key)] for key in main.names]
    return replace(table, names=main.names, columns=columns)


def _require_unlike(table: Table, main: Table, sheets: str) -> None:
    own, usual = set(table.names), set(main.names)
    is_renamed = len(table.columns) == len(main.columns) and 2 * table.rows > main.rows
    if is_renamed or (2 * len(own & usual) > len(main.names) and 10 * table.rows > main.rows):
        raise ToughenError(
            f"The sheets {sheets} of {main.source} differ in the columns "
            f"{', '.join(sorted(own ^ usual)[:6])}. To join them, give them the same header; to "
            "read one, set data.sheet."
        )


def _rows(table: Table) -> set[tuple[str, ...]]:
    return set(zip(*map(table.texts, range(len(table.columns))), strict=True))


def _with_splits(sheets: dict[str, Table]) -> list[Table]:
    """With a column split. A sheet that isn't named after one is for training."""
    first = next(iter(sheets.values()))
    if not first.names or any(table.names != first.names for table in sheets.values()):
        raise ToughenError(
            f"The sheets {' and '.join(sheets)} of {first.source} need the same header; give them "
            "one, or read one of them with data.sheet."
        )
    return [
        t.with_constants(split=name if split_of(name) else "train") for name, t in sheets.items()
    ]


def _joined(sheets: dict[str, Table]) -> Table:
    tables = _with_splits(sheets) if any(map(split_of, sheets)) else list(sheets.values())
    sources = {column_key(re.sub(r"[\W_]*\d+$", "", name)) for name in sheets}
    if len(sources) == 1 and rank(source := sources.pop()) is not None and tables[0].names:
        tables = [table.with_constants(**{source: name}) for name, table in sheets.items()]
    first = tables[0]
    parts = zip(*(table.columns for table in tables), strict=True)
    columns = [pyarrow.concat_arrays(list(part)) for part in parts]
    lines = [line for table in tables for line in table.lines]
    notes = [note for table in tables for note in table.notes]
    # The line of one sheet's header would mislead the reading of the others.
    shared = first.names and len({table.dialect for table in tables}) == 1
    dialect = first.dialect if shared else Dialect()
    return replace(first, columns=columns, lines=lines, notes=notes, dialect=dialect)


def _text(cell: Any) -> str:
    """A whole number is stored as a float, and may be a file's name or a class."""
    whole = isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15
    return str(int(cell) if whole else cell)


def _require_size(path: Path) -> None:
    """The parser fills the rectangle around all cells, however few they are."""
    if not zipfile.is_zipfile(path):
        return
    with zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
        require_within(size, MOST_BYTES, f"Unpacked, {path}", "bytes", "save it as .csv")
        for name in (name for name in archive.namelist() if "worksheets/" in name):
            columns, rows = set(), 0
            for cell in CELL.finditer(archive.read(name)):
                columns.add(cell[1])
                rows = max(rows, int(cell[2]))
            letters = max(columns, key=lambda column: (len(column), column), default=b"")
            width = sum((letter - 64) * 26**at for at, letter in enumerate(reversed(letters)))
            remedy = "remove any stray cell far from the table, or save it as .csv"
            require_within(rows * width, MOST_CELLS, f"A sheet of {path}", "cells", remedy)
