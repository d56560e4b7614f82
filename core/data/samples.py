"""Labelled samples that can be read in any order, and ways to divide them."""

import copy
import hashlib
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from types import MappingProxyType
from typing import Any, Self

import torch
from torch import Tensor

from ..batch import Batch, sent
from ..task import CLASSIFICATION, TargetKind, Task
from ..warnings import Caution
from .manifest import Manifest
from .tokens import Lexicon


class Samples(ABC):
    """A data set with random access.

    Attributes:
        labels: Each sample's class number, or its targets under another `task`, on the CPU.
        groups: Optionally, a number shared by samples that a split must keep together.
        lengths: Each sample's length, if batches are padded to their longest. Samples of like
            length then share a batch.
        lexicon: For tokens, what an attack needs in order to swap words.
    """

    labels: Tensor
    groups: Tensor | None = None
    lengths: Tensor | None = None
    lexicon: Lexicon | None = None
    task: Task = CLASSIFICATION
    labelled = True
    _places: Mapping[str, Sequence[Any]] = MappingProxyType({})

    @abstractmethod
    def batch(self, rows: Tensor) -> Batch:
        """The samples at `rows`, as the model sees them in evaluation, with `index` set."""

    def training_batch(self, rows: Tensor) -> Batch:
        """The samples at `rows`, augmented. Random draws come from torch's global generator."""
        return self.batch(rows)

    def prefetch(self, rows: Tensor) -> None:  # noqa: B027
        """These rows are wanted next. Samples on disk may begin to load them, without any draws."""

    def to(self, device: torch.device) -> "Samples":
        """The same samples, kept on `device` if they are small enough to live there."""
        return self

    def __len__(self) -> int:
        return len(self.labels)

    def batches(self, size: int) -> Iterator[Batch]:
        return map(self.batch, torch.arange(len(self)).split(size))

    def subset(self, rows: Tensor) -> "Samples":
        return Subset(self, rows)

    def apart(self, rows: Tensor) -> Tensor:
        """Which of `rows` to keep, so that no two share data as overlapping windows do."""
        return torch.ones_like(rows, dtype=torch.bool)

    def latest(self, rows: Tensor, share: float) -> tuple[Tensor, Tensor] | None:
        """For samples that must be split in time order: which of `rows` come early, and late.

        The late ones are about `share` of them, and have no data in common with the early ones.
        """
        return None

    def with_targets(self, targets: Tensor, task: Task | None = None) -> "Samples":
        """The same inputs, with these targets in place of their labels."""
        return Relabelled(self, targets, task)

    def strata(self) -> Tensor:
        return self.task.strata(self.labels)

    def positions(self) -> Tensor:
        """Each sample's index in the data as it was read."""
        return torch.arange(len(self))

    def with_places(self, **columns: Sequence[Any]) -> Self:
        """The same samples, with what leads a user back to each: its `file`, `group` or `time`."""
        placed = copy.copy(self)
        placed._places = {name: cells for name, cells in columns.items() if any(cells)}
        return placed

    def places(self) -> dict[str, list[Any]]:
        return {name: list(cells) for name, cells in self._places.items()}

    def fingerprints(self) -> Tensor:
        """A 64-bit hash of each sample's input, whatever its padding."""
        hashes = []
        for batch in self.batches(256):
            valid = None if batch.valid is None else batch.valid.expand_as(batch.x)
            for row, x in enumerate(batch.x):
                values = x if valid is None else x[valid[row]]
                digest = hashlib.sha256(values.cpu().numpy().tobytes()).digest()
                hashes.append(int.from_bytes(digest[:8], signed=True))
        return torch.tensor(hashes)

    def origins(self) -> Tensor:
        """Likewise of what each sample was made from, such as a file, however it was decoded."""
        return self.fingerprints()

    def digest(self) -> str:
        """A SHA-256 of the inputs and labels, which tells whether the data has changed."""
        contents = (
            part.contiguous().numpy().tobytes() for part in (self.fingerprints(), self.labels)
        )
        return hashlib.sha256(b"".join(contents)).hexdigest()


