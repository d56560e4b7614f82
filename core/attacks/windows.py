"""The boxes that Square changes, over any number of axes."""

import math
from dataclasses import dataclass
from functools import reduce
from typing import Self

import torch
from torch import Tensor

from ..batch import Batch, along, per_sample
from ..threats.regions import Ball


def extent_dims(batch: Batch) -> tuple[int, ...]:
    """The dimensions that a window is cut along: all but the channels.

    Where the axes aren't named, the channels are taken to come first, unless they are all there is.
    """
    inner = range(1, batch.x.ndim)
    channels = (1,) if batch.axes is None else batch.dims("C", "Square")
    return tuple(dim for dim in inner if dim not in channels) or tuple(inner)


@dataclass(frozen=True)
class WindowGrid:
    """For each sample, the smallest box that holds all that may change.

    Attributes:
        first: The box's corner, shaped (N, dims).
        sizes: Its sides, likewise.
        time: Which of `dims` is time, for an input with space too.
    """

    dims: tuple[int, ...]
    first: Tensor
    sizes: Tensor
    time: int | None

    @classmethod
    def of(cls, batch: Batch, ball: Ball) -> Self:
        dims, free = extent_dims(batch), (ball.eps > 0).expand_as(ball.x)
        used = [free.movedim(dim, 1).unsqueeze(-1).flatten(2).any(2).int() for dim in dims]
        first = torch.stack([line.argmax(1) for line in used], 1)
        end = torch.stack([line.shape[1] - line.flip(1).argmax(1) for line in used], 1)
        time = batch.dims("T", "Square") if batch.axes else dims[:1]
        return cls(
            dims, first, end - first, dims.index(time[0]) if len(dims) > 2 and time else None
        )

    def sides(self, share: float, tube: bool) -> Tensor:
        """The sides of a window that covers `share` of the box. A tube spans all of time."""
        if self.time is not None and not tube:
            sides = self.sizes * share ** (1 / len(self.dims))
        else:
            cut = [axis for axis in range(len(self.dims)) if axis != self.time]
            sides = self.sizes.float()
            sides[:, cut] = (share * sides[:, cut].prod(1, keepdim=True)) ** (1 / len(cut))
        return sides.round().long().clamp_min(1).minimum(self.sizes)

    def offsets(self, corner: Tensor, like: Tensor) -> list[Tensor]:
        """For each of `dims`, every position's distance past `corner`, broadcastable to `like`."""
        return [
            along(torch.arange(like.shape[dim], device=like.device) - start[:, None], dim, like)
            for dim, start in zip(self.dims, corner.T, strict=True)
        ]

    def place(self, sides: Tensor, draws: Tensor, like: Tensor) -> list[Tensor]:
        """The offsets from a window's corner, which uniform `draws` place within the box."""
        return self.offsets(self.first + (draws * (self.sizes - sides + 1)).long(), like)


def inside(offsets: list[Tensor], sides: Tensor) -> Tensor:
    pairs = zip(offsets, sides.T, strict=True)
    return reduce(
        torch.logical_and, [(at >= 0) & (at < per_sample(side, at)) for at, side in pairs]
    )


def peaks(offsets: list[Tensor], sides: Tensor, split: Tensor) -> Tensor:
    """Square's L2 pattern: a window's two halves along axis `split`, of opposite sign.

    At Chebyshev distance r from its centre, a half whose longest side is s holds Σ 1/j² for j
    from r + 1 to ⌊s/2⌋ + 1. Each half has unit norm.
    """
    longest = max(math.prod(at.shape[1:]) for at in offsets) + 2
    sums = (
        torch.arange(longest, device=sides.device)
        .pow(2)
        .reciprocal()
        .nan_to_num(posinf=0)
        .cumsum(0)
    )
    halved = torch.arange(sides.shape[1], device=sides.device) == split[:, None]
    lower = torch.where(halved, sides // 2, sides)
    pattern: Tensor | float = 0.0
    for sign, start, half in ((1, 0 * lower, lower), (-1, halved * lower, sides - halved * lower)):
        local = [at - per_sample(shift, at) for at, shift in zip(offsets, start.T, strict=True)]
        spans = [
            (at - per_sample(side // 2, at)).abs() for at, side in zip(local, half.T, strict=True)
        ]
        distance = reduce(torch.maximum, spans).clamp_max(longest - 1)
        values = per_sample(sums[half.amax(1) // 2 + 1], distance) - sums[distance]
        values = values * inside(local, half)
        norm = per_sample(values.flatten(1).norm(dim=1), values)
        pattern = pattern + sign * values / norm.clamp_min(1e-12)
    return torch.as_tensor(pattern)
