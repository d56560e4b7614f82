"""Which columns of a table hold the labels, the groups, the splits and the folds.

Every table, and every file of named arrays, goes by these rules.
"""

import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from itertools import repeat
from typing import Any

from toughen.core import Row, ToughenError

from ..classes import class_name, first_few
from ..splits import split_of
from ..tables.header import LABEL_NAMES, SPLIT_NAMES
from ..tables.numbers import is_number
from ..tables.table import Table, column_keys, is_position
from .keys import FILE, FOLDER, NO_LABELS, listed
from .reading import Reading
from .sources import NOBODY, PEOPLE, is_identifier, rank

FOLD_NAMES = ("fold", "kfold", "k_fold", "cv_fold", "fold_id", "strat_fold", "folds")
FLAGS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
MOST_ARMS = 4

Candidates = Callable[[list[int]], Sequence[int]]
"""Given the columns without a role, those that may hold the labels though no name says so."""


@dataclass
class Roles:
    """Columns, from 0. `free` are those that have no role."""

    label: list[int]
    group: list[int]
    split: int | None
    fold: int | None
    free: list[int]


def role_names(reading: Reading) -> set[str]:
    """The names of columns that have a role, which mark a row as the header."""
    keys = reading.keys
    chosen = [*listed(keys.label), *listed(keys.group), *reading.known.get("label", ())]
    chosen += [] if split_of(keys.split or "") else [keys.split or ""]
    return {*LABEL_NAMES, *SPLIT_NAMES, *FOLD_NAMES, "group", *column_keys(*chosen)}


def roles_in(
    table: Table, reading: Reading, taken: Collection[int | None], candidates: Candidates | None
) -> Roles:
    """The roles of the columns that aren't `taken`. Without `candidates`, none holds labels."""
    stated = {table.lookup(name) for name in listed(reading.keys.label) if candidates}
    free = [at for at in range(len(table.columns)) if at not in taken]
    others = [at for at in free if at not in stated and table.is_plain(at)]
    split, fold = split_column(table, others, reading), table.first_named(FOLD_NAMES, others)
    named = {*table.named({"group"}), *map(table.lookup, listed(reading.keys.group))} - stated
    free = [at for at in free if at not in (split, fold, *named)]
    label = label_columns(table, free, reading, candidates) if candidates else []
    others = [at for at in others if at not in (split, fold, *label)]
    group = group_columns(table, others, reading, label)
    return Roles(label, group, split, fold, [at for at in free if at not in (*label, *group)])


def label_columns(
    table: Table, free: list[int], reading: Reading, candidates: Candidates
) -> list[int]:
    """As `data.label` says; or else as in an earlier table, by a usual name, or the only choice."""
    stated = listed(reading.keys.label)
    if stated in ([NO_LABELS], [FOLDER], [FILE]) and not table.named(stated):
        return []
    if (found := _stated_labels(table, free, reading)) is None:
        declared = [at for at in table.class_names if at in free]
        found = [at for at in table.named(LABEL_NAMES) if at in free]
        found = declared if len(declared) == 1 else found or list(candidates(free))
        found = _one_of(found, table, reading) if found[1:] else found
    if found:
        reading.known.setdefault("label", [table.key(at) for at in found])
        reading.guess("label", reading.known["label"][0] if len(found) == 1 else None)
    return found


def _stated_labels(table: Table, free: list[int], reading: Reading) -> list[int] | None:
    """None if neither a key nor an earlier table decides. Later tables may lack the labels."""
    stated, known = listed(reading.keys.label), reading.known.get("label", [])
    by_name = known and table.names and not any(map(is_position, known))
    names = known if by_name and not column_keys(*stated) else stated
    found = [table.lookup(name) for name in names]
    if names and set(found) <= set(free):
        return [at for at in found if at is not None]
    expected = reading.purpose == "predict" or (known and column_keys(*stated) <= set(known))
    if stated and not expected:
        for name in stated:
            table.find(name, "data.label")
        raise ToughenError(f"{table.source}: data.label names a column that has another role.")
    return None


def _one_of(found: list[int], table: Table, reading: Reading) -> list[int]:
    """Of usual names that say the same, as a class's number and its name do, that with words."""
    if set(found) <= set(table.named(LABEL_NAMES)) and all(map(table.is_plain, found)):
        cells = {at: table.texts(at) for at in found}
        rows = set(zip(*cells.values(), strict=True))
        if all(len(set(own)) == len(rows) for own in cells.values()):
            return [min(found, key=lambda at: all(map(is_number, set(cells[at]))))]
    if plain := [at for at in table.named({"label"}) if at in found]:
        return plain[:1]
    if reading.purpose != "predict":
        without = f" To audit without labels, set it to {NO_LABELS}."
        reading.ask(
            f"{table.source}: which column holds the labels? Set data.label to one of "
            f"{first_few([table.title(at) for at in found])}."
            f"{'' if reading.needs_labels else without}"
        )
    return found[-1:]


def group_columns(table: Table, free: list[int], reading: Reading, label: list[int]) -> list[int]:
    """As `data.group` says; or else named group, as in an earlier table, or like a source."""
    stated = listed(reading.keys.group)
    if stated and None not in (found := [table.lookup(name) for name in stated]):
        reading.known["group"] = [table.key(at) for at in found if at is not None]
        return [at for at in found if at is not None]
    column = table.first_named(["group", *reading.known.get("group", ())], free)
    is_open = not (stated or reading.keys.same_groups) and _leaves_sources_open(table, column)
    if is_open and (source := _source_column(table, free, label)) is not None:
        column = source
        table.note(
            f"the column {table.title(column)} gives the groups that a split keeps whole; see "
            "data.group and data.same_groups."
        )
    if column is None:
        return []
    reading.known.setdefault("group", [table.key(column)])
    reading.guess("group", table.key(column))
    return [column]


