"""Turns the targets of a manifest, as they are written, into classes, numbers or sets of labels."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Hashable, Sequence
from typing import Any

import numpy as np
import pyarrow
import torch
from torch import Tensor

from toughen.core import Row, ToughenError

from ..classes import (
    check_spellings,
    class_name,
    class_numbers,
    first_few,
    missing_labels,
    ordered_classes,
)
from ..manifest.reading import Reading
from ..tables.formats import read_text
from ..tables.numbers import MISSING, decimal_mark, parse_numbers
from ..tables.table import TEXT
from .kinds import (
    NUMBERS,
    TICKS,
    are_flags,
    check_classes,
    joiner_of,
    kind_of,
    parts_of,
    without_unit,
)

NAME_FILES = ("labels.txt", "classes.txt", "label_names.txt")
# The share of a test split's tags that may be unknown in training.
MOST_RARE = 0.02

Where = Callable[[Any], str]
"""Says where a target first occurs."""


def settle(rows: list[Row], reading: Reading, sample: Callable[[Row], Hashable]) -> list[Row]:
    """The rows with their targets read, and with one row for a sample that has one for each tag."""
    _hide_placeholders(rows)
    if reading.kind != "classes":
        _parse_lists(rows)
    counts = Counter(row.target for row in rows if row.target is not None)
    if not counts or set(counts) == {()}:
        return rows
    reading.kind = reading.kind or kind_of(counts, reading)
    a_row_each = reading.kind == "sets" and have_a_row_each(rows, sample)

    def where(cell: Any) -> str:
        return next(row.where for row in rows if row.target == cell)

    read = values_of(counts, reading, where, spaces=not a_row_each)
    if reading.kind == "classes" and reading.needs_labels:
        _require_classes([cell for cell in counts if read[cell] is None], where)
    for row in rows:
        row.target = read.get(row.target)
    return _joined(rows, sample) if a_row_each else _agreeing(rows, reading)


def _hide_placeholders(rows: Sequence[Row]) -> None:
    """A split has no labels if all are blank, or −1 as in GLUE, unless −1 is a class elsewhere."""
    cells: dict[str, set[Any]] = {}
    for split, target in {(row.split, row.target) for row in rows}:
        cells.setdefault(split, set()).add(target)
    is_class = any("-1" in own and len(own) > 1 for own in cells.values())
    blank = {None, "", *(() if is_class else ["-1"])}
    hidden = {split for split, own in cells.items() if own <= blank}
    for row in (row for row in rows if row.split in hidden):
        row.target = None


def _parse_lists(rows: Sequence[Row]) -> None:
    """A CSV file holds a list of numbers as text, such as `[0, 1, 0]`."""
    cells = {row.target for row in rows} - {None, *MISSING}
    if all(isinstance(cell, str) and NUMBERS.fullmatch(cell) for cell in cells):
        lists = {cell: tuple(parts_of(cell)) for cell in cells}
        for row in rows if any(own[1:] for own in lists.values()) else ():
            row.target = lists.get(row.target)


def _require_classes(blank: Sequence[str], where: Where) -> None:
    if blank:
        raise ToughenError(f"{where(blank[0])} has no label; give it one, or remove it.")


def have_a_row_each(rows: Sequence[Row], sample: Callable[[Row], Hashable]) -> bool:
    labels = Counter(key for key, cell in {(sample(row), row.target) for row in rows} if cell)
    return 10 * sum(count > 1 for count in labels.values()) > len(labels)


def _joined(rows: Sequence[Row], sample: Callable[[Row], Hashable]) -> list[Row]:
    first: dict[Hashable, Row] = {}
    for row in rows:
        kept = first.setdefault((sample(row), row.split, row.fold, row.group), row)
        if row.target is not None:
            kept.target = tuple(dict.fromkeys((*(kept.target or ()), *row.target)))
    return list(first.values())


def _agreeing(rows: list[Row], reading: Reading) -> list[Row]:
    """A table may have a row for each object or event in a file, but the file is the sample."""
    files = Counter(row.source for row in rows if not row.first)
    repeated = [row for row in rows if files[row.source] > 1]
    if repeated and reading.kind == "sets":
        return _joined(rows, lambda row: row.source)
    targets = Counter(source for source, _ in {(row.source, row.target) for row in repeated})
    if contested := [source for source, count in targets.items() if count > 1]:
        raise ToughenError(
            f"{reading.path} gives {contested[0]} different labels, but each file is one sample. "
            "If its rows are parts of it, cut it into files; or set task=multi-label, to join them."
        )
    if repeated:
        reading.note(f"{len(repeated) - len(targets):,} rows repeat a file, each as a sample.")
    return rows


def values_of(
    cells: Collection[Any], reading: Reading, where: Where, spaces: bool = True
) -> dict[Any, Any]:
    """What each distinct cell stands for, or None. With `spaces`, those may part a cell's tags."""
    lists = any(isinstance(cell, tuple) for cell in cells)
    if reading.kind == "classes":
        if lists:
            raise ToughenError(
                "Each sample has several labels, and a class is one; fix data.label."
            )
        names = {cell: class_name(cell) for cell in cells}
        gaps = missing_labels(names.values())
        return {cell: None if name.lower() in gaps else name for cell, name in names.items()}
    if reading.kind == "sets" and not (reading.columns[1:] or (lists and are_flags(cells))):
        return _tags(cells, reading, spaces)
    numbers = _numbers(cells, reading, where)
    if reading.kind == "sets":
        return _flags(cells, numbers, reading, where)
    rows = (None if np.isnan(row).any() else tuple(row.tolist()) for row in numbers)
    return dict(zip(cells, rows, strict=True))


