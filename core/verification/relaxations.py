"""The nodes that aren't affine, and the lines that enclose each of them over a box."""

from abc import abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor

from .functions import Function
from .nodes import Box, Node, dot
from .rounding import APPROXIMATION

TINY = 1e-300


class Lines(NamedTuple):
    """lower_slope·z + lower_offset ≤ f(z) ≤ upper_slope·z + upper_offset, for each element.

    Where an element depends on several, the slopes have a last axis for those.
    """

    lower_slope: Tensor
    lower_offset: Tensor
    upper_slope: Tensor
    upper_offset: Tensor

    def transposed(self, form: Tensor) -> tuple[list[Tensor], Tensor]:
        """A form on z and a constant, which together never exceed ⟨form, f(z)⟩."""
        rising, falling = form.clamp_min(0), form.clamp_max(0)
        offset = dot(rising, self.lower_offset) + dot(falling, self.upper_offset)
        if form.ndim < self.lower_slope.ndim:
            rising, falling = rising.unsqueeze(-1), falling.unsqueeze(-1)
        return [torch.addcmul(rising * self.lower_slope, falling, self.upper_slope)], offset

    def linear(self, z: Tensor) -> Tensor:
        """slope·z, for lines that are parallel."""
        return self._summed(self.lower_slope * z)

    def spread(self, size: Tensor) -> Tensor:
        return self._summed(self.lower_slope.abs() * size)

    def interval(self, box: Box) -> Box:
        """Holds all that lies between such lines, over a box."""
        centre, radius = self.linear(box.centre), self.spread(box.radius)
        return Box(centre + self.lower_offset, centre + self.upper_offset).widened(radius)

    def _summed(self, terms: Tensor) -> Tensor:
        return terms if terms.ndim == self.lower_offset.ndim else terms.sum(-1)


class Nonlinear(Node):
    """A function of each element of one input, or of each row along its last axis."""

    def __init__(self, x: Node, rows: bool = False) -> None:
        super().__init__([x], x.shape[:-1] if rows else x.shape)
        self.memory, self.work = 3 * x.shape.numel(), 30 * x.shape.numel()

    @abstractmethod
    def lines(self, box: Box, choice: Tensor) -> Lines:
        """Valid for every `choice` from 0 to 1, which can therefore be optimised."""

    @abstractmethod
    def usual_choice(self, box: Box) -> Tensor: ...

    def parallel(self, box: Box) -> Lines:
        """Two lines of one slope."""
        return self.lines(box, self.usual_choice(box))

    def unstable(self, box: Box) -> Tensor:
        """The elements of the input whose bounds the lines depend on."""
        return box.lower < box.upper


class ReLU(Nonlinear):
    """Under the chord, and above any line through the origin with a slope from 0 to 1."""

    def value(self, *values: Tensor) -> Tensor:
        return values[0].relu()

    def lines(self, box: Box, choice: Tensor) -> Lines:
        below, above = box.lower.clamp_max(0), box.upper.clamp_min(0)
        chord = above / (above - below).clamp_min(TINY)
        slope = torch.where(self.unstable(box), choice, chord)
        return Lines(slope, torch.zeros_like(chord), chord, -below * chord)

    def usual_choice(self, box: Box) -> Tensor:
        return (box.upper > -box.lower).to(box.upper.dtype)

    def parallel(self, box: Box) -> Lines:
        lines = super().parallel(box)
        return lines._replace(lower_slope=lines.upper_slope)

    def unstable(self, box: Box) -> Tensor:
        return (box.lower < 0) & (box.upper > 0)


