"""Reads the labels of a data set, whatever its task."""

import re
from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas
import pyarrow
import torch
from torch import Tensor

from toughen.core import Samples, ToughenError

from ..classes import check_spellings, class_name, class_numbers, ordered_classes
from ..division import Division
from ..tables.formats import read_text
from ..tables.numbers import MISSING, Decimal
from ..tables.table import TEXT, Table, from_columns
from .kinds import (
    Kind,
    ask,
    is_flag,
    kind_of,
    note_on_tags,
    parts_of,
    require_repeats,
    without_unit,
)

# Stands between the numbers or the labels of one sample, and alone for an empty set.
JOIN = "\0"
NAME_FILES = ("labels.txt", "classes.txt", "label_names.txt")


def label_keys(label: str | Sequence[str] | None) -> tuple[str | None, list[str]]:
    """The first column that `data.label` names, and any others."""
    first, *others = [label] if isinstance(label, str) else label or [""]
    return first or None, others


@dataclass
class Labeller:
    """Gives each sample's label as one string, which is empty if it is missing.

    Attributes:
        kind: The recipe's task's, or else what the first labels that are read turn out to be.
        names: Those of the outputs, where the data gives them an order.
        cap: The most that a numeric target counts as.
        stated: Whether the kind was given, and not guessed.
    """

    kind: Kind | None = None
    decimal: Decimal | None = None
    cap: float | None = None
    names: list[str] | None = None
    used: bool = field(default=False, init=False)
    _spaces: bool | None = field(default=None, init=False)
    stated: bool = field(init=False)

    def __post_init__(self) -> None:
        self.stated = self.kind is not None

    @property
    def of_classes(self) -> bool:
        return self.kind in (None, "classes")

    def settle(self, table: Table, columns: Sequence[int], in_time: bool = False) -> None:
        """Decide the kind, if that is still open. Rows `in_time` are the steps of a recording."""
        source = Path(table.source).name
        if len(columns) > 1 and self.kind == "classes":
            raise ToughenError("data.label names several columns, and a class is in one; fix it.")
        if self.kind is not None:
            return
        if _is_list(table, columns[0]):
            self.kind = "numbers" if _are_vectors(_lists(table, columns[0])) else "sets"
        elif len(columns) > 1:
            cells = np.array([table.texts(column) for column in columns], object)
            known = {cell for cell in set(cells.ravel()) if cell.lower() not in MISSING}
            flags = all(is_flag(cell.removeprefix("-")) for cell in known)
            if flags and {"-1", "0"} <= set(map(class_name, known)):
                ask(
                    f"{source}: the targets are 1, 0 and -1, and a label is only on or off",
                    "numbers",
                )
            self.kind = "sets" if flags else "numbers"
            if flags and all(parts and JOIN not in parts for parts in self.cells(table, columns)):
                raise ToughenError(
                    f"{source}: each sample has exactly one label, as with one-hot classes. "
                    "Give the class in one column (y.argmax(1)), or set task=multi-label."
                )
        elif columns[0] in table.class_names:
            self.kind = "classes"
        else:
            cells = table.categories(columns[0])
            drifts = in_time and (np.diff(cells.codes) != 0).mean() > 0.2
            if any(counts := dict(zip(cells.categories, np.bincount(cells.codes), strict=True))):
                self.kind = kind_of(counts, source, bool(drifts), table.title(columns[0]))

    def has_a_row_each(self, samples: Sequence[Hashable], cells: Sequence[str]) -> bool:
        """Whether many samples have a row for each of their labels, which may then hold spaces."""
        labels = Counter(sample for sample, cell in set(zip(samples, cells, strict=True)) if cell)
        several = 10 * sum(count > 1 for count in labels.values()) > len(labels)
        if several and self._spaces is None:
            self._spaces = False
        return several

    def cells(self, table: Table, columns: Sequence[int], values: Sequence[int] = ()) -> list[str]:
        """`values` are further columns of numbers, which may show the decimal mark."""
        self.settle(table, columns)
        self.used = True
        if self.of_classes:
            return table.texts(columns[0])
        if _is_list(table, columns[0]):
            rows = _lists(table, columns[0])
            if self.kind == "sets" and not _are_flags(rows):
                return self._sets(rows, table, columns[0])
            table, values = _spread(rows, table), ()
            columns = range(len(table.columns))
        if self.kind == "sets" and len(columns) == 1:
            texts = table.texts(columns[0])
            if self._spaces is None:
                self._spaces = not any(re.search(r"[,;|\[]", text) for text in texts)
            rows = [None if t.lower() in ("?", "nan") else parts_of(t, self._spaces) for t in texts]
            return self._sets(rows if any(texts) else [None] * len(rows), table, columns[0])
        self.names = self.names or [table.title(column) for column in columns]
        numbers = self._numbers(table, columns, values)
        known = ~np.isnan(numbers).any(1)
        if self.kind == "numbers":
            joined = (JOIN.join(map(repr, row)) for row in numbers.tolist())
        else:
            joined = (JOIN.join(np.array(self.names, object)[row == 1]) or JOIN for row in numbers)
        return [cell if present else "" for cell, present in zip(joined, known, strict=True)]

    def of_texts(self, labels: Sequence[str], source: Path) -> list[str]:
        """As `cells`, for labels that are no table's. Several values of one are parted by JOIN."""
        rows = [label.split(JOIN) for label in labels]
        columns = dict(enumerate(zip(*rows, strict=True), 1))
        named = {"target" if len(columns) == 1 else f"target_{n}": c for n, c in columns.items()}
        return self.cells(from_columns(named, str(source)), range(len(columns)))

    def classes(self, labels: Iterable[str]) -> list[str]:
        """The names of the classes or the outputs, from the labels of the training samples."""
        if self.of_classes:
            return ordered_classes(labels)
        found = {part for label in labels for part in label.split(JOIN)}
        if not found:
            return []
        return self.names or ordered_classes(found - {""})

    def strata(self, labels: Sequence[str]) -> Sequence[str]:
        """What a split keeps some of on each side: the classes, or nothing for other targets."""
        return labels if self.of_classes else [""] * len(labels)

    def remarks(self, labels: Sequence[str], source: Path) -> list[str]:
        if self.kind == "numbers":
            return (
                [] if self.cap is None else [f"Targets above {self.cap:g} count as {self.cap:g}."]
            )
        notes = check_spellings(filter(None, JOIN.join(labels).split(JOIN)), source, self.stated)
        if self.of_classes and not self.stated:
            require_repeats(labels, source)
        return notes + (note_on_tags(set(labels)) if self.of_classes else [])

    def numbers(self, labels: Sequence[str], classes: Sequence[str], source: Path) -> list[int]:
        """Class numbers or, until `attach` gives the targets, zeros."""
        return class_numbers(labels, classes, source) if self.of_classes else [0] * len(labels)

    def attach(
        self, samples: Samples, labels: Sequence[str], classes: Sequence[str], source: Path
    ) -> Samples:
        if self.of_classes or not classes:
            return samples
        return samples.with_targets(self.as_tensor(labels, classes, source))

    def as_tensor(self, labels: Sequence[str], classes: Sequence[str], source: Path) -> Tensor:
        rows = [label.split(JOIN) for label in labels]
        if self.kind == "numbers":
            if any(len(row) != len(classes) for row in rows):
                raise ToughenError(
                    f"{source} needs {len(classes)} targets for each sample; fix it."
                )
            y = torch.from_numpy(np.array(rows, float)).float().squeeze(1)
            return y if self.cap is None else y.clamp_max(self.cap)
        pairs = [(row, part) for row, parts in enumerate(rows) for part in parts if part]
        y = torch.zeros(len(rows), len(classes))
        y[[row for row, _ in pairs], class_numbers([p for _, p in pairs], classes, source)] = 1
        return y

    def _numbers(self, table: Table, columns: Sequence[int], values: Sequence[int]) -> np.ndarray:
        """Shaped (rows, columns), with NaN for missing ones."""
        table = replace(table, columns=list(table.columns))
        for column in columns if self.kind == "numbers" else ():
            table.columns[column] = _without_units(table, column)
        table.settle_decimal([*columns, *values], self.decimal)
        numbers = table.numbers(columns, "Fix the cell or, if it has no value, empty it").T
        if self.kind == "sets" and not (numbers == 0).any():
            ticks = len(columns) > 1 and not (numbers == -1).any() and (numbers == 1).any()
            numbers[np.isnan(numbers) if ticks else numbers == -1] = 0  # Only a 1 is written.
        allowed = np.isin(numbers, (0, 1)) if self.kind == "sets" else np.abs(numbers) < 1e30
        for row, at in np.argwhere(~allowed & ~np.isnan(numbers))[:1]:
            wanted = "0 or 1" if self.kind == "sets" else "a finite target"
            raise ToughenError(
                f"{table.where(row)}, column {table.title(columns[at])}: {numbers[row, at]:g} "
                f"isn't {wanted}; fix the cell, or empty it."
            )
        return numbers

    def _sets(self, rows: Sequence[list[str] | None], table: Table, column: int) -> list[str]:
        """Label numbers take their names from the table, or from a list in a file beside it."""
        rows = [row and [class_name(part) for part in row] for row in rows]
        parts = Counter(part for row in rows for part in row or ())
        names = table.class_names.get(column)
        if not names and all(map(str.isdecimal, parts)):
            files = (Path(table.source).parent / name for name in NAME_FILES)
            if file := next(
                (f for f in files if Path(table.source).is_file() and f.is_file()), None
            ):
                names = list(filter(None, map(str.strip, read_text(file, "utf-8").split("\n"))))
        by_number = {str(number): name for number, name in enumerate(names or ())}
        if by_number and by_number.keys() >= parts.keys():
            self.names, rows = names, [row and [by_number[part] for part in row] for row in rows]
        return ["" if row is None else JOIN.join(row) or JOIN for row in rows]


