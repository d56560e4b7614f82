"""The columns of a table: their types and ranges, and rows as tensors and back.

A row is a vector of float64. A category is its number among the column's, and a gap is a 0 that
the mask leaves out, so that no threat changes it.
"""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from fnmatch import fnmatchcase
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from ..errors import ToughenError, did_you_mean, listing

if TYPE_CHECKING:
    from pandas import DataFrame, Series

ColumnType = Literal["number", "integer", "flag", "category"]
# By a column's name or a pattern of names: its type, or a mapping with some of `OVERRULED`.
Overrides = Mapping[str, str | Mapping[str, Any]]

OVERRULED = ("type", "min", "max", "categories")
TYPES: Mapping[str, ColumnType] = {
    **dict.fromkeys(("number", "real", "float"), "number"),
    **dict.fromkeys(("integer", "int"), "integer"),
    **dict.fromkeys(("flag", "bool"), "flag"),
    **dict.fromkeys(("category", "cat"), "category"),
}


def folded(name: object) -> str:
    """A column's name, whatever its case and spacing."""
    return re.sub(r"\s+", "_", str(name).strip().casefold())


def spelling(value: Any) -> str:
    """A category as a table's cell writes it, so that 3, 3.0 and "3" are one."""
    return re.sub(r"^(-?\d+)\.0*$", r"\1", unicodedata.normalize("NFC", str(value).strip()))


@dataclass(frozen=True)
class ColumnSpec:
    """One column. An open end of its range is None.

    Attributes:
        categories: Their values, as the model takes them.
        dtype: What pandas calls the type in which the model takes the column.
    """

    name: str
    type: ColumnType = "number"
    min: float | None = None
    max: float | None = None
    categories: tuple[Any, ...] = ()
    dtype: str = "float64"

    @classmethod
    def of(cls, cells: "Series", by_dtype: bool = False) -> Self:
        """With `by_dtype`, floats stay numbers even if they are whole, and no range is set."""
        name, dtype, values = str(cells.name), str(cells.dtype), cells.dropna()
        if cells.dtype.kind == "b":
            return cls(name, "flag", 0, 1, dtype=dtype)
        if cells.dtype.kind not in "iuf":
            listed = cells.cat.categories if dtype == "category" else _sorted(values.unique())
            return cls(name, "category", categories=_plain(listed), dtype=dtype)
        if by_dtype or values.empty:
            return cls(name, "number" if cells.dtype.kind == "f" else "integer", dtype=dtype)
        low, high = float(values.min()), float(values.max())
        if not math.isfinite(high - low):
            raise ToughenError(f"The column {name} holds an infinite value; replace or drop it.")
        whole: ColumnType = "flag" if (low, high) == (0, 1) else "integer"
        return cls(name, "number" if (values % 1).any() else whole, low, high, dtype=dtype)

    @property
    def ends(self) -> tuple[float, float]:
        if self.type == "category":
            return 0, max(0, len(self.categories) - 1)
        return -math.inf if self.min is None else self.min, (
            math.inf if self.max is None else self.max
        )

    def with_categories(self, values: Iterable[Any]) -> Self:
        """As a column of categories, with any further ones after its own."""
        known = {spelling(value): value for value in self.categories}
        for value in _plain(values):
            known.setdefault(spelling(value), value)
        return replace(self, type="category", min=None, max=None, categories=tuple(known.values()))

    def overruled(self, given: str | Mapping[str, Any], cells: "Series | None") -> Self:
        keys: dict[str, Any] = {"type": given} if isinstance(given, str) else dict(given)
        kind = keys.get("type", "category" if "categories" in keys else self.type)
        if keys.keys() - set(OVERRULED) or kind not in TYPES:
            raise ToughenError(
                f"The column {self.name} is given as {given}. Give one of the types number, "
                f"integer, flag and category, or a mapping with some of {listing(OVERRULED)}."
            )
        if TYPES[kind] == "category":
            seen = () if cells is None else _sorted(cells.dropna().unique())
            return self.with_categories([*keys.get("categories", ()), *seen])
        if self.type == "category":
            raise ToughenError(f"The column {self.name} holds categories, so it can't be a {kind}.")
        usual = (0, 1) if TYPES[kind] == "flag" else (self.min, self.max)
        low, high = keys.get("min", usual[0]), keys.get("max", usual[1])
        if not all(isinstance(end, int | float | None) for end in (low, high)) or (
            low is not None and high is not None and not low <= high
        ):
            raise ToughenError(f"The column {self.name} can't range from {low} to {high}.")
        dtype = "float64" if TYPES[kind] == "number" and "float" not in self.dtype else self.dtype
        return replace(self, type=TYPES[kind], min=low, max=high, dtype=dtype)

    def encoded(self, cells: "Series", lenient: bool) -> np.ndarray:
        """With NaN in the gaps."""
        if self.type == "category":
            return self._codes(cells, lenient)
        try:
            values = cells.to_numpy(np.float64, na_value=np.nan)
        except (TypeError, ValueError) as error:
            raise ToughenError(f"The column {self.name} must hold numbers ({error}).") from error
        if self.type != "number" and len(odd := values[np.nan_to_num(values) % 1 != 0]):
            raise ToughenError(
                f"The column {self.name} is taken to hold whole numbers, but has {odd[0]:g}; give "
                "it the type number."
            )
        return values

    def decoded(self, values: np.ndarray) -> Any:
        import pandas

        gaps = np.isnan(values)
        if self.type != "category":
            # Only pandas' own types, whose names are capitalised, hold whole numbers with gaps.
            if self.dtype[0].isupper() or self.dtype == "boolean":
                return pandas.array(values, "Float64").astype(self.dtype)
            keeps = not gaps.any() or "float" in self.dtype
            return values.astype(self.dtype if keeps and self.dtype.isalnum() else "float64")
        codes = np.where(gaps, -1, values).astype(int)
        cells = pandas.Categorical.from_codes(codes, pandas.Index(self.categories))
        return cells if self.dtype == "category" else np.asarray(cells)

    def _codes(self, cells: "Series", lenient: bool) -> np.ndarray:
        numbers = {spelling(value): number for number, value in enumerate(self.categories)}
        codes, values = cells.factorize()
        unknown = [name for name in map(spelling, values) if name not in numbers]
        if unknown and not lenient:
            raise ToughenError(
                f"The column {self.name} holds {listing(unknown, 3)}, which its categories lack: "
                f"{listing(numbers)}. Audit the model on this data, or list them for the column."
            )
        return np.array([*(numbers.get(spelling(value), np.nan) for value in values), np.nan])[
            codes
        ]

    def __str__(self) -> str:
        if self.type == "category":
            return f"{self.name} ({listing(map(spelling, self.categories), 4)})"
        low, high = (f"{end:.{6 if self.type == 'number' else 15}g}" for end in self.ends)
        return self.name if self.type == "flag" else f"{self.name} ({low} to {high})"


