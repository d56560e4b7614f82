"""Functions of one element, each with the points at which it has a given slope."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor
from torch.nn import functional

from .nodes import Box

Map = Callable[[Tensor], Tensor]

# Beyond this, the activations that need a search are straight to within float64's rounding.
STRAIGHT_FROM = 45.0
BISECTIONS = 30
EXP_OVERFLOWS_FROM = 88.0


@dataclass(frozen=True)
class Function:
    """f(z) − slope·z is extreme at an end of its interval, at a corner, or where f′(z) = slope.

    Attributes:
        tangents: Every z with that slope. Further points, infinite ones and NaN do no harm.
        corners: Where it has no derivative, and where the derivative is 0.
        pole: Whether it has no value at 0.
        cancels: Whether its float32 error can be large beside its value.
        period: After which its corners and tangents repeat, if they do.
        approximated: Whether fused kernels and onnxruntime take a polynomial for it.
    """

    value: Map
    tangents: Callable[[Tensor], Sequence[Tensor]]
    corners: Sequence[float] = ()
    pole: bool = False
    cancels: bool = False
    period: float = 0.0
    approximated: bool = True

    def range(self, box: Box, slope: Tensor | None = None) -> Box:
        """That of f(z) − slope·z over the box. It is NaN where f may have no value."""
        z = self._critical(box, slope)
        values = self._defined(self.value(z) if slope is None else self.value(z) - slope * z, box)
        return Box(values.amin(0), values.amax(0))

    def least(self, a: Tensor, slope: Tensor, box: Box) -> Tensor:
        """The minimum of a·f(z) − slope·z over the box."""
        z = self._critical(box, slope / a)
        return self._defined(a * self.value(z) - slope * z, box).amin(0)

    def _critical(self, box: Box, slope: Tensor | None) -> Tensor:
        points = [torch.full_like(box.lower, corner) for corner in self.corners]
        points += [] if slope is None else self.tangents(slope.detach())
        if period := self.period:  # Of a point's repeats, the first or the last is the extreme.
            first = [z + ((box.lower - z) / period).ceil() * period for z in points]
            points = first + [z + ((box.upper - z) / period).floor() * period for z in points]
        inside = (point.nan_to_num().maximum(box.lower).minimum(box.upper) for point in points)
        return torch.stack(torch.broadcast_tensors(*box, *inside))

    def _defined(self, values: Tensor, box: Box) -> Tensor:
        return values.where((box.lower > 0) | (box.upper < 0), torch.nan) if self.pole else values


def _mirrored(z: Tensor) -> list[Tensor]:
    return [z, -z]


def _searched(value: Map, backward: Callable[..., Tensor], *bends: float) -> Function:
    """A function with one minimum, whose derivative is monotone between its `bends`."""

    def derivative(z: Tensor) -> Tensor:
        return backward(torch.ones_like(z), z)

    def tangents(slope: Tensor) -> list[Tensor]:
        found = []
        for piece, (start, end) in enumerate(pairwise([-STRAIGHT_FROM, *bends, STRAIGHT_FROM])):
            z, step = torch.full_like(slope, (start + end) / 2), (end - start) / 2
            rising = 1 if piece % 2 else -1
            for _ in range(BISECTIONS):
                step /= 2
                z = z + rising * step * (slope - derivative(z)).sign()
            found.append(z)
        return found

    lowest = float(tangents(torch.zeros((), dtype=torch.float64))[1])
    return Function(value, tangents, [lowest], cancels=True)


def power(exponent: float) -> Function:
    def tangents(slope: Tensor) -> list[Tensor]:
        return _mirrored((slope / exponent).abs() ** (1 / (exponent - 1))) if exponent != 1 else []

    return Function(lambda z: z**exponent, tangents, [0.0], pole=exponent < 0, approximated=False)


def elu(alpha: float, scale: float, rate: float) -> Function:
    return Function(
        lambda z: torch.ops.aten.elu(z, alpha, scale, rate),
        lambda slope: [(slope / (alpha * scale * rate)).log() / rate],
        [0.0],
        cancels=True,
    )


def softplus(beta: float, threshold: float) -> Function:
    """At the threshold it jumps to the identity."""
    jump = [threshold / beta + side * 1e-12 * (1 + abs(threshold / beta)) for side in (-1, 1)]

    def value(z: Tensor) -> Tensor:
        overflows = (beta * z > EXP_OVERFLOWS_FROM) & (beta * z <= threshold)
        return functional.softplus(z, beta, threshold).masked_fill(overflows, torch.nan)

    return Function(value, lambda slope: [slope.logit() / beta], jump, cancels=True)


def _gelu(kind: str, inflection: float) -> Function:
    backward = partial(torch.ops.aten.gelu_backward, approximate=kind)
    return _searched(partial(functional.gelu, approximate=kind), backward, -inflection, inflection)


def _mish_backward(form: Tensor, z: Tensor) -> Tensor:
    gate = functional.softplus(z).tanh()
    return form * (gate + z * z.sigmoid() * (1 - gate.square()))


def _wave(value: Map, peak: float) -> Function:
    """cos(z − peak)."""

    def tangents(slope: Tensor) -> list[Tensor]:
        return [peak - slope.asin(), peak + math.pi + slope.asin()]

    return Function(value, tangents, [peak, peak + math.pi], cancels=True, period=2 * math.pi)


# The square root of a sum of squares, which its slack may take just under 0.
ROOT = replace(power(0.5), value=lambda z: z.clamp_min(0).sqrt())


def _step(z: Tensor) -> Tensor:
    """1 above 0, and else 0. For a descent, it has the gradient of tanh."""
    return (z > 0).to(z.dtype) + (z.tanh() - z.tanh().detach())


# It jumps between its two corners.
STEP = Function(_step, lambda _: [], [0.0, 1e-300], approximated=False)

with torch.device("cpu"):
    GELU = {"none": _gelu("none", math.sqrt(2)), "tanh": _gelu("tanh", 1.4185)}
    NAMED = {
        "sigmoid": Function(torch.sigmoid, lambda s: _mirrored(2 * (0.5 * s.rsqrt()).acosh())),
        "tanh": Function(torch.tanh, lambda s: _mirrored(s.rsqrt().acosh())),
        "erf": Function(
            torch.erf,
            lambda s: _mirrored((-(s * math.sqrt(math.pi) / 2).log()).sqrt()),
            cancels=True,
        ),
        "exp": Function(torch.exp, lambda s: [s.log()]),
        "expm1": Function(torch.expm1, lambda s: [s.log()], cancels=True),
        "sin": _wave(torch.sin, math.pi / 2),
        "cos": _wave(torch.cos, 0.0),
        "atan": Function(torch.atan, lambda s: _mirrored((1 / s - 1).sqrt())),
        "log": Function(torch.log, lambda s: [1 / s]),
        "log1p": Function(torch.log1p, lambda s: [1 / s - 1]),
        "log_sigmoid": Function(functional.logsigmoid, lambda s: [-s.logit()], cancels=True),
        "square": power(2),
        "sqrt": power(0.5),
        "rsqrt": power(-0.5),
        "reciprocal": power(-1),
        "selu": elu(1.6732632423543772, 1.0507009873554805, 1.0),
        "hardswish": Function(
            functional.hardswish, lambda s: [3 * s - 1.5], [-3.0, -1.5, 3.0], cancels=True
        ),
        "silu": _searched(functional.silu, torch.ops.aten.silu_backward, -2.39936, 2.39936),
        "mish": _searched(functional.mish, _mish_backward, -2.25638, 1.49057),
    }
