"""Arithmetic on nodes and constants, from which the operators' rules are made."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from .functions import NAMED, ROOT, STEP
from .nodes import Alike, Mixing, Node, Reshape, Scale, Variance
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
        if (gated := _gated(a, b) or _gated(b, a)) is not None:
            return gated
        return named("square", a) if a is b else Product(paired(a, b))
    a, b = (b, a) if isinstance(b, Node) else (a, b)
    if isinstance(b, int | float) and b == 1:
        return a
    return scaled(a, b) if isinstance(a, Node) else a * b


def _gated(flag: Node, x: Node) -> Node | None:
    """[z > 0]·x, if x and z are multiples of one node plus numbers. That is a ReLU and a step."""
    inner, (flips, start) = _scaling(flag)
    if not isinstance(inner, Smooth) or inner.function is not STEP:
        return None
    (source, (factor, shift)), (other, (slope, offset)) = _scaling(inner.inputs[0]), _scaling(x)
    if _unwrapped(x) is source:
        other, slope, offset = source, 1.0, 0.0
    if source is not other or not factor:
        return None
    if (flips, start) not in ((1, 0), (-1, 1)):
        return None
    # Where z ≤ 0, it is −relu(−z).
    product = scaled(ReLU(scaled(inner.inputs[0], flips)), flips * slope / factor)
    if jump := offset - slope * shift / factor:
        product = add(product, scaled(flag, jump))
    x = _unwrapped(x)
    return Alike(product, x) if isinstance(x, Scale) and x is not source else product


def _scaling(x: Node) -> tuple[Node, tuple[float, float]]:
    """The node of which x is a number's multiple plus a number, and those two."""
    x = _unwrapped(x)
    if type(x) is Scale and all(isinstance(n, int | float) for n in (x.factor, x.shift)):
        return _unwrapped(x.inputs[0]), (x.factor, x.shift)
    return x, (1.0, 0.0)


def _unwrapped(x: Node) -> Node:
    return _unwrapped(x.inputs[0]) if isinstance(x, Reshape) and x.shape == x.inputs[0].shape else x


def exceeds(a: Operand, b: Operand) -> Node:
    """1 where a > b, and else 0."""
    if isinstance(a, Node) == isinstance(b, Node):
        return Smooth(subtract(a, b), STEP)
    return Smooth(scaled(a, 1.0, -b) if isinstance(a, Node) else scaled(b, -1.0, a), STEP)


def chosen(flag: Node, a: Operand, b: Operand) -> Node:
    """a where the flag is 1, and b where it is 0."""
    return add(multiply(flag, a), multiply(negated(flag), b))


def negated(flag: Node) -> Node:
    inner, (factor, shift) = _scaling(flag)
    return Scale(inner, -factor, 1 - shift)


def joined(parts: Sequence[Operand], dim: int) -> Node:
    """Nodes and tensors, end to end."""

    def concatenated(*values: Tensor) -> Tensor:
        given = iter(values)
        return torch.cat([next(given) if isinstance(p, Node) else p for p in parts], dim)

    shape = list(parts[0].shape)
    shape[dim] = sum(part.shape[dim] for part in parts)
    return Mixing(concatenated, [part for part in parts if isinstance(part, Node)], shape)


def moved(x: Operand, move: Callable[[Tensor], Tensor]) -> Operand:
    """For a function that picks or rearranges elements, and copies none."""
    if not isinstance(x, Node):
        return move(x)
    return Mixing(move, [x], move(torch.empty(x.shape, device="meta")).shape, one_to_one=True)


def chunks(x: Node, count: int, dim: int = -1) -> list[Node]:
    size = x.shape[dim] // count
    starts = range(0, x.shape[dim], size)
    return [moved(x, partial(torch.narrow, dim=dim, start=at, length=size)) for at in starts]


def norm(x: Node, order: float, dims: Sequence[int]) -> Node:
    """Of the order 1, 2 or ∞. It keeps its axes."""
    if order == 2:
        return Smooth(reduced(torch.sum, named("square", x), dims), ROOT)
    total = reduced(torch.sum, magnitude(x), dims)
    return total if order == 1 else Reshape(largest(magnitude(x), dims), total.shape)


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


def _broadcast(*operands: Operand) -> torch.Size:
    return torch.broadcast_shapes(*(getattr(operand, "shape", ()) for operand in operands))