class InMemory(Samples):
    """Samples held whole, as one batch."""

    def __init__(self, whole: Batch, groups: Tensor | None = None) -> None:
        self.whole = replace(whole, index=torch.arange(len(whole), device=whole.x.device))
        self.labels = whole.y.cpu()
        self.groups, self.task = groups, whole.task

    def batch(self, rows: Tensor) -> Batch:
        return self.whole[rows]

    def to(self, device: torch.device) -> Samples:
        # Leave most of a GPU to the model.
        if device.type == "cuda" and self.whole.x.nbytes > torch.cuda.mem_get_info(device)[0] / 4:
            return self
        moved = copy.copy(self)
        moved.whole = self.whole.to(device)
        return moved


class Subset(Samples):
    """Some rows of other samples. Each keeps the index that it has there."""

    def __init__(self, source: Samples, rows: Tensor) -> None:
        self.source, self.rows = source, rows
        self.labels = source.labels[rows]
        self.groups = None if source.groups is None else source.groups[rows]
        self.lengths = None if source.lengths is None else source.lengths[rows]
        self.lexicon, self.task = source.lexicon, source.task

    def batch(self, rows: Tensor) -> Batch:
        return self.source.batch(self.rows[rows])

    def training_batch(self, rows: Tensor) -> Batch:
        return self.source.training_batch(self.rows[rows])

    def prefetch(self, rows: Tensor) -> None:
        self.source.prefetch(self.rows[rows])

    def to(self, device: torch.device) -> Samples:
        moved = copy.copy(self)
        moved.source = self.source.to(device)
        return moved

    def apart(self, rows: Tensor) -> Tensor:
        return self.source.apart(self.rows[rows])

    def latest(self, rows: Tensor, share: float) -> tuple[Tensor, Tensor] | None:
        return self.source.latest(self.rows[rows], share)

    def positions(self) -> Tensor:
        return self.source.positions()[self.rows]

    def places(self) -> dict[str, list[Any]]:
        rows, whole = self.rows.tolist(), self.source.places()
        return {
            name: [cells[row] for row in rows] for name, cells in whole.items()
        } | super().places()

    def fingerprints(self) -> Tensor:
        return self.source.fingerprints()[self.rows]

    def origins(self) -> Tensor:
        return self.source.origins()[self.rows]


class Relabelled(Subset):
    """Other samples, with these labels in place of their own."""

    def __init__(self, source: Samples, labels: Tensor, task: Task | None = None) -> None:
        super().__init__(source, torch.arange(len(source)))
        self.labels, self.task = labels, task or source.task

    def batch(self, rows: Tensor) -> Batch:
        return self._relabelled(self.source.batch(rows), rows)

    def training_batch(self, rows: Tensor) -> Batch:
        return self._relabelled(self.source.training_batch(rows), rows)

    def _relabelled(self, batch: Batch, rows: Tensor) -> Batch:
        return replace(batch, y=sent(self.labels[rows], batch.y.device), task=self.task)


class WithoutTargets(Relabelled):
    """Samples with zeros in place of a task's targets, by which nothing can be stratified."""

    def __init__(self, source: Samples, task: Task) -> None:
        super().__init__(source, torch.zeros(len(source), dtype=torch.long), task)

    def strata(self) -> Tensor:
        return self.labels

    def subset(self, rows: Tensor) -> Samples:
        return WithoutTargets(self.source.subset(rows), self.task)


class Unaugmented(Subset):
    def __init__(self, source: Samples) -> None:
        super().__init__(source, torch.arange(len(source)))
        self.labelled = source.labelled

    def training_batch(self, rows: Tensor) -> Batch:
        return self.batch(rows)


