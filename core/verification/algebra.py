"""Arithmetic on nodes and constants, from which the operators' rules are made."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .functions import NAMED
from .nodes import Mixing, Node, Reshape, Scale, Variance
from .relaxations import Maximum, Product, ReLU, Smooth
from .rounding import FLOAT32

# A node, a tensor or a number.
Operand = Any


def expanded(x: Node, shape: Sequence[int]) -> Node:
    if x.shape.numel() == math.prod(shape):
        return x if x.shape == tuple(shape) else Reshape(x, shape)
    return Mixing(lambda value: value.expand(shape), [x], shape)


def scaled(x: Node, factor: Operand = 1.0, shift: Operand = 0.0) -> Node:
    return Scale(expanded(x, _broadcast(x, factor, shift)), factor, shift)


def add(a: Operand, b: Operand) -> Operand:
    if isinstance(a, Node) and isinstance(b, Node):
        return Mixing(torch.add, [a, b], _broadcast(a, b), terms=2)
    a, b = (b, a) if isinstance(b, Node) else (a, b)
    return scaled(a, shift=b) if isinstance(a, Node) else a + b


def subtract(a: Operand, b: Operand) -> Operand:
    return add(a, multiply(b, -1.0))


def multiply(a: Operand, b: Operand) -> Operand:
    if isinstance(a, Node) and isinstance(b, Node):
        return named("square", a) if a is b else Product(paired(a, b))
    a, b = (b, a) if isinstance(b, Node) else (a, b)
    if isinstance(b, int | float) and b == 1:
        return a
    return scaled(a, b) if isinstance(a, Node) else a * b


def divide(a: Operand, b: Operand) -> Operand:
    if isinstance(b, Node):
        return multiply(a, named("reciprocal", b))
    return multiply(a, 1 / b if isinstance(b, Tensor) or b else math.inf)


def named(name: str, x: Node) -> Node:
    return Smooth(x, NAMED[name])


def leaky(x: Node, slope: Operand) -> Node:
    return add(multiply(x, slope), multiply(ReLU(x), 1 - slope))


def magnitude(x: Node) -> Node:
    return add(ReLU(x), ReLU(scaled(x, -1.0)))


def larger(a: Operand, b: Operand) -> Operand:
    if isinstance(a, Node) and isinstance(b, Node):
        return Maximum(paired(a, b))
    a, b = (b, a) if isinstance(b, Node) else (a, b)
    if not isinstance(a, Node):
        return torch.clamp(a, min=b)
    if isinstance(b, Tensor) or abs(b) > 1e3:
        # Far from the limit, subtracting it and adding it again would cost much slack.
        return Maximum(paired(a, b))
    return add(ReLU(add(a, -b)), b) if b else ReLU(a)


def smaller(a: Operand, b: Operand) -> Operand:
    return multiply(larger(multiply(a, -1.0), multiply(b, -1.0)), -1.0)


def clamped(x: Operand, lowest: Operand, highest: Operand) -> Operand:
    x = x if lowest is None else larger(x, lowest)
    return x if highest is None else smaller(x, highest)


def paired(a: Node, b: Operand) -> Node:
    """The two, along a new last axis."""

    def stacked(first: Tensor, second: Operand = b) -> Tensor:
        if not isinstance(second, Tensor):
            second = torch.full_like(first, finite(second))
        return torch.stack(torch.broadcast_tensors(first, second), -1)

    return Mixing(stacked, [a, b] if isinstance(b, Node) else [a], (*_broadcast(a, b), 2))


def finite(number: float) -> float:
    """Masks fill with −∞, which would turn to NaN under a coefficient of 0."""
    return math.copysign(FLOAT32.max, number) if math.isinf(number) else number


def axes_of(x: Node, dims: int | Sequence[int] | None) -> list[int]:
    """Those that a reduction runs over: all, if none is named."""
    listed = [dims] if isinstance(dims, int) else dims or range(len(x.shape))
    return sorted(dim % len(x.shape) for dim in listed) if x.shape else []


def reduced(reduce: Callable[..., Tensor], x: Node, dims: Sequence[int]) -> Node:
    """A sum or a mean, which keeps its axes."""
    shape = [1 if dim in dims else size for dim, size in enumerate(x.shape)]
    terms = x.shape.numel() / math.prod(shape)
    return Mixing(lambda value: reduce(value, dims, keepdim=True), [x], shape, terms)


def largest(x: Node, dims: Sequence[int]) -> Node:
    kept = [dim for dim in range(len(x.shape)) if dim not in dims]
    shape = [*(x.shape[dim] for dim in kept), math.prod(x.shape[dim] for dim in dims)]
    return Maximum(Mixing(lambda value: value.permute([*kept, *dims]).reshape(shape), [x], shape))


def centred(x: Node, dims: Sequence[int]) -> Node:
    return subtract(x, reduced(torch.mean, x, dims))


def standardised(x: Node, dims: Sequence[int], eps: float, cancels: bool = False) -> Node:
    deviations = centred(x, dims)
    variance = reduced(torch.mean, named("square", deviations), dims)
    variance = Variance(variance, x, dims, cancels)
    return multiply(deviations, named("rsqrt", add(variance, eps)))


def odds_against(x: Node, dim: int) -> Node:
    """Σⱼ exp(xⱼ − xᵢ), which is 1 / softmax(x)ᵢ."""
    dim %= len(x.shape)
    before, size, after = x.shape[:dim], x.shape[dim], x.shape[dim + 1 :]
    others, own = Reshape(x, (*before, 1, size, *after)), Reshape(x, (*before, size, 1, *after))
    gaps = subtract(others, own)

    def off_diagonal(value: Tensor) -> Tensor:
        same = torch.eye(size, dtype=torch.bool, device=value.device)
        return value.where(~same.view(size, size, *[1] * len(after)), 0)

    odds = named("exp", Mixing(off_diagonal, [gaps], gaps.shape))
    return Reshape(reduced(torch.sum, odds, [dim + 1]), x.shape)


def _broadcast(*operands: Operand) -> torch.Size:
    return torch.broadcast_shapes(*(getattr(operand, "shape", ()) for operand in operands))
