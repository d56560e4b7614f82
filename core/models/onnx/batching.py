"""Ways to run a batch through a graph that may have been written for another number of samples."""

import math
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import torch
from torch import Tensor

from ..layouts import fixed_batches
from .network import Network
from .operators.base import Unsupported
from .ports import Feed
from .program import Values
from .steps import Placement, Step, untraced

Shapes = dict[Step, tuple[Sequence[int], Sequence[int]]]


class Batching:
    """Each way gives the network's output with a row for each sample, if it suits the graph.

    Args:
        unit: The number of samples that the graph is sure to take.
    """

    WAYS = ("as_written", "reshaped", "mapped", "looped")

    def __init__(self, network: Network, unit: int) -> None:
        self.network, self.unit = network, unit
        self._traced: tuple[Any, Shapes] = (None, {})

    def run(self, way: str, feed: Feed) -> Tensor:
        """A way that suits the graph may still fail on a batch of another shape."""
        if way != "looped":
            with suppress(Unsupported):
                return getattr(self, way)(feed)
        return self.looped(feed)

    def as_written(self, feed: Feed) -> Tensor:
        return _rows(self.network(feed), _count(feed))

    def reshaped(self, feed: Feed) -> Tensor:
        """Each Reshape is given the shape that it had for `unit` samples, with a larger batch."""
        shapes, count = self._reshapes(feed), _count(feed)

        def run(step: Step, values: Values, place: Placement) -> Sequence[Any]:
            x = values[step.inputs[0]] if step in shapes else None
            if isinstance(x, Tensor) and (shape := self._for_batch(*shapes[step], x.shape, count)):
                return [x.reshape(shape)]
            return step.run(values, place)

        return _rows(self.network(feed, run), count)

    def mapped(self, feed: Feed) -> Tensor:
        """With torch.vmap, over batches of `unit` samples."""
        count = _count(feed)
        rows = torch.stack(list(fixed_batches(count, self.unit)))
        found = torch.vmap(self.as_written)({name: x[rows] for name, x in feed.items()})
        return found.flatten(0, 1)[:count]

    def looped(self, feed: Feed) -> Tensor:
        if (count := _count(feed)) == self.unit:
            return self.as_written(feed)
        batches = (
            {k: x[rows] for k, x in feed.items()} for rows in fixed_batches(count, self.unit)
        )
        return torch.cat(list(map(self.as_written, batches)))[:count]

    def _reshapes(self, feed: Feed) -> Shapes:
        """The shapes before and after each Reshape, on `unit` samples like these."""
        key, found = [x.shape[1:] for x in feed.values()], Shapes()

        def record(step: Step, values: Values, place: Placement) -> Sequence[Any]:
            results = step.run(values, place)
            if step.operator == "Reshape":
                found[step] = values[step.inputs[0]].shape, results[0].shape
            return results

        if self._traced[0] != key:
            with untraced(), torch.no_grad():
                self.network({name: x[[0] * self.unit] for name, x in feed.items()}, record)
            self._traced = key, found
        return self._traced[1]

    def _for_batch(
        self, before: Sequence[int], after: Sequence[int], now: Sequence[int], count: int
    ) -> list[int] | None:
        """`after`, with the axis changed that holds the batch. None if that can't be told."""
        grown = [at for at, (old, new) in enumerate(zip(before, now, strict=True)) if old != new]
        if len(grown) != 1 or not after:
            return None
        # The batch comes after this many elements, or after more if it shares its axis.
        least = math.prod(before[: grown[0]])
        most = least * before[grown[0]] // self.unit
        starts = [math.prod(after[:at]) for at in range(len(after))]
        own = (at for at, n in enumerate(starts) if least <= n <= most and after[at] == self.unit)
        shared = (
            at for at, n in enumerate(starts) if n * after[at] > least or at == len(after) - 2
        )
        axis = next(own, next(shared, 0))
        return [n * count // self.unit if at == axis else n for at, n in enumerate(after)]


def _count(feed: Feed) -> int:
    return len(next(iter(feed.values())))


def _rows(outputs: Sequence[Any], count: int) -> Tensor:
    """As `runtime` reads an output."""
    (found,) = outputs
    if isinstance(found, list):
        found = torch.stack([chances[:, -1] for chances in found], 1)
    found = found[None] if count == 1 and found.shape[:1] != (1,) else found
    if found.shape[:1] != (count,):
        raise Unsupported(f"its output is shaped {tuple(found.shape)} for {count} samples")
    return found
