"""Reads a spreadsheet of Excel or LibreOffice as a table."""

import re
import zipfile
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow

from toughen.core import ToughenError

from ..extras import first_line, needing
from ..limits import MOST_BYTES, MOST_CELLS, require_within
from ..splits import split_of
from .delimited import from_rows
from .header import Schema
from .rows import Rows
from .table import TEXT, Table

CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]{1,3})(\d{1,7})"')

# A sheet's cells, and the row and the column at which they start.
Sheet = tuple[list[list[Any]], tuple[int, int] | None]


def read_sheet(path: Path, schema: Schema) -> Table:
    """The sheets named after splits, or else the fullest and those with the same header.

    Hidden sheets aren't read. Formulas are their last values.
    """
    with needing("formats", "A spreadsheet"):
        from python_calamine import CalamineWorkbook, SheetVisibleEnum

    require_within(path.stat().st_size, MOST_BYTES, str(path), "bytes", "use a part of it")
    try:
        _require_size(path)
        with CalamineWorkbook.from_path(path) as book:
            shown = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
            sheets = [sheet for sheet in map(book.get_sheet_by_name, shown) if sheet.height]
            chosen = [sheet for sheet in sheets if split_of(sheet.name)]
            if not (by_split := len(chosen) > 1):
                fullest = sorted(sheets, key=lambda sheet: -sheet.height * sheet.width)[:1]
                chosen = sheets if schema.every_sheet else fullest
            parts = {sheet.name: (sheet.to_python(), sheet.start) for sheet in chosen}
    except (ToughenError, KeyboardInterrupt):
        raise
    except BaseException as error:  # A panic of the parser is no Exception.
        raise ToughenError(
            f"{path} isn't a whole spreadsheet: {first_line(error)} Save it again."
        ) from error
    if not parts:
        return _of_cells([], None, path, schema)
    if by_split:
        tables = {name: _of_cells(*part, path, schema) for name, part in parts.items()}
    else:
        tables = _like(fullest[0].name, parts, path, schema)
    table = _joined(tables) if len(tables) > 1 else next(iter(tables.values()))
    if others := [sheet.name for sheet in sheets if sheet.name not in tables]:
        table.note(f"the sheet {' and '.join(tables)} was read, and not {', '.join(others[:6])}.")
    elif not by_split and len(tables) > 1:
        table.note(f"the sheets {', '.join(tables)} were joined. A hidden sheet isn't read.")
    return table


def _like(fullest: str, parts: dict[str, Sheet], path: Path, schema: Schema) -> dict[str, Table]:
    """The fullest sheet and those that continue it. A copy or a filtered view of it doesn't."""
    main, tables = _of_cells(*parts[fullest], path, schema), {}
    known = _rows(main) if len(parts) > 1 else set()
    for name, part in parts.items():
        try:
            table = main if name == fullest else _of_cells(*part, path, schema)
        except ToughenError:
            if part[0][0] == parts[fullest][0][0]:
                raise
            continue  # Notes or a summary.
        common = set(table.names) & set(main.names)
        if table is main:
            tables[name] = main
        elif sorted(table.names) == sorted(main.names) and len(table.columns) == len(main.columns):
            if table.names != main.names:
                columns = [table.columns[table.names.index(key)] for key in main.names]
                table = replace(table, names=main.names, columns=columns)
            if 2 * len((rows := _rows(table)) & known) < len(rows):
                tables[name] = table
        elif 2 * len(common) > len(main.names) and 10 * table.rows > main.rows:
            odd = ", ".join(sorted(set(table.names) ^ set(main.names))[:6])
            raise ToughenError(
                f"The sheets {fullest} and {name} of {path} differ in the columns {odd}. To join "
                "them, give them the same header; to read one, hide the other, or save it as a "
                "file of its own and set data.path."
            )
    return tables


def _rows(table: Table) -> set[tuple[str, ...]]:
    return set(zip(*map(table.texts, range(len(table.columns))), strict=True))


def _of_cells(
    cells: list[list[Any]], start: tuple[int, int] | None, path: Path, schema: Schema
) -> Table:
    texts = pyarrow.array([_text(cell) for row in cells for cell in row], TEXT)
    lines = np.arange(len(cells)) + (start[0] + 1 if start else 1)
    return from_rows("", Rows(texts, np.array(list(map(len, cells)), int), lines), path, schema)


def _joined(sheets: dict[str, Table]) -> Table:
    """One table. If any sheet is named after a split, a column split has each row's."""
    tables, first = list(sheets.values()), next(iter(sheets.values()))
    if by_split := any(map(split_of, sheets)):
        splits = [name if split_of(name) else "train" for name in sheets]
        tables = [t.with_constants(split=s) for s, t in zip(splits, tables, strict=True) if t.names]
    if by_split and (len(tables) < len(sheets) or any(t.names != tables[0].names for t in tables)):
        raise ToughenError(
            f"The sheets {' and '.join(sheets)} of {first.source} need the same header; give them "
            "one, or save each as a file of its own."
        )
    parts = zip(*(table.columns for table in tables), strict=True)
    columns = [pyarrow.concat_arrays(list(part)) for part in parts]
    lines = [line for table in tables for line in table.lines]
    return replace(
        tables[0], columns=columns, lines=lines, notes=[n for t in tables for n in t.notes]
    )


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
