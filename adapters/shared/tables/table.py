"""A table of any format as columns, and how they are found and converted."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas
import pyarrow
import pyarrow.compute as pc

from toughen.core import ToughenError

from .numbers import BOOLEANS, CHUNK, MISSING, Decimal, decimal_mark, parse_numbers

TEXT = pyarrow.large_string()
FIX_OR_IGNORE = "Fix the cell, or leave its column out with data.ignore"


def column_key(name: str) -> str:
    """A column's name, whatever its case and spacing."""
    return re.sub(r"\s+", "_", name.lstrip("# ").strip().casefold())


def is_position(name: str) -> bool:
    return bool(re.fullmatch(r"-?\d{1,9}", name))


def column_keys(*chosen: str | None) -> set[str]:
    """Of the columns that a recipe gives by name, and not by position."""
    return {column_key(name) for name in chosen if name and not is_position(name)}


@dataclass(frozen=True)
class Dialect:
    """How a table's file is written. What is None is found from the file.

    Attributes:
        separator: One character. A space stands for any run of blanks.
        header: The line of the column names, from 1, or 0 if there is none.
        sheet: The one sheet of a workbook to read, by its name or its number from 1.
    """

    encoding: str = "utf-8"
    separator: str | None = None
    header: int | None = None
    sheet: str | None = None