class Renumbered(Relabelled):
    """Other samples, in which class k has become class `numbers[k]`."""

    def __init__(self, source: Samples, numbers: Tensor) -> None:
        super().__init__(source, numbers[source.labels])


@dataclass(frozen=True)
class Splits:
    """What an adapter read.

    Attributes:
        train: Samples to learn from.
        test: Samples to report on. Without them, a seeded part of `train` is held out.
        classes: The name of each class number or, for other targets, of each output.
        facts: JSON values that describe the data, such as `channels`. A model's constructor gets
            those that it names, and they are stored with its weights.
        notes: Sentences on whatever the reader did that the user should know of.
        target_kind: What the samples' labels are: class numbers, any numbers, or rows of 0 and 1.
        warnings: What flatters every figure on the test split, such as a leak from training.
        manifest: The rows that the samples were made from. Without it, a run numbers them.
    """

    train: Samples
    test: Samples | None
    classes: Sequence[str]
    facts: Mapping[str, Any] = field(default_factory=dict)
    notes: Sequence[str] = ()
    target_kind: TargetKind = "classes"
    warnings: Sequence[Caution] = ()
    manifest: Manifest | None = None


def split(samples: Samples, share: float, seed: int) -> tuple[Samples, Samples]:
    """Hold out about `share` of each class, in whole groups. Returns (the rest, that part).

    No class loses its last group, so the part is empty when there is nothing to spare.
    """
    if sides := samples.latest(torch.arange(len(samples)), share):
        return samples.subset(sides[0].nonzero()[:, 0]), samples.subset(sides[1].nonzero()[:, 0])
    groups = torch.arange(len(samples)) if samples.groups is None else samples.groups
    strata = samples.strata()
    generator = torch.Generator().manual_seed(seed)
    holds: dict[int, list[int]] = {}
    for group, label in dict.fromkeys(zip(groups.tolist(), strata.tolist(), strict=True)):
        holds.setdefault(group, []).append(label)
    total = Counter(label for labels in holds.values() for label in labels)
    left, chosen = total.copy(), set[int]()
    for label in sorted(total):
        free = [g for g in groups[strata == label].unique().tolist() if g not in chosen]
        for at in torch.randperm(len(free), generator=generator).tolist():
            if total[label] - left[label] >= max(1, round(share * total[label])):
                break
            if all(left[held] > 1 for held in holds[free[at]]):
                chosen.add(free[at])
                left.subtract(holds[free[at]])
    held_out = torch.isin(groups, groups.new_tensor(sorted(chosen)))
    return samples.subset((~held_out).nonzero()[:, 0]), samples.subset(held_out.nonzero()[:, 0])


def length_order(samples: Samples) -> Tensor:
    """The rows from the longest sample down, so that batches need little padding."""
    if samples.lengths is None:
        return torch.arange(len(samples))
    return samples.lengths.argsort(descending=True, stable=True)


def by_length(samples: Samples) -> Samples:
    return samples if samples.lengths is None else samples.subset(length_order(samples))


def sample_across_classes(samples: Samples, count: int, seed: int) -> Samples:
    """A seeded sample in which each class has its share of the whole, in the original order."""
    if count >= len(samples):
        return samples
    generator = torch.Generator().manual_seed(seed)
    shuffled = torch.randperm(len(samples), generator=generator)
    by_class = shuffled[samples.strata()[shuffled].argsort(stable=True)]
    evenly = (2 * torch.arange(count) + 1) * len(samples) // (2 * count)
    return samples.subset(by_class[evenly].sort().values)


def apart(test: Samples, notes: list[str]) -> Samples:
    """Samples that overlap would count the same data twice, and so narrow the intervals."""
    if (kept := test.apart(torch.arange(len(test)))).all():
        return test
    notes.append(f"Of {len(test):,} test samples, {kept.sum():,} that don't overlap are used.")
    return test.subset(kept.nonzero()[:, 0])