def _numbers(cells: Collection[Any], reading: Reading, where: Where) -> np.ndarray:
    """Shaped (cells, outputs), with NaN for missing ones."""
    rows = {cell: cell if isinstance(cell, tuple) else (cell,) for cell in cells}
    width = max(map(len, rows.values()))
    if short := [cell for cell, row in rows.items() if len(row) != width]:
        raise ToughenError(f"{where(short[0])} needs {width} targets, as other rows have.")
    reading.order = reading.columns if len(reading.columns) == width else [*map(str, range(width))]
    convert = _without_ticks if reading.kind == "sets" else _without_units
    columns = map(convert, zip(*rows.values(), strict=True))
    written = pyarrow.array([cell for column in columns for cell in column], TEXT)
    shown = reading.keys.decimal or next(iter(reading.guesses.get("decimal", ())), None)
    mark = shown or decimal_mark(written, str(reading.path), "", reading.ask) or "."
    numbers, faults = parse_numbers(written, mark)
    if odd := [*faults, *np.flatnonzero(np.abs(numbers) > 1e30)]:
        (column, row), cell = divmod(odd[0], len(rows)), written[odd[0]].as_py()[:40]
        raise ToughenError(
            f"{where(list(rows)[row])}: {cell!r} in {reading.order[column]} is no finite number. "
            "Fix the cell or, if it has no value, empty it."
        )
    return numbers.reshape(width, -1).T.copy()


def _without_ticks(cells: Sequence[str]) -> Sequence[str]:
    return [TICKS.get(cell.lower(), cell) for cell in cells]


def _without_units(cells: Sequence[str]) -> Sequence[str]:
    """The bare numbers, if most cells have a unit and all of those the same."""
    parts = [without_unit(cell) for cell in cells]
    units = Counter(unit for number, unit in parts if number.lower() not in MISSING)
    if len(units.keys() - {""}) > 1 or (len(units) > 1 and 2 * units[""] > units.total()):
        return cells
    return [number for number, _ in parts]


