"""Threats that change a few positions, wherever those lie."""

import math
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor

from ..batch import SPACE, Batch, per_sample
from ..errors import ToughenError
from .l1 import L1Ball
from .regions import NormRegion
from .sparse import SparseRegion, SparseThreat

# Of three unnamed axes, the first or the last holds the channels if it alone is so short.
MOST_CHANNELS = 4
# In reaches, at the steepest element. A position must gain a whole reach to displace another.
STRIDE = 2.5


@dataclass(frozen=True, eq=False)
class Scattered(SparseRegion, NormRegion):
    """`count` positions along the dimensions from `first` on, each with all of its `channels`.

    Attributes:
        places: How many positions a budget of 1 stands for.
    """

    from_afar = True

    count: Tensor
    places: Tensor
    channels: tuple[int, ...]
    first: int

    @property
    def unit(self) -> Tensor:
        return self.reach

    def best(self, weights: Tensor) -> Tensor:
        totals = self._by_position(weights)
        flat = totals.flatten(self.first)
        top = flat.topk(min(int(self.count.max()), flat.shape[-1])).indices
        taken = torch.arange(top.shape[-1], device=top.device) < per_sample(self.count, top)
        chosen = torch.zeros_like(flat, dtype=torch.bool).scatter_(-1, top, taken.expand_as(top))
        return chosen.view_as(totals)

    def size(self, delta: Tensor) -> Tensor:
        return (self._changed(delta) / self.count).nan_to_num(0, torch.inf).to(delta.dtype)

    def distance(self, delta: Tensor, level: float) -> Tensor:
        return self._changed(delta).double() / self.places

    def project(self, delta: Tensor) -> Tensor:
        """The nearest member, with each element measured in its reach."""
        kept = self._clipped(delta)
        gains = (kept * (2 * delta - kept) / self.reach**2).nan_to_num(0, 0, 0)
        return kept * self.best(gains.maximum(1e-30 * (kept != 0)))

    def step(self, delta: Tensor, gradient: Tensor, size: float) -> Tensor:
        """What is held follows the gradient, and gives way to the linear worst case if it fades."""
        moved = delta + size * self.reach * gradient.sign()
        return self.project(
            moved.where(self.holding(delta), max(size, 0.5) * self.extreme(gradient))
        )

    def holding(self, delta: Tensor) -> Tensor:
        """True at each position that δ changes."""
        return self._by_position(delta != 0) > 0

    def resized(self, radius: Tensor) -> Self:
        return replace(self, count=(self.count * radius + 1e-3).long().clamp_min(1))

    def next_smaller(self, size: Tensor) -> Tensor:
        return size - 1 / self.count

    def nearest(self, gradient: Tensor, rise: Tensor) -> Tensor:
        furthest = self.furthest(gradient)
        gains = self._by_position(furthest * gradient).flatten(self.first).sort(descending=True)[0]
        totals = gains.reshape(len(gains), -1, gains.shape[-1]).sum(1).cumsum(1)
        fewest = replace(self, count=1 + (totals < rise[:, None]).sum(1))
        return fewest.extreme(gradient)

    def stride(self, delta: Tensor, gradient: Tensor) -> Tensor:
        shares = gradient * self.reach
        steepest = per_sample(shares.abs().flatten(1).amax(1), shares)
        return STRIDE * shares / steepest.clamp_min(1e-30) * self.reach

    def relaxed(self) -> NormRegion:
        """An L1 ball, whose smallest perturbations also take a few elements to their limits."""
        positions = self._by_position(self.x[:1]).shape[self.first :].numel()
        budget = per_sample(self.count, self.x) * (self.x[0].numel() / positions)
        return _CappedL1Ball(self.x, self.reach * budget, self.bounds, self.reach)

    def _changed(self, delta: Tensor) -> Tensor:
        counts = self.holding(delta).flatten(self.first).sum(-1)
        return counts.reshape(len(counts), -1).amax(1)

    def _by_position(self, values: Tensor) -> Tensor:
        return values.sum(self.channels, keepdim=True) if self.channels else values


@dataclass(frozen=True, eq=False)
class _CappedL1Ball(L1Ball):
    reach: Tensor

    def clip(self, delta: Tensor) -> Tensor:
        return super().clip(delta.clamp(-self.reach, self.reach))

    def room(self, towards: Tensor, delta: Tensor | None = None) -> Tensor:
        used = 0 if delta is None else delta * towards.sign()
        return super().room(towards, delta).minimum(self.reach - used)


class L0(SparseThreat):
    """Up to `eps` positions may change, each in all of its channels: pixels, steps or columns.

    Args:
        height: How far a value may move. By default it may take any value within the `bounds`.
        relative: Whether `height` is a share of each sample's RMS.
    """

    name, usual = "l0", 8
    eps_unit, is_norm = "positions", True

    def check(self, batch: Batch) -> None:
        _channels(batch)
        super().check(batch)

    def bind(self, batch: Batch) -> Scattered:
        ball, one = self._heights.bind(batch), torch.ones(len(batch), device=batch.x.device).long()
        return Scattered(ball.x, ball.eps, ball.bounds, self._count(one), one, _channels(batch), 1)


class Spikes(SparseThreat):
    """The share `eps` of each frame's pixels or, without space, of the time steps, anywhere."""

    name, usual, is_norm = "spikes", 100 / 112**2, True

    def bind(self, batch: Batch) -> Scattered:
        ball, user = self._heights.bind(batch), "The threat spikes"
        if space := batch.dims(SPACE, user):
            pixels = math.prod(batch.x.shape[dim] for dim in space)
            first, places = space[0], torch.full((len(batch),), pixels, device=batch.x.device)
        else:
            first, places = batch.dim("T", user), batch.lengths(user)
        count, channels = self._count(places), batch.dims("C", user)
        return Scattered(ball.x, ball.eps, ball.bounds, count, places, channels, first)


def _channels(batch: Batch) -> tuple[int, ...]:
    """The dimensions that lie within one position. In a single row, each column is a position."""
    shape = batch.x.shape[1:]
    if sum(size > 1 for size in shape) < 2 and batch.tokens is None:
        return ()
    if batch.axes is not None:
        return batch.dims("C", "The threat l0")
    short = [dim for dim, size in enumerate(shape, 1) if size <= MOST_CHANNELS]
    if len(shape) != 3 or short not in ([1], [3]):
        raise ToughenError(
            f"The threat l0 counts positions, and can't tell them from channels in samples shaped "
            f'{tuple(shape)}. Pass axes=, such as "CT" or "CHW".'
        )
    return tuple(short)
