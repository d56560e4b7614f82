"""One sample's network, reduced to its free inputs and its unstable units.

The variables are the inputs, and then each unit's value f(z), all scaled to [−1, 1]. Each z is an
affine function of the variables before it, to within an error that holds the rounding slack.
Tensors have a row for each variable or unit, and a column for each branch.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import accumulate, pairwise
from typing import NamedTuple

import torch
from torch import Tensor

from ..domain import least_in_ball
from ..functions import Function
from ..nodes import Box
from .hulls import Hulls
from .products import Matrix

# What a step costs for each variable besides its products, in multiply-adds.
ELEMENTWISE = 100


class AffineRows(NamedTuple):
    """weight·variables + bias ± error."""

    weight: Tensor
    bias: Tensor
    error: Tensor

    def at(self, rows: Tensor) -> "AffineRows":
        return AffineRows(*(part[rows] for part in self))

    def both_ends(self) -> "Goal":
        """A branch for each row, and then one for each row's negative."""
        weight, bias = self.weight.T, self.bias
        constant = torch.cat([bias - self.error, -bias - self.error])
        return Goal(torch.cat([weight, -weight], 1)[:, None].contiguous(), constant[None])


class Goal(NamedTuple):
    """What each branch bounds: any mixture of some rows, each at least weight·variables + constant.

    Attributes:
        weight: Shaped (variables, rows, branches), and `constant` (rows, branches).
    """

    weight: Tensor
    constant: Tensor

    def at(self, branches: Tensor | slice) -> "Goal":
        return Goal(self.weight[..., branches], self.constant[:, branches])


class Dual(NamedTuple):
    """The multipliers of a Lagrangian, each with a column for each branch.

    Attributes:
        shares: Of the goal's rows.
        equations: Of each unit's z = weight·variables + bias.
        planes: Of each unit's plane from `Hulls`, under the variables' `tilt`.
    """

    shares: Tensor
    equations: Tensor
    planes: Tensor
    tilt: Tensor


class UnitLayer:
    """Units that don't depend on each other. Without a `function` they are ReLUs.

    Attributes:
        matrix, bias, error: Those of each z. All but the matrix are columns.
        values: The range of each f(z). Its variable is (f(z) − centre) / radius.
        hulls: Where the variables' box is tight enough for those to help.
    """

    def __init__(
        self,
        matrix: Matrix,
        bias: Tensor,
        error: Tensor,
        values: Box,
        function: Function | None,
        hulls: bool,
    ) -> None:
        self.matrix, self.bias, self.error = matrix, bias, error
        self.values, self.function = values, function
        self.hulls = Hulls(matrix, bias + error) if hulls else None
        self.scale = 1 / values.radius
        self.shift = -values.centre * self.scale

    def __len__(self) -> int:
        return len(self.bias)

    @cached_property
    def quick(self) -> "UnitLayer":
        """The same in float32."""
        bias, error, *ends = (part.float() for part in (self.bias, self.error, *self.values))
        matrix = self.matrix.map(Tensor.float)
        return UnitLayer(matrix, bias, error, Box(*ends), self.function, self.hulls is not None)

    def constant(self, form: Tensor, equations: Tensor) -> Tensor:
        """What its shifts, biases and errors add to a bound."""
        return (self.shift.T @ form + self.bias.T @ equations - self.error.T @ equations.abs())[0]

    def value(self, z: Tensor) -> Tensor:
        return z.relu() if self.function is None else self.function.value(z)

    def least(self, a: Tensor, slope: Tensor, box: Box) -> Tensor:
        """The minimum of a·f(z) − slope·z over the box."""
        if self.function is not None:
            return self.function.least(a, slope, box)
        points = *box, box.lower.clamp_min(0).minimum(box.upper)
        first, second, third = (a * z.relu() - slope * z for z in points)
        return first.minimum(second).minimum(third)