def _flags(
    cells: Collection[Any], numbers: np.ndarray, reading: Reading, where: Where
) -> dict[Any, Any]:
    """Off is 0, or else −1, or else blank. Beside 0, a row of −1 alone wasn't scored."""
    if (numbers == 0).any():
        numbers[(numbers == -1).all(1)] = np.nan
    else:
        numbers[numbers == -1 if (numbers == -1).any() else np.isnan(numbers)] = 0
    if len(odd := np.argwhere(~np.isin(numbers, (0, 1)) & ~np.isnan(numbers))):
        row, at = odd[0]
        raise ToughenError(
            f"{where(list(cells)[row])}: {reading.order[at]} is {numbers[row, at]:g}, and not 0 or "
            "1; fix the cell, or empty it."
        )
    names = np.array(reading.order, object)
    rows = (None if np.isnan(row).any() else tuple(names[row == 1]) for row in numbers)
    return dict(zip(cells, rows, strict=True))


def _tags(cells: Collection[Any], reading: Reading, spaces: bool) -> dict[Any, Any]:
    mark = "[,;|]"
    if spaces and not any(re.search(r"[,;|\[]", str(cell)) for cell in cells):
        mark = joiner_of({cell for cell in cells if isinstance(cell, str)}) or r"\s"
    known = (cell for cell in cells if str(cell).lower() not in ("?", "nan"))
    parts = {c: [*map(class_name, c if isinstance(c, tuple) else parts_of(c, mark))] for c in known}
    names = _label_names({part for own in parts.values() for part in own}, reading)
    return {cell: tuple(names.get(part, part) for part in own) for cell, own in parts.items()}


def _label_names(labels: set[str], reading: Reading) -> dict[str, str]:
    """Label numbers take their names from a list in a file beside the data."""
    files = [file for file in map(reading.root.joinpath, NAME_FILES) if file.is_file()]
    if reading.order or not files or not all(map(str.isdecimal, labels)):
        return {}
    names = list(filter(None, map(str.strip, read_text(files[0], "utf-8").split("\n"))))
    by_number = {str(number): name for number, name in enumerate(names)}
    if not by_number.keys() >= labels:
        return {}
    reading.order = names
    return by_number


def labels_in(rows: Sequence[Row], reading: Reading) -> list[str]:
    targets = [row.target for row in rows if row.target is not None]
    return [label for own in targets for label in own] if reading.kind == "sets" else targets


def classes_of(rows: Sequence[Row], reading: Reading) -> list[str]:
    """The names of the classes or of the outputs. There are none without labels."""
    if all(row.target is None for row in rows):
        return []
    return list(reading.order) or ordered_classes(labels_in(rows, reading))


def add_rare_tags(train: Sequence[Row], test: Sequence[Row], reading: Reading) -> None:
    """Among hundreds of tags, a few occur only in the test split. They get outputs too."""
    if reading.kind != "sets" or reading.order:
        return
    known, tested = set(labels_in(train, reading)), labels_in(test, reading)
    if 0 < len(rare := [tag for tag in tested if tag not in known]) <= MOST_RARE * len(tested):
        reading.order = ordered_classes(known.union(rare))
        reading.note(f"No training sample has the label {first_few(sorted(set(rare)))}.")


def check_labels(rows: Sequence[Row], reading: Reading, stated: bool) -> None:
    """Ask about training labels that are likely to be misread. `stated` is whether the task is."""
    if reading.kind != "numbers":
        reading.notes += check_spellings(
            labels_in(rows, reading), reading.path, stated, reading.ask
        )
    if reading.kind == "classes":
        check_classes(Counter(row.target for row in rows), reading, stated)


def as_tensor(rows: Sequence[Row], classes: Sequence[str], reading: Reading) -> Tensor:
    if reading.kind == "classes":
        return torch.tensor(class_numbers([row.target for row in rows], classes, reading.path))
    if reading.kind == "numbers":
        return torch.tensor([row.target for row in rows], dtype=torch.float64).float().squeeze(1)
    y, own = torch.zeros(len(rows), len(classes)), [n for n, r in enumerate(rows) for _ in r.target]
    y[own, class_numbers(labels_in(rows, reading), classes, reading.path)] = 1
    return y
