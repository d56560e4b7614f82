"""Series as they come from any file, and how they become one padded batch."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from toughen.core import Batch, InMemory, Samples, ToughenError

from ..shared.classes import class_name
from ..shared.division import Mark
from ..shared.groups import kept_together
from ..shared.limits import require_series, require_values
from ..shared.targets.labeller import Labeller
from .trained import Header


@dataclass
class Panel:
    """The series of one file.

    Attributes:
        series: Each shaped (channels, steps), with NaN for whatever is missing.
        labels: As they are spelt, or None if the file has none.
        label_column: Where a table had its labels, so that the next table is read alike.
        names: What a header called the channels or, if it didn't number them, the steps.
        numeric: Whether the file says that its labels are numeric targets.
        marks: Each one's split, fold and group, if the data gives any.
        files, rows: Where each one lies, if they aren't simply the rows of the source.
        header, array: The names that the table's columns had, or the array of series.
        in_time: Whether its rows follow each other as the steps of a recording do.
    """

    source: Path
    series: Sequence[np.ndarray]
    labels: Sequence[str] | None
    notes: list[str] = field(default_factory=list)
    label_column: int | None = None
    names: list[str] | None = None
    numeric: bool = False
    marks: Sequence[Mark] = ()
    files: Sequence[str] = ()
    rows: Sequence[int] = ()
    header: Header | None = None
    array: str | None = None
    in_time: bool = False

    def __post_init__(self) -> None:
        if not len(self.series):
            raise ToughenError(f"{self.source} holds no series; check that it was saved whole.")
        if self.labels is not None:
            self.labels = [class_name(label) for label in self.labels]

    @classmethod
    def of_rows(cls, chosen: Sequence[tuple["Panel", int]]) -> "Panel":
        """Some series of one or more panels, and otherwise like the first, less its notes."""
        first, labelled = chosen[0][0], all(panel.labels is not None for panel, _ in chosen)
        joined = replace(first, series=[panel.series[row] for panel, row in chosen], labels=None)
        joined.labels = (
            [panel.labels[row] for panel, row in chosen if panel.labels] if labelled else None
        )
        joined.marks = [panel.marks[row] if panel.marks else Mark() for panel, row in chosen]
        joined.files = [
            panel.files[row] if panel.files else panel.source.name for panel, row in chosen
        ]
        joined.rows = [p.rows[row] if p.rows else 0 if p.files else row + 1 for p, row in chosen]
        joined.notes = []
        return joined

    def marked(self, split: str) -> list[Mark]:
        """`split` is that of the series that have none of their own."""
        marks = self.marks or [Mark()] * len(self.series)
        return [mark._replace(split=mark.split or split) for mark in marks]

    def read_by(self, labeller: Labeller) -> "Panel":
        """With its labels as the labeller gives them, for a file that is no table."""
        if self.numeric:
            labeller.kind = labeller.kind or "numbers"
        if self.labels is not None:
            self.labels = labeller.of_texts(self.labels, self.source)
        return self

    @property
    def facts(self) -> dict[str, Any]:
        """How later files are matched to this one."""
        named = {"header": self.header and asdict(self.header), "array": self.array}
        known = {key: value for key, value in named.items() if value}
        return {"label_column": self.label_column, "names": self.names, **known}

    def samples(self, y: Sequence[int], copies: bool = False) -> InMemory:
        """Trailing NaN becomes masked padding, and gaps are filled by linear interpolation.

        Args:
            copies: Whether a split keeps equal series together, as it does a group.
        """
        trimmed = [self._trimmed(number, values) for number, values in enumerate(self.series, 1)]
        require_resolution(self.series, self.source)
        lengths = torch.tensor([values.shape[1] for values in trimmed])
        shape = (len(trimmed), len(trimmed[0]), int(lengths.max()))
        require_series(math.prod(shape[1:]), f"A series of {self.source}")
        require_values(math.prod(shape), f"Padded to its longest series, {self.source}")
        x = np.zeros(shape, np.float32)
        gaps = [fill(values) for values in trimmed]
        for row, values in zip(x, trimmed, strict=True):
            row[:, : values.shape[1]] = values
        if any(gaps):
            self.notes.append(
                f"{self.source.name}: {sum(gaps):,} missing values in {np.count_nonzero(gaps):,} "
                "series were filled by linear interpolation."
            )
        mask = torch.arange(x.shape[2]) < lengths[:, None]
        whole = Batch(torch.from_numpy(x), torch.tensor(y), None if mask.all() else mask, axes="CT")
        groups = [mark.group for mark in self.marks]
        numbers = kept_together(groups, [hash(row.tobytes()) for row in x] if copies else ())
        return InMemory(whole, numbers).with_places(file=self.files, row=self.rows, group=groups)

    def _trimmed(self, number: int, values: np.ndarray) -> np.ndarray:
        row, known = self.rows[number - 1] if self.rows else number, ~np.isnan(values)
        file = self.files[number - 1] if self.files else self.source.name
        series = f"series {row}" if file == self.source.name else f"{file}, series {row}"
        where = f"{self.source}: {series if row else file}"
        if len(values) != len(self.series[0]):
            raise ToughenError(
                f"{where} has {len(values)} channels, but the first has {len(self.series[0])}; "
                "give every series the same channels."
            )
        if not values.size or not known.any(1).all():
            raise ToughenError(f"{where} has a channel without any value; fill it or remove it.")
        if np.nanmax(np.abs(values)) > np.finfo(np.float32).max:
            raise ToughenError(f"{where} holds an infinite or enormous value; replace it with NaN.")
        return values[:, : np.flatnonzero(known.any(0))[-1] + 1].astype(np.float32)


def require_resolution(series: Sequence[np.ndarray], source: Path | str) -> None:
    if sum(map(_rounds_away, series)) > len(series) / 2:
        raise ToughenError(
            f"{source}: its series vary too little beside their size for float32, which models "
            "compute in; subtract their common offset."
        )


def _rounds_away(values: np.ndarray) -> bool:
    spread = np.fmax.reduce(values, 1) - np.fmin.reduce(values, 1)
    rounding = np.fmax.reduce(np.abs(values - values.astype(np.float32)), 1)
    return bool(((spread > 0) & (rounding > spread / 20)).any())


def fill(values: np.ndarray) -> int:
    """Fill the gaps in place, and count them."""
    missing = np.isnan(values)
    for channel, gap in zip(values, missing, strict=True):
        if gap.any() and not gap.all():
            channel[gap] = np.interp(np.flatnonzero(gap), np.flatnonzero(~gap), channel[~gap])
    return int(missing.sum())


def facts_of(samples: InMemory) -> dict[str, Any]:
    _, channels, steps = samples.whole.x.shape
    shortest = int(samples.whole.lengths("A series").min())
    return {"channels": channels, "steps": steps, "shortest": shortest, **statistics_of(samples)}


def statistics_of(samples: Samples) -> dict[str, Any]:
    """Each channel's mean and deviation, over the valid steps."""
    count, first, sums = 0, samples.batch(torch.arange(1)).x[0, :, 0].double(), []
    for batch in samples.batches(256):
        values = batch.x.transpose(1, 2)
        values = (values.flatten(0, 1) if batch.mask is None else values[batch.mask]) - first
        count += len(values)
        sums.append([values.sum(0).tolist(), values.square().sum(0).tolist()])
    mean, square = torch.tensor(sums, dtype=torch.float64).sum(0) / count
    return {"mean": (first + mean).tolist(), "std": (square - mean**2).clamp_min(0).sqrt().tolist()}
