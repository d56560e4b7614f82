"""Tells a table's header, title and row of units from its data.

The header is the row near the top that has the most known column names. If no row has any, it is
the fullest row of words above the first row of values, and a table of texts then has none.
"""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from itertools import pairwise

from .numbers import MISSING, is_number
from .table import column_key

LABEL_NAMES = {"label", "labels", "class", "classes", "target", "category", "y", "class_label"}
SPLIT_NAMES = ("split", "set", "subset", "partition")
INDEX_NAMES = {"", "id", "index", "unnamed:_0", "__index_level_0__"}
MOST_TITLE_ROWS, MOST_ABOVE_PROSE = 100, 10
# How a date, a time or a number with something stuck to it begins. No unit does.
FIGURES = re.compile(r"\W*\d+[-:./,]\d")


class Rows(list[list[str]]):
    """The first rows of a table, of any lengths, with their cells stripped."""

    def recurs(self, row: int, column: int, start: int = 0) -> bool:
        """Whether a cell comes again in its column, as a label does and a column's name doesn't."""
        others = (self[at] for at in range(start, len(self)) if at != row)
        return any(cells[column : column + 1] == [self[row][column]] for cells in others)

    def count_names(self, row: int, names: Collection[str]) -> int:
        named = (column for column, cell in enumerate(self[row]) if column_key(cell) in names)
        return sum(not self.recurs(row, column) for column in named)


@dataclass(frozen=True)
class Schema:
    """What an adapter expects of its tables.

    Attributes:
        names: Column keys that mark a row as the header.
        is_value: Whether a cell is one that only data holds, such as a number. Prose has none.
        may_be_value: A looser test, for the cells of a row just above the first sure one.
        is_header: Whether the first row of data is the header after all, as `label,0,1,2` is.
        wide: Whether nearly all columns hold values. Then the header may be longer than the rows,
            and of two rows that would do equally well as the header, the lower one is taken.
        ragged: Whether a row may lack its last cells.
        uneven: Whether rows may have any number of cells, as lists do.
    """

    names: Collection[str]
    is_value: Callable[[str], bool] | None = None
    may_be_value: Callable[[str], bool] = lambda cell: is_number(cell) or cell.lower() in MISSING
    is_header: Callable[[Rows, int], bool] = lambda rows, row: False
    wide: bool = False
    ragged: bool = False
    uneven: bool = False

    def values_in(self, cells: list[str]) -> set[int]:
        """The columns in which a row has a value."""
        if self.is_value is None:
            return set()
        return {at for at, c in enumerate(cells) if c.lower() not in MISSING and self.is_value(c)}


def commonest(counts: Iterable[int]) -> int:
    """On a tie, the one that comes first."""
    return next((count for count, _ in Counter(counts).most_common(1)), 0)


def filled_length(cells: list[str]) -> int:
    """Without the empty cells that spreadsheets and loggers leave on the right."""
    return next((at for at in range(len(cells), 0, -1) if cells[at - 1].strip()), 0)


def numbers_the_steps(rows: Rows, row: int, label_names: Collection[str]) -> bool:
    """Whether a row is a header such as `label,0,1,2` or `species,400,410,420,430`."""
    cells, below = rows[row], range(row + 1, len(rows))
    steps, words = _rising(cells), [at for at, c in enumerate(cells) if c and not is_number(c)]
    if not below or len(steps) < 2 or any(rows.recurs(row, at) for at in words):
        return False
    counted = [list(map(str, range(start, start + len(steps)))) for start in (0, 1)]
    if list(filter(is_number, cells)) in counted or rows.count_names(row, label_names):
        return True
    even = len({round(b - a, 6) for a, b in pairwise(steps)}) == 1
    # A word between the numbers is a faulty cell of a series, and no column's name.
    titled = not {0, filled_length(cells) - 1}.isdisjoint(words)
    unlike = not all(_rising(rows[other]) for other in below[:5])
    return len(steps) >= 4 and (even or titled) and unlike