@dataclass
class Table:
    """Arrow columns of equal length. Rows and columns count from 0.

    Attributes:
        source: Where the table is from, for messages.
        names: The header, as column keys. It is empty if there is none.
        lines: Each row's line, if the table is a text file.
        class_names: By column, the names that its class numbers stand for.
        dialect: What was given or found, as far as its format has such things.
        written: The header as the file has it.
    """

    source: str
    names: list[str]
    columns: list[Any]
    lines: Sequence[int] = ()
    class_names: dict[int, list[str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    dialect: Dialect = Dialect()
    decimal: Decimal = "."
    written: list[str] = field(default_factory=list)

    @property
    def rows(self) -> int:
        return len(self.columns[0]) if self.columns else 0

    def where(self, row: int) -> str:
        place = f"line {self.lines[row]}" if len(self.lines) else f"row {row + 1}"
        return f"{self.source}, {place}"

    def note(self, note: str) -> None:
        self.notes.append(f"{Path(self.source).name}: {note}")

    def title(self, column: int) -> str:
        return (self.names[column] if self.names else "") or str(column + 1)

    def as_written(self, column: int) -> str:
        """Its name in the file's own case and spacing."""
        same = [title for title in self.written if column_key(title) == self.names[column]]
        earlier = self.names[:column].count(self.names[column])
        return same[earlier] if earlier < len(same) and same[earlier] else self.title(column)

    def key(self, column: int) -> str:
        """How a recipe names the column."""
        if self.names and self.names[column] and not is_position(self.names[column]):
            return self.names[column]
        return "-1" if column == len(self.columns) - 1 else str(column + 1)

    def first_named(self, names: Sequence[str], among: Collection[int]) -> int | None:
        return next((at for name in names for at in self.named({name}) if at in among), None)

    def named(self, names: Collection[str]) -> list[int]:
        return [column for column, name in enumerate(self.names) if name in names]

    def without(self, names: Collection[str]) -> list[int]:
        return sorted(set(range(len(self.columns))) - set(self.named(names)))

    def lookup(self, name: str) -> int | None:
        """A column by its name, or by its position from 1; -1 is the last."""
        if not is_position(name):
            return next(iter(self.named({column_key(name)})), None)
        position, width = int(name), len(self.columns)
        return (position - (position > 0)) % width if 0 < abs(position) <= width else None

    def find(self, name: str, key: str) -> int:
        """As `lookup`, for a column that the recipe's `key` names and the table must have."""
        if (column := self.lookup(name)) is None:
            raise ToughenError(f"{self.source} has no column {name}. {self.choices(key)}")
        return column

    def choices(self, key: str) -> str:
        names = f"one of {', '.join(filter(None, self.names[:12]))}, or " if self.names else ""
        return f"Set {key} to {names}a column number from 1 to {len(self.columns)}."

    def with_constants(self, **cells: str) -> "Table":
        """With a further column for each of these that isn't empty, in place of any of its name."""
        given = {name: cell for name, cell in cells.items() if cell}
        kept = self.without(given)
        added = [pyarrow.repeat(pyarrow.scalar(cell, TEXT), self.rows) for cell in given.values()]
        names, columns = [self.names[at] for at in kept], [self.columns[at] for at in kept]
        return replace(self, names=[*names, *given], columns=columns + added)

    def is_plain(self, column: int) -> bool:
        kind = self.columns[column].type
        return not (kind.num_fields or "binary" in str(kind) or "extension" in str(kind))

    def holds_words(self, column: int) -> bool:
        """Whether it has text and no digit, as a column of comments does."""
        if self.columns[column].type != TEXT or re.search(r"\d", str(self.columns[column][0])):
            return False
        words = {cell.lower() for cell in self._strings([column]).unique().tolist()}
        return bool(words - {*MISSING, *BOOLEANS}) and not re.search(r"\d", "".join(words))

    def holds_text(self, column: int, share: float = 0.5) -> bool:
        """Whether over this share of its filled cells are no numbers, however those are written."""
        if pyarrow.types.is_floating(kind := self.columns[column].type) or pyarrow.types.is_integer(
            kind
        ):
            return False
        values, faults = parse_numbers(cells := self.as_text(column), ".")
        others = parse_numbers(cells.take(faults), ",")[1] if len(faults) else faults
        return len(others) > share * (len(faults) + int((~np.isnan(values)).sum()))

    def texts(self, column: int) -> list[str]:
        """A missing value is empty. Equal cells nearby are one object, to save memory."""
        cells, texts = self.as_text(column), list[str]()
        for start in range(0, len(cells), CHUNK):
            chunk = cells[start : start + CHUNK].tolist()
            texts += map(dict[str, str]().setdefault, chunk, chunk)
        return texts

    def categories(self, column: int) -> pandas.Categorical:
        """`texts` in little memory. The categories are in their order of appearance."""
        coded = self._strings([column]).dictionary_encode()
        return pandas.Categorical.from_codes(coded.indices.to_numpy(), coded.dictionary.tolist())

    def mapped(self, column: int, function: Callable[[str], str]) -> list[str]:
        """`texts` under a function, which is called once for each distinct cell."""
        return list(map(cache(function), self.texts(column)))

    def lists(self, column: int) -> list[tuple[str, ...] | None]:
        rows = self.columns[column].to_pylist()
        plain = (isinstance(value, str | int | float) for row in rows for value in row or ())
        if "list" not in str(self.columns[column].type)[:16] or not any(rows) or not all(plain):
            raise ToughenError(
                f"{self.source}: the column {self.title(column)} holds lists or objects that are "
                "no labels; give each row a plain value, or a list of them."
            )
        return [None if row is None else tuple(map(str, row)) for row in rows]

    def decimal_mark(self, columns: Sequence[int], ask: Callable[[str], None]) -> Decimal | None:
        written = [self.as_text(at) for at in columns if self.columns[at].type == TEXT]
        cells = pyarrow.chunked_array(written, TEXT)
        return decimal_mark(cells, self.source, self.dialect.separator, ask)

    def numbers(self, columns: Sequence[int], remedy: str = FIX_OR_IGNORE) -> np.ndarray:
        """Shaped (columns, rows), with NaN for missing values."""
        values = np.empty((len(columns), self.rows))
        for at, column in enumerate(columns):
            cells = self.columns[column]
            if pyarrow.types.is_floating(cells.type) or pyarrow.types.is_integer(cells.type):
                values[at] = cells.cast("float64", safe=False).to_numpy()
                continue
            values[at], faults = parse_numbers(cells := self.as_text(column), self.decimal)
            if len(faults):
                raise ToughenError(
                    f"{self.where(faults[0])}, column {self.title(column)}: "
                    f"{cells[faults[0]].as_py()[:40]!r} isn't a number with the decimal mark "
                    f"{self.decimal!r}. {remedy}."
                )
        return values

    def _strings(self, columns: Sequence[int]) -> pyarrow.Array:
        """The columns end to end."""
        return pyarrow.concat_arrays([pyarrow.array([], TEXT), *map(self.as_text, columns)])

    def as_text(self, column: int) -> pyarrow.Array:
        cells = self.columns[column]
        if isinstance(cells, pyarrow.LargeStringArray):
            return cells
        try:
            text = pc.if_else(cells.is_null(nan_is_null=True), "", cells.cast(TEXT))
        except pyarrow.ArrowException as error:
            raise ToughenError(
                f"{self.source}: the column {self.title(column)} holds lists or objects; give it "
                "one plain value in each row, or choose other columns."
            ) from error
        if cells.type == pyarrow.bool_():
            text = pc.utf8_capitalize(text)  # As pandas writes them in a CSV file.
        return pc.utf8_trim_whitespace(text).combine_chunks()


def from_columns(columns: Mapping[Any, Sequence[Any]], source: str) -> Table:
    if len(set(map(len, columns.values()))) != 1 or not all(map(len, columns.values())):
        sizes = ", ".join(f"{len(values):,} of {name}" for name, values in columns.items())
        raise ToughenError(
            f"{source} needs one value in each column for each row, but has {sizes or 'none'}."
        )
    names = [column_key(str(name)) for name in columns]
    cells = [_to_arrow(values) for values in columns.values()]
    return Table(source, names, cells, written=list(map(str, columns)))


def transposed(records: Sequence[Mapping[str, Any]]) -> dict[str, list[Any]]:
    names = dict.fromkeys(name for record in records for name in record)
    return {name: [record.get(name) for record in records] for name in names}


def _to_arrow(values: Sequence[Any]) -> Any:
    """Python's values as text, since one column may mix their types."""
    if any(isinstance(value, list | dict | bytes | np.ndarray) for value in values):
        return pyarrow.chunked_array([pyarrow.array(map(_as_list, values), pyarrow.list_(TEXT))])
    cells = ("" if pandas.isna(value) is True else str(value).strip() for value in values)
    # JSON can hold half of an emoji, which isn't valid UTF-8.
    return pyarrow.array([cell.encode(errors="replace") for cell in cells], TEXT)


def _as_list(value: Any) -> list[bytes] | None:
    """A list of plain values may be labels. Nothing else of the kind is ever read."""
    listed = value if isinstance(value, list | np.ndarray | dict | bytes | None) else [value]
    if not isinstance(listed, list | np.ndarray) or not all(map(np.isscalar, listed[:1])):
        return None
    return [str(item).encode(errors="replace") for item in listed]