def without_missing(
    labels: Sequence[str], source: Path, notes: list[str], division: Division
) -> list[int]:
    """The rows that have a target. The others are counted in a note."""
    kept = [row for row, label in enumerate(labels) if label]
    if not kept:
        raise ToughenError(f"{source} has no targets; add them, or use `toughen predict`.")
    if lost := len(labels) - len(kept):
        finding = f"Most samples of {source} lack a target"
        division.require_kept(lost, len(labels), finding, "Check data.label")
        notes.append(f"{source.name}: {lost:,} samples have no target, and were left out.")
    return kept


def _without_units(table: Table, column: int) -> Any:
    """The column's bare numbers, if most of its cells have a unit and all of those the same."""
    if table.columns[column].type != TEXT:
        return table.columns[column]
    parts = [without_unit(cell) for cell in table.texts(column)]
    units = Counter(unit for number, unit in parts if number.lower() not in MISSING)
    if len(units.keys() - {""}) > 1 or (len(units) > 1 and 2 * units[""] > units.total()):
        return table.columns[column]
    return pyarrow.array([number for number, _ in parts], TEXT)


def _is_list(table: Table, column: int) -> bool:
    return "list" in str(table.columns[column].type).partition("<")[0]


def _lists(table: Table, column: int) -> list[list[str] | None]:
    rows = table.columns[column].to_pylist()
    if not any(rows) or any(isinstance(v, list | dict) for row in rows for v in row or ()):
        raise ToughenError(
            f"{table.source}: the column {table.title(column)} holds lists or objects that are no "
            "labels; give each row a plain value, or a list of them."
        )
    return [row and [str(value) for value in row] for row in rows]


def _are_flags(rows: Sequence[list[str] | None]) -> bool:
    """Whether each row has a 0 or 1 for every label, and isn't a list of label numbers."""
    known = [row for row in rows if row is not None]
    alike = len(set(map(len, known))) == 1 and len(known[0]) > 1
    return alike and all(is_flag(value) for row in known for value in row)


def _are_vectors(rows: Sequence[list[str] | None]) -> bool:
    values = pandas.to_numeric(pandas.Series([v for row in rows for v in row or ()]), "coerce")
    return bool(values.notna().mean() > 0.8 and (values % 1 > 0).any())


def _spread(rows: Sequence[list[str] | None], like: Table) -> Table:
    """A column for each place in the lists."""
    width = max(len(row or ()) for row in rows)
    for number in (n for n, row in enumerate(rows) if row is not None and len(row) != width):
        raise ToughenError(f"{like.where(number)} needs {width} targets, as other rows have.")
    cells = zip(*(row or [""] * width for row in rows), strict=True)
    columns = [pyarrow.array(column, pyarrow.large_string()) for column in cells]
    return Table(like.source, list(map(str, range(width))), columns, like.lines)
