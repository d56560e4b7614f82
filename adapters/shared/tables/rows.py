"""Splits delimited text into cells."""

import csv
import io
from collections.abc import Collection

import numpy as np
import pyarrow
import pyarrow.compute as pc

from .table import TEXT, column_key

# Arrow's own list lacks the four separators of ASCII that str.strip removes.
WHITESPACE = "".join(filter(str.isspace, map(chr, range(0x3001))))


class Rows:
    """The rows that aren't blank, of any lengths, with their cells stripped.

    Attributes:
        cells: Those of all rows, end to end. Each row has its `starts` and `lengths` in them.
        ends: Each row's length, less its trailing empty cells.
    """

    def __init__(self, cells: pyarrow.Array, lengths: np.ndarray, lines: np.ndarray) -> None:
        self.cells, starts = pc.utf8_trim(cells, WHITESPACE), lengths.cumsum() - lengths
        filled = np.r_[-1, np.flatnonzero(pc.binary_length(self.cells).to_numpy())]
        ends = filled[filled.searchsorted(starts + lengths) - 1] + 1 - starts
        kept = ends > 0
        self.starts, self.lengths = starts[kept], lengths[kept]
        self.ends, self.lines = ends[kept], lines[kept]

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, row: int) -> list[str]:
        return self.cells.slice(self.starts[row], self.lengths[row]).tolist()

    def recurs(self, row: int, column: int) -> bool:
        """Whether a cell comes again in its column, as a label does and a column's name doesn't."""
        others = (self.lengths > column) & (np.arange(len(self)) != row)
        cells = self.cells.take(self.starts[others] + column)
        return bool(pc.any(pc.equal(cells, self.cells[self.starts[row] + column])).as_py())

    def count_names(self, row: int, names: Collection[str]) -> int:
        named = (column for column, cell in enumerate(self[row]) if column_key(cell) in names)
        return sum(not self.recurs(row, column) for column in named)

    def columns(self, rows: np.ndarray, width: int) -> list[pyarrow.Array]:
        """Short rows are padded with empty cells."""
        offsets = np.arange(width)[:, None]
        beyond = (offsets >= self.lengths[rows]).ravel()
        cells = self.cells.take(pyarrow.array((self.starts[rows] + offsets).ravel(), mask=beyond))
        cells = cells.fill_null("")
        return [cells.slice(column * len(rows), len(rows)) for column in range(width)]


def split_rows(text: str, separator: str, prose: bool) -> list[Rows]:
    """Each plausible reading, the likelier first. In `prose`, a quote may be only a quote.

    A space as the separator stands for any run of blanks.
    """
    lines = pc.split_pattern(pyarrow.array([text.encode(errors="replace")], TEXT), "\n").values
    if separator == " ":
        lines = pc.utf8_trim_whitespace(pc.replace_substring(lines, "\t", " "))
    split = pc.split_pattern(lines, separator)
    split = pc.ascii_split_whitespace(lines) if separator == " " else split
    lengths, numbers = split.value_lengths().to_numpy().astype(int), np.arange(len(lines)) + 1
    literal = Rows(split.values, lengths, numbers)
    if '"' not in text:
        return [literal]
    quoted = literal.cells.filter(pc.match_substring(literal.cells, '"'))
    if not prose and _all_match(quoted, '^"[^"]*"$'):
        return [Rows(pc.utf8_trim(literal.cells, '"'), lengths, numbers)]
    parsed = _by_csv("\n".join(lines.tolist()), separator, strict=prose)
    # A program quotes either the cells that hold a quote, or some cell of every row.
    systematic = _all_match(quoted, '^".*"".*"$') or len(quoted) >= len(literal) - 1
    if not prose or (systematic and _all_match(quoted, '^"([^"]|"")*"$')):
        return [parsed]
    return [literal, parsed] if separator == "\t" else [parsed, literal]


def _all_match(cells: pyarrow.Array, pattern: str) -> bool:
    return bool(pc.all(pc.match_substring_regex(cells, pattern), min_count=0).as_py())


def _by_csv(text: str, sep: str, strict: bool) -> Rows:
    reader = csv.reader(io.StringIO(text), delimiter=sep, skipinitialspace=True, strict=strict)
    limit = csv.field_size_limit(len(text) + 1)
    try:
        rows = [(reader.line_num, cells) for cells in reader]
    except csv.Error:
        rows = []
    finally:
        csv.field_size_limit(limit)
    listed = pyarrow.array([cells for _, cells in rows], pyarrow.large_list(TEXT))
    lines = np.array([line for line, _ in rows], int)
    return Rows(listed.values, listed.value_lengths().to_numpy(), lines)
