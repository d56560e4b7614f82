"""Gathers every split of a data set, for a model that is trained already."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

import torch

from toughen.core import Caution, Samples, Splits

from ..division import GUARDED, Division, Mark
from ..leaks import shared_samples
from ..splits import split_among_words
from ..targets.labeller import Labeller

Item = TypeVar("Item")

# The split of data that has none.
UNSPLIT = ""
# The value of `data.label` which says that no column holds labels.
NO_LABELS = "none"


@dataclass(frozen=True)
class Whole(Generic[Item]):
    """The items to attack, each with its split and its label.

    Attributes:
        classes: The labels of all splits, also of those that aren't attacked.
        training: The items that the model is taken to have learnt from, attacked or not.
    """

    rows: list[tuple[str, Item, str | None]]
    classes: list[str]
    notes: list[str]
    labeller: Labeller
    division: Division
    training: list[Item]

    @classmethod
    def marked(
        cls,
        items: Sequence[tuple[Item, Mark]],
        label_of: Callable[[Item], str | None],
        test_only: bool,
        labeller: Labeller,
        division: Division,
        source: object,
    ) -> "Whole[Item]":
        """As `of`, for items whose marks give their splits and folds."""
        notes: list[str] = []
        chosen, trained = division.attacked([mark for _, mark in items], source, notes, test_only)
        splits = {name: [items[row][0] for row in rows] for name, rows in chosen.items()}
        training = [items[row][0] for row in trained]
        whole = cls.of(splits, label_of, test_only, labeller, division, training)
        return replace(whole, notes=notes + whole.notes)

    @classmethod
    def of(
        cls,
        splits: Mapping[str, Sequence[Item]],
        label_of: Callable[[Item], str | None],
        test_only: bool,
        labeller: Labeller,
        division: Division,
        training: list[Item],
    ) -> "Whole[Item]":
        """Where only some of the attacked items have labels, the others are left out."""
        order = sorted(splits, key=lambda name: (name != "train", name == "test"))
        rows = [(name, item, label_of(item)) for name in order for item in splits[name]]
        classes, notes = labeller.classes(label for *_, label in rows if label), []
        labelled = list(dict.fromkeys(name for name, _, label in rows if label))
        if test_only and not (division.guarded and division.reported == "all"):
            unlabelled = order if division.guarded or not classes else []
            if chosen := _held_out(labelled) or _held_out(unlabelled):
                rows = [row for row in rows if row[0] in chosen]
                classes = classes if chosen[0] in labelled else []
                instead = (
                    ", as the test split has no labels" if "test" in {*order} - {*chosen} else ""
                )
                notes.append(f"The {' and '.join(chosen)} split is attacked{instead}.")
        if classes and (lost := sum(not label for *_, label in rows)):
            own = [label for name, _, label in rows if name in labelled]
            finding = "Most samples have no label"
            division.require_kept(sum(not label for label in own), len(own), finding, "Add those")
            notes.append(f"{lost:,} samples have no label while others do, and were left out.")
            rows = [row for row in rows if row[2]]
        present = list(dict.fromkeys(name for name, *_ in rows))
        if len(present) > 1 and present != _held_out(present):
            notes.append(f"Every split is attacked: {', '.join(filter(None, present))}.")
        return cls(rows, classes, notes, labeller, division, training)

    @property
    def tested(self) -> list[Item]:
        """The attacked items that the data holds out."""
        held_out = {name for name in {row[0] for row in self.rows} if _held_out([name])}
        return [item for name, item, _ in self.rows if name in held_out]

    def leaks(
        self,
        group_of: Callable[[Item], str | None],
        content_of: Callable[[Item], Hashable],
        noun: str,
    ) -> list[Caution]:
        """The groups and the copies that the attacked test items share with the training split."""
        sides = self.training, self.tested
        if not all(sides):
            return []
        groups = [list(map(group_of, side)) for side in sides]
        found = self.division.leaks(groups[0], groups[1], noun)
        if any(is_training(name) for name, *_ in self.rows):
            return found  # Attacking the training split is a doubt of its own, copies or not.
        tested = list(map(content_of, sides[1]))
        return found + shared_samples(map(content_of, sides[0]), tested, noun)

    @property
    def items(self) -> list[Item]:
        return [item for _, item, _ in self.rows]

    @property
    def numbers(self) -> list[int]:
        numbers: dict[str | None, int] = {name: n for n, name in enumerate(self.classes)}
        return [numbers.get(label, 0) for *_, label in self.rows]

    def splits(
        self,
        samples: Samples,
        facts: Mapping[str, Any],
        notes: Sequence[str],
        leaks: Sequence[Caution],
    ) -> Splits:
        """As `Adapter.read_all` gives them. `samples` are those of the items, in their order."""
        training = torch.tensor([is_training(name) for name, *_ in self.rows]).nonzero()[:, 0]
        labels, kind = [label or "" for *_, label in self.rows], self.labeller.kind or "classes"
        samples = self.labeller.attach(samples, labels, self.classes, Path("The data"))
        notes = [*self.notes, *notes]
        facts = {**facts, GUARDED: True} if self.division.guarded else facts
        return Splits(samples.subset(training), samples, self.classes, facts, notes, kind, leaks)


def is_training(split: str) -> bool:
    """A hub's splits may have longer names, such as train_sft and test_matched."""
    return split_among_words(split) == "train"


def _held_out(splits: Sequence[str]) -> list[str]:
    """The test splits among these, or else the validation splits."""
    tests = [name for name in splits if split_among_words(name) == "test"]
    return tests or [name for name in splits if split_among_words(name) == "validation"]