def _leaves_sources_open(table: Table, column: int | None) -> bool:
    """A column `group` with a few values may hold a study's arms, such as control and treated."""
    if column is None:
        return True
    return table.title(column) == "group" and 1 < len(set(table.texts(column))) <= MOST_ARMS


def _source_column(table: Table, free: list[int], label: list[int]) -> int | None:
    """The column that is named like a source, or else an identifier that gives the labels away."""
    names = {at: table.names[at] for at in free if table.names}
    ranks = {at: place for at, name in names.items() if (place := rank(name)) is not None}
    for column in sorted(ranks, key=ranks.__getitem__):
        count = len(set(table.texts(column)) - {""})
        # A column with one value, such as a unit or an author, mostly describes the whole table.
        if count > 1 or (count and re.match(f"{PEOPLE}|machine", names[column])):
            return column
    identifiers = (at for at, name in names.items() if label and is_identifier(name))
    return next((at for at in identifiers if _gives_away(table, at, label)), None)


def _gives_away(table: Table, column: int, label: list[int]) -> bool:
    """Whether rows share an identifier and then nearly always a label, as views of a lesion do."""
    cells, labels = table.texts(column), _cells(table, label)
    groups, pairs = len(set(cells)), len(set(zip(cells, labels, strict=True)))
    return 3 * len(set(labels)) <= groups <= 0.95 * len(cells) and pairs <= 1.1 * groups


def split_column(table: Table, free: list[int], reading: Reading) -> int | None:
    """As `data.split` says; or else by a usual name, a flag such as is_valid, or by its cells."""
    stated = reading.keys.split or ""
    column = None if split_of(stated) or not stated else table.lookup(stated)
    flags = [name for name in table.names if name[:3] == "is_" and split_of(name[3:])]
    if column is not None:
        reading.known["split"] = [stated]
    else:
        column = table.first_named([*SPLIT_NAMES, "splits", *flags], free)
    if column is None:
        unnamed = set(free) - set(table.named(LABEL_NAMES))
        column = next((at for at in sorted(unnamed) if _holds_splits(table, at)), None)
    if column is not None:
        reading.guess("split", table.key(column))
    return column


def _holds_splits(table: Table, column: int) -> bool:
    first = str(table.columns[column][0])
    return bool(split_of(first)) and all(map(split_of, table.categories(column).categories))


def rows_of(table: Table, roles: Roles, reading: Reading, source: str, split: str) -> list[Row]:
    """A row for each of the table's, without its place. `split` is that of the whole table."""
    splits, folds = splits_of(table, roles.split, split), folds_of(table, roles.fold)
    groups = groups_of(table, roles.group)
    if not reading.keys.group:
        unknown = set(filter(NOBODY.fullmatch, set(groups)))
        groups = ["" if group in unknown else group for group in groups]
    targets = targets_of(table, roles.label, reading)
    return list(map(Row, repeat(source), targets, splits, folds, groups))


def targets_of(table: Table, label: list[int], reading: Reading) -> Sequence[Any]:
    """Each row's cell, or a tuple of its cells or of its list. A class number becomes a name."""
    if not label:
        return [None] * table.rows
    reading.columns = reading.columns or [table.title(at) for at in label]
    cells = _cells(table, label)
    if label[1:] or not (names := table.class_names.get(label[0])):
        return cells
    reading.order, by_number = names, {str(number): name for number, name in enumerate(names)}
    if table.is_plain(label[0]):
        reading.kind = reading.kind or "classes"
        return [by_number.get(cell) for cell in cells]
    return [cell and tuple(by_number.get(part, part) for part in cell) for cell in cells]


def _cells(table: Table, columns: list[int]) -> list[Any]:
    if columns[1:]:
        return list(zip(*map(table.texts, columns), strict=True))
    return table.texts(columns[0]) if table.is_plain(columns[0]) else table.lists(columns[0])


def groups_of(table: Table, columns: list[int]) -> list[str]:
    parts = [table.mapped(at, class_name) for at in columns] or [[""] * table.rows]
    if len(parts) == 1:
        return parts[0]
    return [" / ".join(row) if all(row) else "" for row in zip(*parts, strict=True)]


def splits_of(table: Table, column: int | None, default: str) -> list[str]:
    if column is None:
        return [default] * table.rows
    cells = list(table.categories(column).categories)
    flagged = split_of(table.title(column).removeprefix("is_"))
    if flagged and {cell.lower() for cell in cells} <= FLAGS.keys():
        other = "test" if flagged == "train" else "train"
        return table.mapped(column, lambda cell: flagged if FLAGS[cell.lower()] else other)
    if odd := [cell for cell in cells if not split_of(cell)]:
        where = table.where(table.texts(column).index(odd[0]))
        raise ToughenError(f"{where}: the split is {odd[0]!r}; write train, validation or test.")
    return table.mapped(column, lambda cell: split_of(cell) or "")


def folds_of(table: Table, column: int | None) -> list[str]:
    """Folds may have names, or none in a test split, but no few among numbers."""
    if column is None:
        return [""] * table.rows
    folds = table.mapped(column, fold_name)
    odd = [row for row, fold in enumerate(folds) if fold and not fold.lstrip("-").isdecimal()]
    if odd and 2 * len(odd) < len(folds):
        raise ToughenError(f"{table.where(odd[0])}: the fold is {folds[odd[0]]!r}; number it.")
    return folds


def fold_name(cell: str) -> str:
    """Fold 3, fold03 and 3.0 are all 3."""
    name = class_name(unicodedata.normalize("NFKC", cell))
    return re.sub(r"^(fold[\W_]*)?0*(?=\d)", "", name, flags=re.IGNORECASE)
