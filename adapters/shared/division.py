"""`data.group`, `data.split` and `data.fold`, which mean the same for every adapter."""

import re
import unicodedata
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

from toughen.core import Caution, ToughenError

from .classes import class_name, first_few, ordered_classes
from .leaks import shared_groups
from .sources import NOBODY, source_column
from .splits import VALIDATION_AS_TEST, VALIDATION_JOINED, split_of
from .tables.header import SPLIT_NAMES
from .tables.table import Table, column_keys

# The fact that a run's data was read with its folds and annotation files. A run without it goes by
# the plain layouts alone, so that its data reads as it did when it was trained.
ANNOTATED = "annotated"
# Likewise for the rules against leaks and losses: groups that are found unasked, identifiers that
# are left out, forecasts in time order, and joined sheets.
GUARDED = "guarded"
# The share of the data that may be left out with only a note.
MOST_LOST = 0.5
FOLD_NAMES = ("fold", "kfold", "k_fold", "cv_fold", "fold_id", "strat_fold")
SOURCES = "subject|machine|user|device|patient|participant|person|unit|recording|session|trial|run"
FLAGS = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
# The split of rows that are neither trained nor reported on.
UNUSED = "unused"


class Mark(NamedTuple):
    """Where a sample belongs. Each part is empty if the data doesn't say."""

    split: str = ""
    fold: str = ""
    group: str = ""