class Maximum(Nonlinear):
    """Of each row. It lies above any mean of the row, and under t + Σ relu(zᵢ − t) for any t."""

    def __init__(self, x: Node) -> None:
        super().__init__(x, rows=True)

    def value(self, *values: Tensor) -> Tensor:
        return values[0].amax(-1)

    def lines(self, box: Box, choice: Tensor) -> Lines:
        weights = (choice + 1e-9) * self.contenders(box)
        level = box.lower.amax(-1, keepdim=True)
        if box.upper.shape[-1] > 2:
            level = level.maximum(box.upper.topk(3).values[..., 2:])
        chords = (box.upper - level).clamp_min(0) / (box.upper - box.lower).clamp_min(TINY)
        offset = level[..., 0] - (chords * box.lower).sum(-1)
        mean = weights / weights.sum(-1, keepdim=True)
        return Lines(mean, torch.zeros_like(offset), chords, offset)

    def usual_choice(self, box: Box) -> Tensor:
        return (box.centre == box.centre.amax(-1, keepdim=True)).to(box.upper.dtype)

    def parallel(self, box: Box) -> Lines:
        level, first = box.lower.max(-1, keepdim=True)
        slope = torch.zeros_like(box.lower).scatter_(-1, first, 1.0)
        gap = (box.upper - level).scatter_(-1, first, 0.0).amax(-1)
        return Lines(slope, torch.zeros_like(gap), slope, gap)

    def contenders(self, box: Box) -> Tensor:
        """The elements of which one is always the maximum."""
        level, first = box.lower.max(-1, keepdim=True)
        return (box.upper > level) | (torch.arange(box.upper.shape[-1]).to(first) == first)

    def unstable(self, box: Box) -> Tensor:
        contenders = self.contenders(box)
        return contenders & (contenders.sum(-1, keepdim=True) > 1)


class Product(Nonlinear):
    """Of each row of two, between the planes of McCormick (1976)."""

    def __init__(self, x: Node) -> None:
        super().__init__(x, rows=True)

    def value(self, *values: Tensor) -> Tensor:
        return values[0][..., 0] * values[0][..., 1]

    def interval(self, *boxes: Box) -> Box:
        corners = torch.stack([a[..., 0] * b[..., 1] for a in boxes[0] for b in boxes[0]])
        return Box(corners.amin(0), corners.amax(0))

    def rounding(self, result: Box, *boxes: Box) -> Tensor:
        return self.arithmetic.slack(result.size) + self.arithmetic.products * result.size

    def lines(self, box: Box, choice: Tensor) -> Lines:
        (low_a, low_b), (high_a, high_b) = box.lower.unbind(-1), box.upper.unbind(-1)

        def between(share: Tensor, *corners: tuple[Tensor, Tensor]) -> tuple[Tensor, Tensor]:
            first, second = (torch.stack([b, a, -a * b], -1) for a, b in corners)
            plane = first + share.unsqueeze(-1) * (second - first)
            return plane[..., :2], plane[..., 2]

        return Lines(
            *between(choice[0], (low_a, low_b), (high_a, high_b)),
            *between(choice[1], (low_a, high_b), (high_a, low_b)),
        )

    def usual_choice(self, box: Box) -> Tensor:
        return box.lower.new_full((2, *self.shape), 0.5)


class Smooth(Nonlinear):
    """Any other function of one element. Each line takes a slope, and then moves up to it."""

    def __init__(self, x: Node, function: Function) -> None:
        super().__init__(x)
        self.function = function

    def value(self, *values: Tensor) -> Tensor:
        return self.function.value(values[0])

    def interval(self, *boxes: Box) -> Box:
        return self.function.range(boxes[0])

    def rounding(self, result: Box, *boxes: Box) -> Tensor:
        if self.arithmetic.approximates and self.function.approximated:
            return self.arithmetic.slack(result.size + 1 + boxes[0].size, APPROXIMATION)
        cancelled = 1 + boxes[0].size if self.function.cancels else 0
        return self.arithmetic.slack(result.size + cancelled)

    def lines(self, box: Box, choice: Tensor) -> Lines:
        width, values = (box.upper - box.lower).clamp_min(TINY), self.interval(box)
        chord = (self.value(box.upper) - self.value(box.lower)) / width
        lower, upper = chord + (2 * choice - 1) * (values.upper - values.lower) / width
        below, above = self.function.range(box, lower), self.function.range(box, upper)
        return Lines(lower, below.lower, upper, above.upper)

    def usual_choice(self, box: Box) -> Tensor:
        return box.lower.new_full((2, *box.lower.shape), 0.5)