@dataclass(frozen=True)
class TableSchema:
    """The columns that a model takes, in its order."""

    columns: tuple[ColumnSpec, ...]

    @classmethod
    def of(cls, frame: "DataFrame", by_dtype: bool = False) -> Self:
        """The types and the ranges that a data frame shows."""
        if not frame.columns.is_unique:
            twice = frame.columns[frame.columns.duplicated()][0]
            raise ToughenError(f"Two columns are named {twice}; rename one.")
        return cls(tuple(ColumnSpec.of(frame[name], by_dtype) for name in frame.columns))

    @classmethod
    def from_json(cls, stored: Sequence[Mapping[str, Any]]) -> Self:
        listed = (ColumnSpec(**keys) for keys in stored)
        return cls(tuple(replace(c, categories=tuple(c.categories)) for c in listed))

    def as_json(self) -> list[dict[str, Any]]:
        return [asdict(c) | {"categories": list(c.categories)} for c in self.columns]

    @property
    def names(self) -> list[str]:
        return [column.name for column in self.columns]

    def of_type(self, *types: ColumnType) -> list[bool]:
        return [column.type in types for column in self.columns]

    def find(self, pattern: str, key: str) -> list[int]:
        """The columns of this name, or whose names fit a pattern such as nb_*. `key` gave it."""
        names, wanted = list(map(folded, self.names)), folded(pattern)
        found = [at for at, name in enumerate(self.names) if name == pattern]
        found = found or [at for at, name in enumerate(names) if name == wanted]
        found = found or [at for at, name in enumerate(names) if fnmatchcase(name, wanted)]
        if not found:
            raise ToughenError(
                f"{key} names {pattern}, which is no column.{did_you_mean(pattern, self.names)} "
                f"The columns are {listing(self.names, 30)}."
            )
        return found

    def overruled(self, given: Overrides, frame: "DataFrame | None" = None) -> Self:
        """A pattern passes over the categories. `frame` gives those of a column of codes."""
        columns = list(self.columns)
        for pattern, keys in given.items():
            for at in (found := self.find(str(pattern), "columns")):
                if len(found) == 1 or columns[at].type != "category":
                    cells = None if frame is None else frame.iloc[:, at]
                    columns[at] = columns[at].overruled(keys, cells)
        return type(self)(tuple(columns))

    def covering(self, frame: "DataFrame") -> Self:
        """With the further categories of a data frame that has its columns, in its order."""
        columns = (
            c.with_categories(_sorted(frame.iloc[:, at].dropna().unique()))
            if c.type == "category"
            else c
            for at, c in enumerate(self.columns)
        )
        return type(self)(tuple(columns))

    def with_known(self, known: Mapping[int, Sequence[Any]], frame: "DataFrame") -> Self:
        """With the categories that a model knows, by column, and those of the data frame there."""
        columns = list(self.columns)
        for at, values in known.items():
            seen = _sorted(frame.iloc[:, at].dropna().unique())
            # A model that knows a column of words only by its codes adds none.
            has_words = any(isinstance(value, str) for value in seen)
            own = [v for v in values if v == v and (isinstance(v, str) or not has_words)]
            # The model's own spelling counts, unless a pandas category has set the order.
            column = (
                columns[at]
                if columns[at].dtype == "category"
                else replace(columns[at], categories=())
            )
            columns[at] = column.with_categories([*own, *seen])
        return type(self)(tuple(columns))

    def unbounded(self) -> Self:
        """Without the ranges of its numbers and whole numbers."""
        kept = ("flag", "category")
        return type(self)(
            tuple(c if c.type in kept else replace(c, min=None, max=None) for c in self.columns)
        )

    def encode(self, frame: "DataFrame", lenient: bool = False) -> tuple[Tensor, Tensor | None]:
        """The rows of a data frame with its columns, in its order, and a mask if there are gaps.

        With `lenient`, an unknown category is a gap.
        """
        cells = (
            column.encoded(frame.iloc[:, at], lenient) for at, column in enumerate(self.columns)
        )
        x = torch.from_numpy(np.stack(list(cells), 1))
        gaps = x.isnan()
        return x.masked_fill(gaps, 0), ~gaps if gaps.any() else None

    def decode(self, rows: np.ndarray) -> "DataFrame":
        """From rows with NaN in their gaps."""
        import pandas

        cells = {c.name: c.decoded(own) for c, own in zip(self.columns, rows.T, strict=True)}
        return pandas.DataFrame(cells, copy=False)

    def array(self, rows: np.ndarray) -> np.ndarray:
        """As `decode`, for a model that takes an array. It is one of objects if there are words."""
        if not any(self.of_type("category")):
            return rows
        frame = self.decode(rows).astype(object)
        return np.asarray(frame.to_numpy(object if self.has_words else float, na_value=np.nan))

    @property
    def has_words(self) -> bool:
        return any(isinstance(value, str) for column in self.columns for value in column.categories)

    def __str__(self) -> str:
        titles = {"number": "Numbers", "integer": "Whole numbers", "flag": "Flags"}
        groups = {
            title: [str(column) for column in self.columns if column.type == kind]
            for kind, title in (titles | {"category": "Categories"}).items()
        }
        return " ".join(f"{title}: {listing(own, 100)}." for title, own in groups.items() if own)