@dataclass(frozen=True)
class Division:
    """Which samples stay together, and which are reported on.

    Attributes:
        group: A column whose equal values stay on one side of any split made here.
        split: The split to report on, or else the column that holds the splits.
        fold: The fold to report on. The others are trained on.
        same_groups: Whether a source may be on both sides of a split, so that none is looked for.
        skip_bad: Whether to go on, however much of the data can't be used.
        annotated: See `ANNOTATED`.
        guarded: See `GUARDED`.
        trained: Whether the model is trained already, so that no new split is made.
        guessed: The name of whatever was taken for the groups, though no key chose it.
        found: Which of `group` and `split` have named a column of some table.
    """

    group: str | None = None
    split: str | None = None
    fold: int | str | None = None
    same_groups: bool = False
    skip_bad: bool = False
    annotated: bool = True
    guarded: bool = True
    trained: bool = False
    guessed: list[str] = field(default_factory=list, compare=False)
    found: set[str] = field(default_factory=set, compare=False)

    def as_trained(self, facts: Mapping[str, Any] | None) -> Self:
        return replace(self.as_audited(facts), annotated=facts is None or ANNOTATED in facts)

    def as_audited(self, facts: Mapping[str, Any] | None) -> Self:
        guarded = facts is None or GUARDED in facts
        return replace(self, guarded=guarded, trained=facts is not None, guessed=[])

    @property
    def facts(self) -> dict[str, bool]:
        rules = {ANNOTATED: self.annotated, GUARDED: self.guarded}
        return {name: True for name, applies in rules.items() if applies}

    @property
    def guesses_groups(self) -> bool:
        return self.guarded and not (self.group or self.same_groups)

    @property
    def reported(self) -> str | None:
        """The split that `split` names, unless that is a column."""
        return "all" if self.split == "all" else split_of(self.split or "")

    @property
    def names(self) -> set[str]:
        """The columns that may hold marks."""
        chosen = column_keys(self.group, None if self.reported else self.split)
        return {"group", *SPLIT_NAMES, *(FOLD_NAMES if self.annotated else ()), *chosen}

    def columns(self, table: Table, taken: Collection[int | None] = ()) -> dict[str, int]:
        """By the field of `Mark`, where the table has it outside the `taken` columns."""
        free = {name: at for at, name in reversed([*enumerate(table.names)]) if at not in taken}
        flags = [name for name in free if name[:3] == "is_" and split_of(name[3:])]
        usual = {"split": SPLIT_NAMES, "group": ["group"]}
        usual |= {"split": [*SPLIT_NAMES, *flags], "fold": FOLD_NAMES} if self.annotated else {}
        found = {k: free[n] for k, names in usual.items() for n in reversed(names) if n in free}
        chosen = {"group": self.group, "split": None if self.reported else self.split}
        for key, name in chosen.items():
            if name and (at := table.lookup(name)) is not None:
                found[key] = at
                self.found.add(key)
        return found

    def with_sources(
        self,
        table: Table,
        columns: dict[str, int],
        free: Collection[int],
        labels: Sequence[str | None] = (),
    ) -> dict[str, int]:
        """With one of the `free` columns as the groups if it names sources, or did so before."""
        if "group" in columns or not self.guesses_groups:
            return columns
        free = set(free) - set(columns.values())
        known = [at for at in table.named(self.guessed) if at in free]
        if (column := known[0] if known else source_column(table, free, labels)) is None:
            return columns
        if not known:
            self.guessed.append(table.title(column))
            table.note(
                f"the column {table.title(column)} gives the groups that a split keeps whole; see "
                "data.group and data.same_groups."
            )
        return columns | {"group": column}

    def leaks(
        self, train: Sequence[str | None], test: Sequence[str | None], noun: str
    ) -> list[Caution]:
        """`train` and `test` have each sample's group, if it has one."""
        return shared_groups(train, test, noun, self.same_groups)

    def require_separable(
        self, groups: Sequence[str | None], classes: Sequence[str], source: object
    ) -> None:
        """Refuse guessed groups of which none can be held out. `classes` are the samples' own."""
        pairs = set(zip(classes, groups, strict=True))
        if self.guessed and not self.trained and all(groups) and len(pairs) == len(set(classes)):
            raise ToughenError(
                f"{source} has only one {self.guessed[0]} for each label, so a test split would "
                "share it with training. Add others or, if the model is meant for these very ones, "
                "set data.same_groups=true."
            )

    def require_kept(self, lost: int, total: int, finding: str, remedy: str) -> None:
        """Stop if most of the data would be left out, since the rest may not stand for it."""
        if self.guarded and not self.skip_bad and lost > MOST_LOST * total:
            raise ToughenError(
                f"{finding}, so only {total - lost:,} of {total:,} would be used. {remedy} or, to "
                "go on with the rest, set data.skip_bad=true."
            )

    def marks(self, table: Table, columns: Mapping[str, int], split: str = "") -> list[Mark]:
        """Each row's. `split` is that of a table without such a column."""
        splits = _splits(table, columns["split"]) if "split" in columns else [split] * table.rows
        folds, groups = (
            table.texts(columns[key]) if key in columns else [""] * table.rows
            for key in ("fold", "group")
        )
        if "group" in columns and table.title(columns["group"]) in self.guessed:
            groups = ["" if NOBODY.fullmatch(cell) else cell for cell in groups]
        numbers = {cell: fold_name(cell) for cell in set(folds)}
        odd = {cell for cell, name in numbers.items() if not re.fullmatch(r"-?\d+", name)}
        if odd and 2 * sum(cell in odd for cell in folds) < len(folds):
            for row in (r for r, cell in enumerate(folds) if cell in odd and splits[r] != "test"):
                raise ToughenError(f"{table.where(row)}: the fold is {folds[row]!r}; number it.")
        return list(map(Mark, splits, map(numbers.__getitem__, folds), groups))

    def require_marks(self, marks: Sequence[Mark], source: object) -> None:
        """Refuse a key whose column no table has."""
        if self.group and not any(mark.group for mark in marks):
            raise ToughenError(
                f"No table of {source} has a column {self.group}; set data.group to the column "
                "that names each sample's speaker, subject or source."
            )
        if self.split and not self.reported and "split" not in self.found:
            raise ToughenError(
                f"{source} has no split or column {self.split}; set data.split to test or "
                "validation, or to the column that holds the splits."
            )

    def chosen_fold(self, folds: Collection[str], source: object) -> str:
        known = ordered_classes(folds)
        if self.fold is None:
            return "1" if "1" in known else known[0]
        if (name := fold_name(str(self.fold))) not in known:
            offer = f"set data.fold to one of {first_few(known)}" if known else NO_FOLDS
            raise ToughenError(f"{source} has no fold {self.fold}; {offer}.")
        return name

    def folded(self, marks: Sequence[Mark], source: object, notes: list[str]) -> list[str]:
        """Each sample's split, with one fold as the test split if that is asked for or needed."""
        splits, folds = [mark.split for mark in marks], {mark.fold for mark in marks} - {""}
        if self.fold is None and (len(folds) < 2 or {"test", "validation"} & set(splits)):
            return splits
        chosen = self.chosen_fold(folds, source)
        notes.append(f"Fold {chosen} of {len(folds)} is the test split; data.fold chooses another.")
        spare = [mark.split == "test" and mark.fold != chosen for mark in marks]
        if any(spare):
            notes.append(f"The {sum(spare):,} samples of the data's own test split weren't used.")
        return [
            UNUSED if left else "test" if mark.fold == chosen else "train"
            for mark, left in zip(marks, spare, strict=True)
        ]

    def sides(
        self, marks: Sequence[Mark], source: object, notes: list[str]
    ) -> tuple[list[int], list[int]]:
        """The rows to train on, and those to report on if the data sets any apart."""
        rows: dict[str, list[int]] = {"train": [], "validation": [], "test": []}
        for row, split in enumerate(self.folded(marks, source, notes)):
            rows.setdefault(split or "train", []).append(row)
        train, validation, test = rows["train"], rows["validation"], rows["test"]
        if not train:
            raise ToughenError(f"{source} has no training samples; mark some as train.")
        if self.reported == "all" and not (validation or test):
            return train, train
        if self.reported and not rows.get(self.reported):
            raise _lacking(source, self.reported, [name for name in rows if rows[name]])
        if self.reported in ("train", "validation"):
            notes += ["The test split wasn't used."] if test else []
            return train, rows[self.reported]
        if validation:
            notes.append(VALIDATION_JOINED if test else VALIDATION_AS_TEST)
        return (train + validation, test) if test else (train, validation)

    def attacked(
        self, marks: Sequence[Mark], source: object, notes: list[str], test_only: bool
    ) -> tuple[dict[str, list[int]], list[int]]:
        """For a model that is trained already: the rows by split, and those that it learnt from.

        The first are all rows, unless a key chooses a split.
        """
        one_fold = self.fold is not None and any(mark.fold for mark in marks)
        splits = self.folded(marks, source, notes) if one_fold or test_only else None
        rows: dict[str, list[int]] = {}
        for row, split in enumerate(splits or [mark.split for mark in marks]):
            rows.setdefault(split, []).append(row)
        rows.pop(UNUSED, None)
        training = rows.get("train", []) + rows.get("", [])
        if (wanted := "test" if one_fold else self.reported) in (None, "all"):
            return rows, training
        if wanted not in rows:
            raise _lacking(source, wanted, [name for name in rows if name])
        return {wanted: rows[wanted]}, training


NO_FOLDS = "folds come from a column named fold, or from folders or lists that number them"


def fold_name(cell: str) -> str:
    """Fold 3, fold03 and 3.0 are all 3."""
    name = class_name(unicodedata.normalize("NFKC", cell))
    return re.sub(r"^(fold[\W_]*)?0*(?=\d)", "", name, flags=re.IGNORECASE)


def _lacking(source: object, split: str, present: Sequence[str]) -> ToughenError:
    known = " or ".join(f"data.split={name}" for name in present if name != "train")
    remedy = f"set {known}" if known else "leave out data.split"
    return ToughenError(f"{source} has no {split} split; {remedy}.")


def _splits(table: Table, column: int) -> list[str]:
    """A column such as is_valid has a flag for each row."""
    name, cells = table.title(column).removeprefix("is_"), table.texts(column)
    if not (named := split_of(name)) or not {cell.lower() for cell in cells} <= FLAGS.keys():
        return table.splits(column)
    other = "test" if named == "train" else "train"
    return [named if FLAGS[cell.lower()] else other for cell in cells]