def _rising(cells: list[str]) -> list[float]:
    """The plain numbers, if each is greater than the last."""
    steps = [float(c.replace(",", ".")) for c in cells if re.fullmatch(r"-?\d+([.,]\d+)?", c)]
    return steps if all(a < b for a, b in pairwise(steps)) else []


class HeaderFinder:
    """Compares the top rows with the lower half, which gives the width and the value columns."""

    def __init__(self, rows: Rows, schema: Schema) -> None:
        self.rows, self.schema, self.middle = rows, schema, len(rows) // 2
        self.width = commonest(map(filled_length, rows[self.middle :]))
        self.columns: set[int] = set().union(*map(schema.values_in, rows[self.middle :][-5:]))

    def header(self) -> int | None:
        named = self._best(self._named_rows())
        first = below = 0 if named is None else named + 1
        if self.columns:
            first = next(filter(self._holds_values, range(below, len(self.rows))), below)
        if first < len(self.rows) and self.schema.is_header(self.rows, first):
            return self._best([first] if named is None else [named, first])
        while first > below and self._is_like_the_data(first - 1):
            first -= 1
        return self._best([row for row in range(first) if row == named or self._spans(row)])

    def first_sample(self, header: int | None) -> int:
        """The first row that is neither a row of units nor, without a header, a title."""
        below = 0 if header is None else header + 1
        is_skipped = self._is_title if header is None else self._is_subheading
        rows = range(below, len(self.rows)) if self.columns else ()
        return next((row for row in rows if not is_skipped(row)), below)

    def _named_rows(self) -> list[int]:
        rows, prose = self.rows, self.schema.is_value is None
        top = range(min(len(rows), MOST_ABOVE_PROSE if prose else MOST_TITLE_ROWS))
        wordy = [row for row in top if self._spans(row, named=True) and not self._holds_values(row)]
        named = [row for row in wordy if rows.count_names(row, self.schema.names)]
        if not prose:
            return named
        # Below two full rows of prose, a lone name such as review is likelier a text or a class.
        return [row for row in named if row in wordy[:2] or self._is_surely_named(row)]

    def _is_surely_named(self, row: int) -> bool:
        count = self.rows.count_names
        return count(row, self.schema.names) > 1 or count(row, {"label"}) > 0

    def _best(self, found: list[int]) -> int | None:
        rows, names = self.rows, self.schema.names
        return max(
            found[::-1] if self.schema.wide else found,
            key=lambda row: (rows.count_names(row, names), len({*rows[row]} - {""})),
            default=None,
        )

    def _spans(self, row: int, named: bool = False) -> bool:
        """A header that lacks one cell still counts, so that it is reported and not skipped."""
        filled, lacking = sum(map(bool, self.rows[row])), self.width - len(self.rows[row])
        full = filled >= min(2, self.width) and 2 * filled + named > self.width
        return full and lacking <= (1 if named or not self.schema.ragged else 0)

    def _holds_values(self, row: int) -> bool:
        values = self.schema.values_in(cells := self.rows[row])
        if 2 * len(values) >= max(4, sum(cell.lower() not in MISSING for cell in cells)):
            return True
        return bool(values) and values >= self.columns and len(cells) >= self.width

    def _is_like_the_data(self, row: int) -> bool:
        """Whether it fills half of the value columns, or begins or ends with a label from below."""
        cells = self.rows[row]
        checked = [cells[at] for at in self.columns if at < len(cells) and cells[at]]
        if 2 * sum(map(self.schema.may_be_value, checked)) >= len(self.columns):
            return True
        ends = (0, filled_length(cells) - 1)
        return any(cells[at] and self.rows.recurs(row, at, row + 2) for at in ends)

    def _is_title(self, row: int) -> bool:
        return not (self._spans(row) or self._holds_values(row) or self._is_like_the_data(row))

    def _is_subheading(self, row: int) -> bool:
        """Whether a row holds units. One number or date makes it a sample, however faulty."""
        cells = self.rows[row]
        figures = any(is_number(cell) or FIGURES.match(cell) for cell in cells)
        return not (figures or self.schema.values_in(cells) or self._is_like_the_data(row))
