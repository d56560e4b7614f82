"""Operators that combine the elements along some axes: sums, products of matrices and norms."""

from collections.abc import Callable
from functools import reduce
from types import MappingProxyType

import torch
from torch import Tensor
from torch.nn import functional as F

from .base import Ints, Operators, chosen

Reduction = Callable[[Tensor, list[int]], Tensor]


def _reducing(function: Reduction) -> Callable[..., Tensor]:
    """`function` keeps the axes that it reduces."""

    def run(
        x: Tensor, axes: Ints = (), *, keepdims: int = 1, noop_with_empty_axes: int = 0
    ) -> Tensor:
        if not axes and noop_with_empty_axes:
            return function(x[None], [0])[0]
        axes = list(axes or range(x.ndim))
        found = function(x, axes).to(x.dtype)
        return found if keepdims else found.squeeze(axes)

    return run


def _mean(x: Tensor, axes: list[int]) -> Tensor:
    return (x if x.is_floating_point() else x.double()).mean(axes, True)


def _product(x: Tensor, axes: list[int]) -> Tensor:
    return reduce(lambda part, axis: part.prod(axis, True), axes, x)


def _position(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def run(x: Tensor, *, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        if select_last_index:
            return x.shape[axis] - 1 - function(x.flip(axis), axis, bool(keepdims))
        return function(x, axis, bool(keepdims))

    return run


def _normalising(function: Callable[[Tensor, int], Tensor]) -> Callable[..., Tensor]:
    """Before opset 13, a softmax spans all the axes from `axis` on."""

    def run(x: Tensor, *, axis: int | None = None, opset: int) -> Tensor:
        if opset >= 13:
            return function(x, -1 if axis is None else axis)
        first = (1 if axis is None else axis) % x.ndim
        return function(x.flatten(first), first).reshape(x.shape)

    return run


softmax = _normalising(torch.softmax)


def top_k(
    x: Tensor, k: int, *, axis: int = -1, largest: int = 1, sorted: int = 1
) -> tuple[Tensor, ...]:
    ranked = x.sort(dim=axis, descending=bool(largest), stable=True)
    return tuple(part.narrow(axis, 0, k) for part in ranked)


def cumsum(x: Tensor, axis: int, *, exclusive: int = 0, reverse: int = 0) -> Tensor:
    sums = x.flip(axis).cumsum(axis).flip(axis) if reverse else x.cumsum(axis)
    return (sums - x if exclusive else sums).to(x.dtype)


def gemm(
    a: Tensor,
    b: Tensor,
    c: Tensor | None = None,
    *,
    alpha: float = 1.0,
    beta: float = 1.0,
    transa: int = 0,
    transb: int = 0,
) -> Tensor:
    a, b = a.t() if transa else a, b.t() if transb else b
    if c is not None and (alpha, beta, c.shape) == (1, 1, b.shape[1:]):
        return F.linear(a, b.t(), c)
    product = a @ b if alpha == 1 else alpha * (a @ b)
    return product if c is None else product + beta * c


def einsum(*operands: Tensor, equation: str) -> Tensor:
    return torch.einsum(equation, *operands)


def batch_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Tensor,
    variance: Tensor,
    *,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    spatial: int = 1,
    training_mode: int = 0,
) -> Tensor:
    chosen({0: None}, training_mode, "training_mode")
    if scale.ndim > 1:
        return (x - mean) * (variance + epsilon).rsqrt() * scale + bias
    return F.batch_norm(x, mean.detach(), variance.detach(), scale, bias, eps=epsilon)


def instance_norm(x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5) -> Tensor:
    return F.group_norm(x, x.shape[1], scale, bias, epsilon)


def group_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    *,
    num_groups: int,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    """Before opset 21, the scale and the bias are those of each group."""
    scale, bias = (part.repeat_interleave(x.shape[1] // len(part)) for part in (scale, bias))
    return F.group_norm(x, num_groups, scale, bias, epsilon)


def layer_norm(
    x: Tensor,
    scale: Tensor,
    bias: Tensor | None = None,
    *,
    axis: int = -1,
    epsilon: float = 1e-5,
    stash_type: int = 1,
) -> Tensor:
    shape = x.shape[axis:]
    if scale.shape == shape and (bias is None or bias.shape == shape):
        return F.layer_norm(x, shape, scale, bias, epsilon)
    scaled = F.layer_norm(x, shape, eps=epsilon) * scale
    return scaled if bias is None else scaled + bias


def rms_norm(
    x: Tensor, scale: Tensor, *, axis: int = -1, epsilon: float = 1e-5, stash_type: int = 1
) -> Tensor:
    return F.rms_norm(x, list(x.shape[axis:]), eps=epsilon) * scale


def lp_norm(x: Tensor, *, axis: int = -1, p: int = 2) -> Tensor:
    return F.normalize(x, p, axis, 1e-30)


def local_response_norm(
    x: Tensor, *, size: int, alpha: float = 1e-4, beta: float = 0.75, bias: float = 1.0
) -> Tensor:
    squares = F.pad(x.square().movedim(1, -1), ((size - 1) // 2, size // 2))
    return x / (bias + alpha * squares.unfold(-1, size, 1).mean(-1).movedim(-1, 1)) ** beta


OPERATORS: Operators = MappingProxyType(
    {
        "ReduceSum": _reducing(lambda x, axes: x.sum(axes, True)),
        "ReduceMean": _reducing(_mean),
        "ReduceMax": _reducing(lambda x, axes: x.amax(axes, True)),
        "ReduceMin": _reducing(lambda x, axes: x.amin(axes, True)),
        "ReduceProd": _reducing(_product),
        "ReduceL1": _reducing(lambda x, axes: x.abs().sum(axes, True)),
        "ReduceL2": _reducing(lambda x, axes: torch.linalg.vector_norm(x, 2, axes, True)),
        "ReduceSumSquare": _reducing(lambda x, axes: (x**2).sum(axes, True)),
        "ReduceLogSum": _reducing(lambda x, axes: x.sum(axes, True).log()),
        "ReduceLogSumExp": _reducing(lambda x, axes: x.logsumexp(axes, True)),
        "ArgMax": _position(torch.argmax),
        "ArgMin": _position(torch.argmin),
        "Softmax": softmax,
        "LogSoftmax": _normalising(torch.log_softmax),
        "TopK": top_k,
        "CumSum": cumsum,
        "MatMul": lambda a, b: a @ b,
        "Gemm": gemm,
        "Einsum": einsum,
        "BatchNormalization": batch_norm,
        "InstanceNormalization": instance_norm,
        "GroupNormalization": group_norm,
        "LayerNormalization": layer_norm,
        "RMSNormalization": rms_norm,
        "SimplifiedLayerNormalization": rms_norm,
        "LpNormalization": lp_norm,
        "LRN": local_response_norm,
    }
)