class FreeInputs(NamedTuple):
    """The `free` elements of the flat input are centre + radius·x, and the others the centre.

    Attributes:
        ball: Under L2, a column each of the centre and the radii of an ellipsoid in x.
    """

    centre: Tensor
    radius: Tensor
    free: Tensor
    ball: tuple[Tensor, ...]

    def minimum(self, forms: Tensor) -> Tensor:
        if self.ball:
            return self._in_ball(forms)[0]
        return -forms.abs().sum(0)

    def minimiser(self, forms: Tensor, out: Tensor) -> Tensor:
        if self.ball:
            return out.copy_(self._in_ball(forms)[1])
        return torch.sign(forms, out=out).neg_()

    def points(self, x: Tensor) -> Tensor:
        """A flat input in each row, for each column."""
        return self.centre.repeat(x.shape[1], 1).index_add_(1, self.free, x.T * self.radius)

    def _in_ball(self, forms: Tensor) -> tuple[Tensor, Tensor]:
        centre, radii = (part.to(forms) for part in self.ball)
        ends = Box((-1 - centre) / radii, (1 - centre) / radii)
        lowest, shares = least_in_ball(forms * radii, ends)
        return lowest + (forms * centre).sum(0), centre + shares * radii


@dataclass(frozen=True, eq=False)
class Condensed:
    """
    Attributes:
        box: That of each unit's z, as a column in float32.
        tilted: Whether bounds use the layers' hulls, which about triples their cost.
    """

    inputs: FreeInputs
    layers: tuple[UnitLayer, ...]
    box: Box
    tilted: bool = False

    @property
    def width(self) -> int:
        """The number of free inputs."""
        return len(self.inputs.free)

    @cached_property
    def spans(self) -> list[slice]:
        """Each layer's place among the units."""
        return [slice(*ends) for ends in pairwise(accumulate(map(len, self.layers), initial=0))]

    @property
    def size(self) -> int:
        """The number of variables."""
        return self.width + len(self.box.lower)

    @property
    def work(self) -> float:
        """What a step of the ascent costs for one branch, in multiply-adds."""
        products = sum((6 if self.hulls(layer) else 2) * layer.matrix.work for layer in self.layers)
        return products + ELEMENTWISE * (self.size + 3 * len(self.box.lower)) * (1 + self.tilted)

    def hulls(self, layer: UnitLayer) -> Hulls | None:
        return layer.hulls if self.tilted else None

    def extended(self, layer: UnitLayer, box: Box) -> "Condensed":
        ends = (torch.cat(pair) for pair in zip(self.box, box, strict=True))
        tilted = self.tilted or layer.hulls is not None
        return Condensed(self.inputs, (*self.layers, layer), Box(*ends), tilted)

    def certified(self, goal: Goal, box: Box, dual: Dual) -> Tensor:
        """A lower bound of the greatest of the goal's rows, wherever each z lies in its box.

        This is the Lagrangian in float64. It holds for any multipliers, so nothing that a proof
        rests on comes from the search that found them.
        """
        shares, equations, planes, tilt = (part.double() for part in dual)
        shares, planes, tilt = shares.clamp_min(0), planes.clamp_min(0), tilt.clamp(-1, 1)
        shares = shares / shares.sum(0)
        forms, total = (goal.weight * shares).sum(1), (goal.constant * shares).sum(0)
        for layer, span in zip(self.layers[::-1], self.spans[::-1], strict=True):
            form, own = forms[self.width :][span], equations[span]
            total += layer.constant(form, own)
            a, pulled = form * layer.scale, own
            if hulls := self.hulls(layer):
                (c, d, _), weights = hulls.planes(tilt), planes[span]
                a, pulled, spread = a + weights, own - weights * c, torch.zeros_like(forms)
                hulls.sizes.pull(weights * d, spread)
                forms.addcmul_(spread, tilt, value=-1)
                total -= hulls.offset[:, 0] @ weights
            total += layer.least(a, own, Box(*(end[span].double() for end in box))).sum(0)
            layer.matrix.pull(pulled, forms)
        total += self.inputs.minimum(forms[: self.width])
        return total.nan_to_num(-torch.inf, -torch.inf, -torch.inf)


def outwards(box: Box) -> Box:
    """In float32, and no narrower."""

    def rounded(end: Tensor, towards: float) -> Tensor:
        near = end.float()
        inside = (near - end) * towards < 0
        return near.nextafter(torch.full_like(near, towards * torch.inf)).where(inside, near)

    return Box(rounded(box.lower, -1.0), rounded(box.upper, 1.0))
