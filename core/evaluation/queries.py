"""Counts each sample's queries to a black box, and holds them to its limit."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from ..batch import Batch
from ..tasks.views import is_narrowed
from ..threats.regions import Region
from .probing.oracles import GuardedOracle
from .recheck import Recheck

LATE_RECHECKS = 2


def curve_counts(limit: int) -> list[int]:
    """The counts of queries below the limit at which the accuracy is reported: 10, 30, 100, …"""
    return [n * 10**power for power in range(1, 10) for n in (1, 3) if n * 10**power < limit]


class Account:
    """By each sample's index: the queries made for it, and how many its break took."""

    def __init__(self) -> None:
        self._counts = torch.zeros(2, 0, dtype=torch.long)

    def spent(self, batch: Batch) -> Tensor:
        index = self._index(batch)
        return self._counts[0, index].to(batch.x.device)

    def broke_at(self, batch: Batch) -> Tensor:
        index = self._index(batch)
        return self._counts[1, index].to(batch.x.device)

    def charge(self, batch: Batch) -> None:
        index = self._index(batch)
        self._counts[0].index_add_(0, index, torch.ones_like(index))

    def enter(self, batch: Batch, spent: Tensor, broke_at: Tensor) -> None:
        index = self._index(batch)
        self._counts[:, index] = torch.stack([spent, broke_at]).cpu()

    def _index(self, batch: Batch) -> Tensor:
        assert batch.index is not None
        index = batch.index.cpu()
        if (missing := int(index.max()) + 1 - self._counts.shape[1]) > 0:
            self._counts = torch.nn.functional.pad(self._counts, (0, missing))
        return index


@dataclass(frozen=True)
class CountedOracle(GuardedOracle):
    """A query past its sample's limit isn't sent, and gets an answer that breaks nothing.

    Attributes:
        within: Holds the limits. Without it, every query is sent.
    """

    account: Account = field(default_factory=Account)
    within: "QueryRecheck | None" = None

    def _forward(self, batch: Batch) -> Tensor:
        if self.within is None or (left := self.within.left(batch)).min() >= len(batch):
            return self._sent(batch)
        assert batch.index is not None
        # A surrogate asks for the outputs themselves, and keeps to its own count of queries.
        viewed = batch.task is self.within.batch.task
        if not viewed or (sent := _earlier(batch.index) < left).all():
            return self._sent(batch)
        classes = self.within.classes if self.target else self.within.clean.shape[1]
        harmless = batch.y if self.target is None else (self.target.at(batch) + 1) % classes
        logits = torch.eye(classes, dtype=self.within.clean.dtype, device=sent.device)[harmless]
        if self.within.maximised:
            logits[:, 1] = -torch.inf
        if sent.any():
            logits[sent] = self._sent(batch[sent.nonzero()[:, 0]])
        return logits

    def _sent(self, batch: Batch) -> Tensor:
        self.account.charge(batch)
        return super()._forward(batch)


class QueryRecheck(Recheck):
    """A recheck that notes when each sample broke, and ends its search at the limit.

    Attributes:
        first: The count of queries at which each sample's search at this budget began.
        last: That at which it ends.
    """

    def __init__(
        self, reference: CountedOracle, batch: Batch, region: Region, classes: int
    ) -> None:
        super().__init__(reference, batch, region)
        assert batch.index is not None
        self.account, self.classes, self.order = reference.account, classes, batch.index.sort()
        self.first = self.last = torch.zeros_like(batch.y)

    def left(self, batch: Batch) -> Tensor:
        assert batch.index is not None
        rows = self.order.indices[torch.searchsorted(self.order.values, batch.index)]
        return self.last[rows] - self.account.spent(batch)

    def settled(self) -> Tensor:
        left = self.left(self.batch)
        self.check(self.claimed & (left > -LATE_RECHECKS))
        return self.broken | (left <= 0)

    def check(self, which: Tensor) -> None:
        before = self.broken.clone()
        super().check(which)
        rows = (self.broken & ~before).nonzero()[:, 0]
        if len(rows) and not is_narrowed(self.batch):
            spent = self.account.spent(self.batch[rows])
            self.account.enter(self.batch[rows], spent, spent - self.first[rows])


def _earlier(rows: Tensor) -> Tensor:
    """For each entry, how many equal ones come before it."""
    ordered, order = rows.sort(stable=True)
    places = torch.arange(len(rows), device=rows.device)
    return (places - torch.searchsorted(ordered, ordered))[order.argsort()]
