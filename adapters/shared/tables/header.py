"""Tells a table's title, header and row of units from its data."""

from collections.abc import Callable, Collection
from dataclasses import dataclass

import numpy as np

from .numbers import MISSING, is_number
from .rows import Rows

LABEL_NAMES = {"label", "labels", "class", "classes", "target", "category", "y", "class_label"}
SPLIT_NAMES = ("split", "set", "subset", "partition")
INDEX_NAMES = {"", "id", "index", "unnamed:_0", "__index_level_0__"}
MOST_TITLE_ROWS, MOST_ABOVE_PROSE = 100, 10


@dataclass(frozen=True)
class Schema:
    """What an adapter expects of its tables.

    Attributes:
        names: Column keys that mark a row as the header.
        is_value: Whether a cell is one that only data holds, such as a number. Prose has none.
        may_be_value: A looser test, for the cells of a row just above the first sure one.
        is_header: Whether a row of values is the header nevertheless, as `label,0,1,2` is.
        wide: Whether nearly all columns hold values. Then the header may be longer than the rows,
            and of two rows that would do equally well as the header, the lower one is taken.
        ragged: Whether a row may lack its last cells.
        uneven: Whether rows may have any number of cells, as lists do.
        every_sheet: Whether a workbook's sheets are joined, if they have the same header.
    """

    names: Collection[str]
    is_value: Callable[[str], bool] | None = None
    may_be_value: Callable[[str], bool] = lambda cell: is_number(cell) or cell.lower() in MISSING
    is_header: Callable[[Rows, int], bool] = lambda rows, row: False
    wide: bool = False
    ragged: bool = False
    uneven: bool = False
    every_sheet: bool = True

    def count_values(self, cells: list[str]) -> int:
        if self.is_value is None or len(cells) < 2:
            return 0
        return sum(self.is_value(cell) for cell in cells if cell.lower() not in MISSING)


def commonest(counts: np.ndarray) -> int:
    """On a tie, the one that comes first."""
    return int(counts[np.bincount(counts)[counts].argmax()]) if len(counts) else 0


def find_header(rows: Rows, schema: Schema) -> tuple[int | None, int]:
    """The header's row, if there is one, and the first row of data."""
    return _Finder(rows, schema).find() if len(rows) else (None, 0)


class _Finder:
    def __init__(self, rows: Rows, schema: Schema) -> None:
        self.rows, self.schema = rows, schema
        self.width = commonest(rows.ends[len(rows) // 2 :])
        self.usual = max(schema.count_values(rows[row]) for row in (len(rows) // 2, -1))

    def find(self) -> tuple[int | None, int]:
        header = self.best(self.named_rows())
        below = 0 if header is None else header + 1
        first = self.first_with_values(below)
        if first is not None and self.schema.is_header(self.rows, first):
            header, below, first = first, first + 1, self.first_with_values(first + 1)
        if first is None:
            return header, below
        columns = [at for at, c in enumerate(self.rows[first]) if self.schema.count_values([c, ""])]
        while first > below and self.is_data(first - 1, columns):
            first -= 1
        return self.best([r for r in range(first) if r == header or self.spans(r, False)]), first

    def named_rows(self) -> list[int]:
        rows, prose = self.rows, self.schema.is_value is None
        top = range(min(len(rows), MOST_ABOVE_PROSE if prose else MOST_TITLE_ROWS))
        wordy = [row for row in top if self.spans(row, True) and not self.holds_values(row)]
        # Below two full rows of prose, a lone name such as review is likelier a text or a class.
        doubted = [row for row in wordy[2:] if prose and not rows.count_names(row, {"label"})]
        return [row for row in wordy if rows.count_names(row, self.schema.names) > (row in doubted)]

    def best(self, found: list[int]) -> int | None:
        """The row with the most known names, and then with the most distinct cells."""
        rows, names = self.rows, self.schema.names
        return max(
            found[::-1] if self.schema.wide else found,
            key=lambda row: (rows.count_names(row, names), len({*rows[row]} - {""})),
            default=None,
        )

    def spans(self, row: int, named: bool) -> bool:
        """A header that lacks one cell still counts, so that it is reported and not skipped."""
        filled, lacking = sum(map(bool, self.rows[row])), self.width - self.rows.lengths[row]
        full = filled >= min(2, self.width) and 2 * filled + named > self.width
        return full and lacking <= (1 if named or not self.schema.ragged else 0)

    def first_with_values(self, start: int) -> int | None:
        rows = range(start, len(self.rows)) if self.schema.is_value else ()
        return next(filter(self.holds_values, rows), None)

    def holds_values(self, row: int) -> bool:
        values = self.schema.count_values(cells := self.rows[row])
        if 2 * values >= max(4, sum(cell.lower() not in MISSING for cell in cells)):
            return True
        return not self.schema.wide and 0 < self.usual <= values and len(cells) >= self.width

    def is_data(self, row: int, columns: list[int]) -> bool:
        """A row with few values in these columns, or faulty ones, must not pass for a title."""
        cells = self.rows[row]
        if len(cells) <= columns[-1]:
            return False
        checked = cells if self.schema.wide else [cells[at] for at in columns]
        if sum(map(bool, cells)) > 1 and all(map(self.schema.may_be_value, checked)):
            return True
        return any(cells[end] and self.rows.recurs(row, end) for end in (0, len(cells) - 1))
