"""The rules for layers: convolutions, matrix products, pooling and normalisation."""

import math
import re
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor

from . import algebra
from .calls import Call, NoRule
from .nodes import Mixing, Node, Reshape, Scale, Weighted
from .relaxations import Maximum
from .rounding import FLOAT32


def weighted(call: Call) -> Node:
    """A convolution, transposed or not, or a linear layer."""
    x, weight, pieces = call.x, call["weight"], 1
    if call.name == "linear":
        terms, columns = weight.shape[-1], 0
    elif "transpose" in call.name or call.get("transposed"):
        terms = weight.numel() // weight.shape[1]
        columns = x.shape.numel() * weight[0].numel() // weight.shape[0]
        pieces += weight.shape[2:].numel()  # It adds each place of its kernel to the result.
    else:
        terms = weight[0].numel()
        columns = terms * call.shape.numel() // weight.shape[0]

    def function(value: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        return call.run(value, weight=weight, bias=bias)

    return Weighted(function, x, weight, call["bias"], call.shape, terms, columns, pieces)


def matrix_product(call: Call) -> Node:
    return product(*call.operands[:2])


def addmm(call: Call) -> Node:
    bias, first, second = call.operands[:3]
    if isinstance(bias, Node):
        raise NoRule("with a bias that depends on the input")
    return algebra.add(algebra.multiply(product(first, second), call["alpha"]), bias * call["beta"])


def einsum(call: Call) -> Node:
    operands = call["tensors"]
    if len(operands) != 2:
        raise NoRule("unless it has two operands")
    if call.dtype.itemsize < 4:
        raise NoRule("in half precision, where it may round and overflow along the way")
    if len(call.nodes) == 2:
        return _contracted(call["equation"], *operands)
    (x,), leads = call.nodes, isinstance(operands[0], Node)
    weight = operands[leads]

    def function(value: Tensor, weight: Tensor, _: Tensor | None) -> Tensor:
        return call.run(tensors=[value, weight] if leads else [weight, value])

    terms = min(x.shape.numel(), weight.numel())
    # An einsum may add up weights before it multiplies, which `reach` doesn't allow for. No
    # ellipsoid is carried through this copy.
    copy = Mixing(torch.clone, [x], x.shape)
    return Weighted(function, copy, weight, None, call.shape, terms)


def _contracted(equation: str, first: Node, second: Node) -> Node:
    """An einsum of two nodes: all their products, and then the sums."""
    if not (
        parts := re.fullmatch(r"([a-zA-Z]+),([a-zA-Z]+)->([a-zA-Z]*)", equation.replace(" ", ""))
    ):
        raise NoRule("of two activations, unless it names every axis and its output's")
    letters = "".join(dict.fromkeys(parts[3] + parts[1] + parts[2]))

    def aligned(x: Node, own: str) -> Node:
        kept = "".join(letter for letter in letters if letter in own)
        x = algebra.moved(x, partial(torch.einsum, f"{own}->{kept}"))
        return Reshape(x, [x.shape[kept.index(c)] if c in kept else 1 for c in letters])

    terms = algebra.multiply(aligned(first, parts[1]), aligned(second, parts[2]))
    summed = range(len(parts[3]), len(letters))
    total = algebra.reduced(torch.sum, terms, list(summed)) if summed else terms
    return Reshape(total, terms.shape[: len(parts[3])])


def product(first: Any, second: Any) -> Any:
    """first @ second."""
    if not (isinstance(first, Node) or isinstance(second, Node)):
        return first @ second
    shape = torch.matmul(*(torch.empty(x.shape, device="meta") for x in (first, second))).shape
    if not isinstance(second, Node):
        return Weighted(lambda x, w, _: x @ w, first, second, None, shape, first.shape[-1])
    if not isinstance(first, Node):
        return Weighted(lambda x, w, _: w @ x, second, first, None, shape, first.shape[-1])
    left = Reshape(first, (*first.shape, 1))
    *before, inner, columns = second.shape if len(second.shape) > 1 else (*second.shape, 1)
    terms = algebra.multiply(left, Reshape(second, (*before, 1, inner, columns)))
    return Reshape(algebra.reduced(torch.sum, terms, [len(terms.shape) - 2]), shape)


def max_pool(call: Call) -> Any:
    """The maximum of each window. Its indices have no rule."""
    x, axes = call.x, next(int(letter) for letter in call.name if letter.isdigit())
    sizes, counts = x.shape[-axes:], call.shape[-axes:]
    index, inside = torch.zeros(1, 1, dtype=torch.long), torch.ones(1, 1, dtype=torch.bool)
    for axis, (size, count) in enumerate(zip(sizes, counts, strict=True)):
        places, valid = _windows(call, axis, size, count)
        index = (index[:, None, :, None] * size + places[:, None]).flatten(2).flatten(0, 1)
        inside = (inside[:, None, :, None] & valid[:, None]).flatten(2).flatten(0, 1)
    shape = (*call.shape, index.shape[1])

    def windows(value: Tensor) -> Tensor:
        flat = value.flatten(-axes).index_select(-1, (index * inside).flatten().to(value.device))
        return flat.where(inside.flatten().to(value.device), FLOAT32.min).reshape(shape)

    pooled = Maximum(Mixing(windows, [x], shape))
    return pooled if len(call.shapes) == 1 else [pooled]


def _windows(call: Call, axis: int, size: int, count: int) -> tuple[Tensor, Tensor]:
    """Along one axis, the places in each window, and which of them lie in the input."""
    numbers = torch.arange(count)[:, None]
    if "adaptive" in call.name:
        starts, ends = numbers * size // count, -(-(numbers + 1) * size // count)
        places = starts + torch.arange(int((ends - starts).max()))
        return places, places < ends

    def along(setting: int | Sequence[int]) -> int:
        return setting if isinstance(setting, int) else setting[axis % len(setting)]

    kernel, stride = along(call["kernel_size"]), along(call["stride"] or call["kernel_size"])
    starts = numbers * stride - along(call["padding"])
    places = starts + torch.arange(kernel) * along(call["dilation"])
    return places, (places >= 0) & (places < size)


def batch_norm(call: Call) -> Any:
    x, mean, variance = call.x, call.get("running_mean"), call.get("running_var")
    if mean is None or call.get("training") or call.get("use_input_stats"):
        raise NoRule("that uses the statistics of its batch")
    weight, bias = _per_channel(call, x)
    factor = weight * (_channels(variance, x) + call["eps"]).rsqrt()
    moved = _channels(mean, x) * factor
    normalised = Scale(x, factor, bias - moved, abs(bias) + moved.abs())
    return normalised if len(call.shapes) == 1 else [normalised]


def group_norm(call: Call) -> Node:
    """Also instance normalisation, which has a group for each channel."""
    x = call.x
    if call.get("use_input_stats") is False:
        return batch_norm(call)
    groups = call.get("num_groups") or x.shape[1]
    grouped = Reshape(x, (x.shape[0], groups, x.shape[1:].numel() // groups))
    # The kernel for the channels-last layout finds the variance as E[x²] − E[x]².
    cancels = call.name == "group_norm" and len(x.shape) > 3
    normalised = Reshape(algebra.standardised(grouped, [2], call["eps"], cancels), x.shape)
    return algebra.scaled(normalised, *_per_channel(call, x))


def layer_norm(call: Call) -> Node:
    x, weight, bias = call.x, call["weight"], call["bias"]
    dims = range(len(x.shape) - len(call["normalized_shape"]), len(x.shape))
    normalised = algebra.standardised(x, list(dims), call["eps"])
    return algebra.scaled(
        normalised, 1.0 if weight is None else weight, 0.0 if bias is None else bias
    )


def rms_norm(call: Call) -> Node:
    x, eps = call.x, torch.finfo(call.dtype).eps if call["eps"] is None else call["eps"]
    if call["eps"] is None and call.dtype.itemsize < 4:
        raise NoRule("in half precision without an eps")
    dims = range(len(x.shape) - len(call["normalized_shape"]), len(x.shape))
    mean = algebra.reduced(torch.mean, algebra.named("square", x), list(dims))
    normalised = algebra.multiply(x, algebra.named("rsqrt", algebra.add(mean, eps)))
    return normalised if call["weight"] is None else algebra.scaled(normalised, call["weight"])


def vector_norm(call: Call) -> Node:
    if call["ord"] not in (1, 2, math.inf):
        raise NoRule("of another order than 1, 2 or ∞")
    return Reshape(
        algebra.norm(call.x, call["ord"], algebra.axes_of(call.x, call["dim"])), call.shape
    )


def cosine_similarity(call: Call) -> Node:
    shape = torch.broadcast_shapes(*(x.shape for x in call.operands[:2]))
    dims = [call["dim"] % len(shape)]

    def unit(x: Any) -> Any:
        if not isinstance(x, Node):
            return torch.nn.functional.normalize(x.expand(shape), 2, dims[0], call["eps"])
        x = algebra.expanded(x, shape)
        return algebra.divide(x, algebra.larger(algebra.norm(x, 2, dims), call["eps"]))

    terms = algebra.multiply(*map(unit, call.operands[:2]))
    return Reshape(algebra.reduced(torch.sum, terms, dims), call.shape)


def glu(call: Call) -> Node:
    x, gate = algebra.chunks(call.x, 2, call["dim"])
    return algebra.multiply(x, algebra.named("sigmoid", gate))


def variance(call: Call) -> Node:
    """Also the standard deviation."""
    x, correction = call.x, call.arguments.get("correction", call.get("unbiased"))
    dims = algebra.axes_of(x, call.get("dim"))
    count = math.prod(x.shape[dim] for dim in dims) - (1 if correction is None else correction)
    squares = algebra.reduced(torch.sum, algebra.named("square", algebra.centred(x, dims)), dims)
    result = Reshape(algebra.divide(squares, max(count, 0)), call.shape)
    return algebra.named("sqrt", result) if call.name == "std" else result


def prelu(call: Call) -> Node:
    slope = call["weight"]
    return algebra.leaky(
        call.x, slope.reshape(()) if slope.numel() == 1 else _channels(slope, call.x)
    )


def _per_channel(call: Call, x: Node) -> tuple[Any, Any]:
    weight, bias = call["weight"], call["bias"]
    return 1.0 if weight is None else _channels(weight, x), 0.0 if bias is None else _channels(
        bias, x
    )


def _channels(values: Tensor, x: Node) -> Tensor:
    return values.reshape(-1, *[1] * (len(x.shape) - 2))
