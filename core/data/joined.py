"""Two splits as one data set."""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor, nn

from ..batch import Batch, sent
from .samples import Samples


class Joined(Samples):
    """The samples of `first`, and then those of `second`. The shorter are padded in time."""

    def __init__(self, first: Samples, second: Samples) -> None:
        self.first, self.second, self.task = first, second, first.task
        self.labels = torch.cat([first.labels, second.labels])
        if first.lengths is not None and second.lengths is not None:
            self.lengths = torch.cat([first.lengths, second.lengths])
        if first.lexicon and second.lexicon:
            rows = first.positions(), second.positions()
            self.lexicon = first.lexicon.joined(rows[0], second.lexicon, rows[1])

    def batch(self, rows: Tensor) -> Batch:
        return self._joined(rows, self.first.batch, self.second.batch)

    def training_batch(self, rows: Tensor) -> Batch:
        return self._joined(rows, self.first.training_batch, self.second.training_batch)

    def to(self, device: torch.device) -> Samples:
        return Joined(self.first.to(device), self.second.to(device))

    def _joined(self, rows: Tensor, *readers: Callable[[Tensor], Batch]) -> Batch:
        later = rows >= len(self.first)
        wanted = zip(readers, (rows[~later], rows[later] - len(self.first)), strict=True)
        parts = [read(own) for read, own in wanted if len(own)]
        if len({(part.x.shape[1:], part.mask is None) for part in parts}) > 1:
            steps = max(part.x.shape[part.dim("T", "Joining splits")] for part in parts)
            parts = [_padded(part, steps) for part in parts]
        if soft := next((part.soft.shape[1] for part in parts if part.soft is not None), 0):
            parts = [_with_soft_labels(part, soft) for part in parts]
        whole = Batch.join(parts)[later.argsort(stable=True).argsort()]
        return replace(whole, index=sent(rows, whole.x.device), lexicon=self.lexicon)

    def apart(self, rows: Tensor) -> Tensor:
        later, kept = rows >= len(self.first), torch.empty_like(rows, dtype=torch.bool)
        kept[~later] = self.first.apart(rows[~later])
        kept[later] = self.second.apart(rows[later] - len(self.first))
        return kept

    def fingerprints(self) -> Tensor:
        return torch.cat([self.first.fingerprints(), self.second.fingerprints()])

    def origins(self) -> Tensor:
        return torch.cat([self.first.origins(), self.second.origins()])


def _with_soft_labels(batch: Batch, classes: int) -> Batch:
    is_soft = batch.soft is not None
    return (
        batch if is_soft else replace(batch, soft=nn.functional.one_hot(batch.y, classes).float())
    )


def _padded(batch: Batch, steps: int) -> Batch:
    time = batch.dim("T", "Joining splits")
    own = batch.x.shape[time]
    if batch.mask is None:
        batch = replace(batch, mask=batch.x.new_ones((len(batch), own), dtype=torch.bool))

    def longer(values: Tensor) -> Tensor:
        dim = time if values.ndim == batch.x.ndim else 1
        if values.ndim < 2 or values.shape[dim] != own:
            return values
        return nn.functional.pad(values.movedim(dim, -1), (0, steps - own)).movedim(-1, dim)

    return batch.map_inputs(longer)
