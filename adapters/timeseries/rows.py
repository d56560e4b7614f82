"""One file of series, labels or subjects, and how its rows are matched to another's."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

import numpy as np

from toughen.core import ToughenError

from ..shared.arrays import Arrays, read_arrays
from ..shared.classes import class_name
from ..shared.sources import is_identifier
from ..shared.tables.formats import suffix_of
from ..shared.tables.header import INDEX_NAMES, LABEL_NAMES
from ..shared.tables.table import Dialect, Table
from .roles import ID_NAMES, TableKeys, marks_of_rows
from .signals import read_columns
from .trained import Header
from .wide import WideTable

# What pandas calls the index that it writes, which needn't mean the same in two files.
UNNAMED = INDEX_NAMES - {"id"}


@dataclass(frozen=True)
class Rows:
    """`values` has a row for each series.

    Attributes:
        ids: The cells of each column that may identify the rows.
        marks: The split, fold and group of each row, where a column gives them.
        headed: Whether the file is known to have no header among its rows.
        header: The names of a table of series.
    """

    file: Path
    values: np.ndarray
    ids: dict[str, list[str]] = field(default_factory=dict)
    marks: Arrays = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    headed: bool = True
    header: Header | None = None

    def matched_to(self, series: "Rows") -> Self:
        """In the order of the series: by an id that both files have, or else as they stand."""
        if self is series:
            return self
        for name in sorted(self.ids.keys() & series.ids.keys(), key=UNNAMED.__contains__)[:1]:
            return self._joined(name, series)
        if suffix_of(series.file) == ".npy":
            self._require_order()
        # pandas numbers the columns that have no names.
        numbered = not self.headed and [*self.values[0]] == [*map(str, range(self.values.shape[1]))]
        if numbered and len(self.values) == len(series.values) + 1:
            return self._at(list(range(1, len(self.values))))
        return self

    def _joined(self, name: str, series: "Rows") -> Self:
        ours, theirs = self.ids[name], series.ids[name]
        if ours == theirs or (name in UNNAMED and set(ours) != set(theirs)):
            return self
        places = {cell: row for row, cell in enumerate(ours)}
        if name in UNNAMED or len(places) < len(ours):
            raise ToughenError(
                f"{self.file} numbers its rows otherwise than {series.file.name} does. To match "
                "them, give both a column id with one row for each; to keep their order, remove it."
            )
        for cell in (cell for cell in theirs if cell not in places):
            raise ToughenError(
                f"{self.file} has no row for the {name} {cell} of {series.file.name}; add it."
            )
        note = f"{self.file.name} was matched to {series.file.name} by the column {name}."
        return replace(self._at([places[cell] for cell in theirs]), notes=[*self.notes, note])

    def _require_order(self) -> None:
        """Shuffled tables of series keep their index, but an array has none to match it by."""
        cells = next(iter(self.ids.values()), [])
        numbers = [int(cell) for cell in cells if cell.isdecimal()]
        if numbers != sorted(numbers) and max(numbers) <= len(numbers):
            raise ToughenError(
                f"{self.file} numbers its rows out of order. If those are the array's rows, sort "
                "it by them; if its own order is right, remove that column."
            )

    def _at(self, rows: list[int]) -> Self:
        marks = {role: cells[rows] for role, cells in self.marks.items()}
        return replace(self, values=self.values[rows], marks=marks)


def read_values(file: Path, keys: TableKeys) -> Rows:
    if suffix_of(file) == ".npy":
        return Rows(file, next(iter(read_arrays(file).values())))
    wide = WideTable(file, keys.for_values())
    panel = wide.without_labels()
    rows = _of_table(file, wide.table, np.stack(panel.series), wide.marks_at, keys)
    return replace(rows, header=panel.header)


def read_cells(file: Path, keys: TableKeys, labels: bool) -> Rows:
    """A column of labels or subjects, or several of targets, less any index."""
    if suffix_of(file) == ".npy":
        return read_values(file, keys)
    table = read_columns(file, Dialect(keys.encoding), {*ID_NAMES - {""}, *keys.names}, words=True)
    wanted = [table.lookup(name) for name in (keys.label, *keys.further) if name and labels]
    chosen = [at for at in wanted if at is not None] or table.named(LABEL_NAMES)
    free = table.without(ID_NAMES if len(table.columns) > 1 else INDEX_NAMES)
    marks_at = marks_of_rows(table, keys, chosen, not chosen) if labels and len(free) > 1 else {}
    free = [at for at in free if at not in _identifiers(table, keys)] or free
    if not (columns := chosen or [at for at in free if at not in marks_at.values()]):
        raise ToughenError(f"{file} holds only the numbers of the rows; add a column of labels.")
    cells = np.array([table.texts(column) for column in columns], object).T
    return _of_table(file, table, cells, marks_at, keys)


def _identifiers(table: Table, keys: TableKeys) -> list[int]:
    """The columns such as customer_id that have another value in each row."""
    named = (at for at, name in enumerate(table.names) if is_identifier(name))
    distinct = [at for at in named if len(set(table.texts(at))) == table.rows]
    return distinct if keys.division.guarded else []


def _of_table(
    file: Path, table: Table, values: np.ndarray, marks_at: dict[str, int], keys: TableKeys
) -> Rows:
    columns = table.named(ID_NAMES) + _identifiers(table, keys)
    ids = {table.names[at]: [*map(class_name, table.texts(at))] for at in columns}
    found = keys.division.marks(table, marks_at) if marks_at else []
    marks = {role: np.array([getattr(mark, role) for mark in found], object) for role in marks_at}
    return Rows(file, values, ids, marks, table.notes[:3], bool(table.names))
