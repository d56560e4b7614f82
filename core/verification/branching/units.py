"""How the search relaxes a layer's units in each branch. Nothing here needs to be exact.

Given the coefficient `a` of a unit's value, its parameters choose the multiplier of its equation:
a slope times `a`, and a multiplier β for a split (Wang et al., 2021). Each unit has two parameters.
"""

from abc import ABC, abstractmethod

import torch
from torch import Tensor

from ..nodes import Box
from .condensed import UnitLayer

TINY = 1e-20
# The envelope of a smooth function is found on so many points.
GRID = 9


class RelaxedUnits(ABC):
    """The other methods use what `backward` was last given.

    Attributes:
        side: 1 where a split keeps z under a point, −1 where it keeps z above one, and else 0.
        free: 1 where no split has made a unit linear, and else 0.
        holder: Which of the two parameters is then β.
    """

    side: Tensor
    free: Tensor
    holder: int

    @abstractmethod
    def backward(self, a: Tensor, chosen: Tensor, out: Tensor) -> None: ...

    @abstractmethod
    def forward(self, z: Tensor, gradient: Tensor) -> Tensor:
        """The values on the chosen lines. It writes the parameters' gradient."""

    @abstractmethod
    def offset(self) -> Tensor:
        """What each unit adds to the bound."""

    @abstractmethod
    def gap(self) -> Tensor:
        """How far apart each unit's lines are, at about their widest."""


class RelaxedReLU(RelaxedUnits):
    """The first parameter is the lower slope while the unit is unstable, and then β."""

    holder = 0

    def __init__(self, box: Box) -> None:
        below, above = box.lower.clamp_max(0), box.upper.clamp_min(0)
        self.chord = above / (above - below).clamp_min_(TINY)
        self.lift = below.mul_(self.chord).neg_()
        self.free = self.lift.sign()
        self.on = above.sign_().sub_(self.free)
        self.side = torch.add(1 - self.free, self.on, alpha=-2)
        self.turn = self.chord * self.free

    def backward(self, a: Tensor, chosen: Tensor, out: Tensor) -> None:
        self.a, self.chosen, self.rising = a, chosen[0], a.clamp_min(0)
        self.lever = torch.addcmul(self.side, self.rising, self.free)
        torch.mul(a, self.chord, out=out)
        out.addcmul_(self.rising, self.turn, value=-1).addcmul_(self.chosen, self.lever)

    def forward(self, z: Tensor, gradient: Tensor) -> Tensor:
        torch.mul(z, self.lever, out=gradient[0])
        lower = torch.addcmul(self.on, self.chosen, self.free).mul_(z)
        return torch.addcmul(self.lift, self.chord, z).lerp_(lower, self.rising.sign())

    def offset(self) -> Tensor:
        return (self.a - self.rising).mul_(self.lift)

    def gap(self) -> Tensor:
        return self.lift


class RelaxedSmooth(RelaxedUnits):
    """The first parameter moves a tangent along the envelope, from left to right. The second is β.

    The tangent's offset is a parabola through its exact values at both ends and in the middle.
    """

    holder = 1

    def __init__(self, layer: UnitLayer, box: Box, root: Box) -> None:
        centre, radius = box.centre, box.radius.clamp_min(TINY)
        steps = torch.linspace(-1, 1, GRID, device=centre.device).to(centre)[:, None, None]
        values = layer.value(torch.addcmul(centre, steps, radius))
        first = (values[1:] - values[0]) / (steps[1:] + 1)
        last = (values[-1] - values[:-1]) / (1 - steps[:-1])
        lines = []
        for extreme, other in ((torch.amin, torch.amax), (torch.amax, torch.amin)):
            left, right = extreme(first, 0), other(last, 0)
            middle = extreme(values - steps * (left + right) / 2, 0)
            start, end = values[0] + left, values[-1] - right
            bend = 2 * (start + end) - 4 * middle
            lines.append(torch.stack([left, right - left, start, end - start - bend, bend]))
        self.lower, self.upper = lines
        self.centre, self.radius, self.free = centre, radius, torch.ones_like(centre)
        moved = box.lower - root.lower, root.upper - box.upper
        self.side = (moved[1] >= moved[0]) * 2.0 - 1
        self.side *= (moved[0] + moved[1]).sign()

    def backward(self, a: Tensor, chosen: Tensor, out: Tensor) -> None:
        self.a, self.chosen = a, chosen
        self.line = torch.lerp(self.upper, self.lower, a.clamp_min(0).sign_())
        left, turn, start, rise, bend = self.line
        self.slope = torch.addcmul(left, turn, chosen[0])
        self.height = torch.addcmul(start, torch.addcmul(rise, bend, chosen[0]), chosen[0])
        torch.mul(a, self.slope, out=out).div_(self.radius).addcmul_(chosen[1], self.side)

    def forward(self, z: Tensor, gradient: Tensor) -> Tensor:
        (_, turn, _, rise, bend), place = self.line, (z - self.centre).div_(self.radius)
        torch.addcmul(rise, bend, self.chosen[0], value=2, out=gradient[0])
        gradient[0].addcmul_(turn, place).mul_(self.a)
        torch.mul(place - self.side, self.side * self.radius, out=gradient[1])
        return torch.addcmul(self.height, self.slope, place)

    def offset(self) -> Tensor:
        own = self.a * (self.height - self.slope * self.centre / self.radius)
        return own - self.chosen[1] * self.side * (self.centre + self.side * self.radius)

    def gap(self) -> Tensor:
        gap = self.upper[2:] - self.lower[2:]
        return (gap[0] + gap[1] / 2 + gap[2] / 4).abs()


def relaxed(layer: UnitLayer, box: Box, root: Box) -> RelaxedUnits:
    return RelaxedReLU(box) if layer.function is None else RelaxedSmooth(layer, box, root)