class TableInputs(NamedTuple):
    """What is known of the table that a model takes, before any is read.

    Attributes:
        categories: By column, those that the model tells apart.
        is_lenient: Whether it takes a category that it lacks for a gap, as a network of ours does.
    """

    names: list[str] | None = None
    width: int | None = None
    categories: Mapping[int, Sequence[Any]] = {}
    schema: TableSchema | None = None
    is_lenient: bool = True

    def with_schema(self, schema: TableSchema, has_names: bool = True) -> "TableInputs":
        known = {at: c.categories for at, c in enumerate(schema.columns) if c.type == "category"}
        names = schema.names if has_names else None
        return TableInputs(names, len(schema.columns), known, schema, self.is_lenient)


def with_gaps(x: Tensor, mask: Tensor | None) -> np.ndarray:
    """The rows in float64, with NaN where the mask is false."""
    x = x.detach().cpu().double()
    return (x if mask is None else x.masked_fill(~mask.cpu().bool(), torch.nan)).flatten(1).numpy()


def _plain(values: Iterable[Any]) -> tuple[Any, ...]:
    return tuple(value.item() if isinstance(value, np.generic) else value for value in values)


def _sorted(values: Iterable[Any]) -> list[Any]:
    return sorted(values, key=lambda value: (isinstance(value, str), value))
