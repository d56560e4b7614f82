"""The operators that can be bounded, each with the rule that turns it into nodes."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from . import algebra, attention, functions, layers, recurrent
from .calls import Call, NoRule, Rule
from .nodes import Filled, Interpolated, Mixing, Node, Reshape
from .relaxations import ReLU, Smooth
from .rounding import as_stored


def _per_axis(*patterns: str) -> list[str]:
    return [pattern.format(axes) for pattern in patterns for axes in (1, 2, 3)]


# The export has turned the others, such as reshape and flatten, into these.
RESHAPES = [
    *("view", "_unsafe_view", "squeeze", "unsqueeze"),
    *("clone", "alias", "detach", "_to_copy", "type_as"),
]
# These never copy an element, unless they broadcast it.
ONE_TO_ONE = ["permute", "transpose", "t", "slice", "select", "flip", "roll", "constant_pad_nd"]
MOVES = [
    *("expand", "repeat", "tile", "repeat_interleave", "cat", "concat", "concatenate", "stack"),
    *("hstack", "vstack", "split", "split_with_sizes", "unbind", "unfold", "im2col", "diagonal"),
    *("index", "index_select", "gather", "slice_scatter", "select_scatter", "tril", "triu"),
    *("where", "masked_fill", "pad", "pixel_shuffle", "pixel_unshuffle", "channel_shuffle"),
    *_per_axis("reflection_pad{}d", "replication_pad{}d"),
]
SUMS = [
    *("sum", "mean", "cumsum"),
    *_per_axis("avg_pool{}d", "adaptive_avg_pool{}d"),
    *("_adaptive_avg_pool2d", "_adaptive_avg_pool3d"),
]
INTERPOLATIONS = ["upsample_linear1d", "upsample_bilinear2d", "upsample_trilinear3d"]
ARITHMETIC = ["add", "sub", "rsub", "mul", "multiply", "div", "divide", "true_divide"]
CLAMPS = ["clamp", "clip", "hardtanh", "clamp_min", "clamp_max"]
CONVOLUTIONS = ["convolution", *_per_axis("conv{}d", "conv_transpose{}d")]
RECURRENT = ["lstm", "gru", "rnn_tanh", "rnn_relu"]
# These run as one kernel, with functions of its own.
FUSED = [*RECURRENT, *(f"{name}_cell" for name in RECURRENT), "scaled_dot_product_attention"]
COMPARISONS = ["gt", "lt", "ge", "le"]
NOT, AND = ["logical_not", "bitwise_not"], ["logical_and", "bitwise_and", "__and__"]
OR = ["logical_or", "bitwise_or", "__or__"]
# These may be given the result of a comparison, which is a node of 0 and 1.
TAKE_FLAGS = [
    *RESHAPES,
    *ONE_TO_ONE,
    *ARITHMETIC,
    *NOT,
    *AND,
    *OR,
    "expand",
    "where",
    "masked_fill",
]
# These take no more from their first argument than its shape.
FILLS = [
    *("zeros_like", "ones_like", "full_like", "new_zeros", "new_ones", "new_full", "fill", "zero"),
]


def _moved(call: Call) -> Any:
    nodes = call.nodes
    if call.name in ("split", "split_with_sizes", "unbind"):
        return [
            Mixing(lambda value, at=at: call.run(value)[at], nodes, shape, one_to_one=True)
            for at, shape in enumerate(call.shapes)
        ]
    if isinstance(
        flag := call.get("condition") if call.name == "where" else call.get("mask"), Node
    ):
        a, b = call.operands[1:] if call.name == "where" else (call["value"], call["self"])
        return algebra.expanded(algebra.chosen(flag, a, b), call.shape)
    if call.name in ("where", "masked_fill") and [n.shape for n in nodes] == [call.shape]:
        return Filled(call.run, nodes[0], call.zero.expand(call.shape))
    once = call.name in ONE_TO_ONE or call.get("mode") == "constant"
    return Mixing(call.run, nodes, call.shape, one_to_one=once and len(nodes) == 1)


def _summed(call: Call) -> Node:
    x = call.x
    if (call.get("divisor_override") or 1) < 0:
        raise NoRule("with a negative divisor")
    if call.name == "cumsum":
        terms = x.shape[call["dim"]]
    elif "adaptive" in call.name:  # Its windows overlap by up to an element at each end.
        sizes = zip(x.shape, call.shape, strict=True)
        terms = math.prod(n // m + (2 if n % m else 0) for n, m in sizes)
    elif window := call.get("kernel_size"):
        terms = math.prod(window) if len(window) > 1 else window[0] ** int(call.name[-2])
    else:
        terms = x.shape.numel() // call.shape.numel()
    # Some kernels of these keep their running total in the result's type.
    narrow = call.name == "cumsum" or call.name.endswith("3d")
    return Mixing(call.run, [x], call.shape, terms, narrow=narrow)


def _nearest(call: Call) -> Node:
    """Which element is nearest depends on rounding, so the model's own type decides it."""
    x = call.x
    if x.shape.numel() > 2**24:
        raise NoRule("on so large a tensor")
    kind = torch.promote_types(call.dtype, torch.float32)

    def picked(value: Tensor) -> Tensor:
        numbers = torch.arange(x.shape.numel(), dtype=kind, device=value.device)
        return value.flatten()[call.run(numbers.view(x.shape)).long()]

    return Mixing(picked, [x], call.shape)


def _filled(call: Call) -> Tensor:
    if call.nodes != call.operands[:1]:
        raise NoRule("with a value that depends on the input")
    # The device is given where the graph is lowered.
    return call.run(torch.zeros(call.nodes[0].shape, dtype=torch.float64))


def _copied(call: Call) -> Any:
    source = call["src"]
    if isinstance(source, Node):
        return algebra.expanded(source, call.shape)
    return source.expand(call.shape)


def _reshaped(call: Call) -> Any:
    x = call.operands[0]
    return Reshape(x, call.shape) if isinstance(x, Node) else x.reshape(call.shape)


def _added(call: Call) -> Node:
    first, second = call.operands[:2]
    first, second = (second, first) if call.name == "rsub" else (first, second)
    sign = 1 if call.name == "add" else -1
    return algebra.add(first, algebra.multiply(second, sign * call["alpha"]))


def _divided(call: Call) -> Node:
    if call.get("rounding_mode"):
        raise NoRule("with rounding")
    return algebra.divide(*call.operands[:2])


def _extreme(call: Call) -> Any:
    """The maximum or the minimum: of two tensors, or along some axes. Its indices have no rule."""
    least = "min" in call.name
    if "other" in call.arguments:
        return (algebra.smaller if least else algebra.larger)(*call.operands)
    x = algebra.multiply(call.x, -1.0 if least else 1)
    top = Reshape(algebra.largest(x, algebra.axes_of(x, call.get("dim"))), call.shape)
    result = algebra.multiply(top, -1.0 if least else 1)
    return result if len(call.shapes) == 1 else [result]


def _power(call: Call) -> Node:
    if not isinstance(exponent := call["exponent"], int | float):
        raise NoRule("with a tensor of exponents")
    if call.dtype.itemsize < 4 and as_stored(exponent, call.dtype) != exponent:
        raise NoRule("with an exponent that half precision would round")
    return Smooth(call.x, functions.power(exponent))


def _compared(call: Call) -> Node:
    """a ≥ b is 1 − [b > a]. A number is compared as the model's type holds it."""
    a, b = call.operands if call.name in ("gt", "le") else call.operands[::-1]
    return (
        algebra.exceeds(a, b)
        if call.name in ("gt", "lt")
        else algebra.negated(algebra.exceeds(a, b))
    )


def _truth(operand: Any) -> Any:
    return operand if isinstance(operand, Node | Tensor) else float(bool(operand))


def _threshold(call: Call) -> Node:
    return algebra.chosen(algebra.exceeds(call.x, call["threshold"]), call.x, call["value"])


def _sign(call: Call) -> Node:
    return algebra.subtract(algebra.exceeds(call.x, 0.0), algebra.exceeds(0.0, call.x))


def _each(names: list[str], rule: Rule) -> dict[str, Rule]:
    return dict.fromkeys(names, rule)


RULES: Mapping[str, Rule] = {
    **_each(RESHAPES, _reshaped),
    **_each(ONE_TO_ONE + MOVES, _moved),
    **_each(SUMS, _summed),
    **_each(INTERPOLATIONS, lambda call: Interpolated(call.run, [call.x], call.shape)),
    **_each(_per_axis("upsample_nearest{}d"), _nearest),
    **_each(FILLS, _filled),
    "copy": _copied,
    **_each(["add", "sub", "rsub"], _added),
    **_each(["mul", "multiply"], lambda call: algebra.multiply(*call.operands)),
    **_each(["div", "divide", "true_divide"], _divided),
    "neg": lambda call: algebra.scaled(call.x, -1.0),
    **_each(["linear", *CONVOLUTIONS], layers.weighted),
    **_each(["matmul", "mm", "bmm", "mv"], layers.matrix_product),
    **_each(["addmm", "baddbmm"], layers.addmm),
    "einsum": layers.einsum,
    "_native_batch_norm_legit_no_training": layers.batch_norm,
    **_each(["group_norm", "instance_norm"], layers.group_norm),
    "layer_norm": layers.layer_norm,
    **_each(["var", "std"], layers.variance),
    **_each(
        _per_axis("max_pool{}d", "max_pool{}d_with_indices", "adaptive_max_pool{}d"),
        layers.max_pool,
    ),
    **_each(["max", "min", "amax", "amin", "maximum", "minimum"], _extreme),
    "relu": lambda call: ReLU(call.x),
    "leaky_relu": lambda call: algebra.leaky(call.x, call["negative_slope"]),
    "prelu": layers.prelu,
    "abs": lambda call: algebra.magnitude(call.x),
    **_each(["clamp", "clip", "hardtanh"], lambda call: algebra.clamped(*call.operands)),
    "clamp_min": lambda call: algebra.larger(*call.operands),
    "clamp_max": lambda call: algebra.smaller(*call.operands),
    "relu6": lambda call: algebra.clamped(call.x, 0.0, 6.0),
    "hardsigmoid": lambda call: algebra.clamped(algebra.scaled(call.x, 1 / 6, 0.5), 0.0, 1.0),
    **_each(list(functions.NAMED), lambda call: algebra.named(call.name, call.x)),
    "gelu": lambda call: Smooth(call.x, functions.GELU[call["approximate"]]),
    "elu": lambda call: Smooth(call.x, functions.elu(*call.operands[1:])),
    "celu": lambda call: Smooth(call.x, functions.elu(call["alpha"], 1.0, 1 / call["alpha"])),
    "softplus": lambda call: Smooth(call.x, functions.softplus(*call.operands[1:])),
    "pow": _power,
    **_each(["softmax", "_softmax", "log_softmax", "_log_softmax"], attention.softmax),
    "logsumexp": attention.logsumexp,
    "scaled_dot_product_attention": attention.scaled_dot_product,
    **_each(RECURRENT, recurrent.layers),
    **_each([f"{name}_cell" for name in RECURRENT], recurrent.cell),
    "glu": layers.glu,
    "rms_norm": layers.rms_norm,
    "linalg_vector_norm": layers.vector_norm,
    "cosine_similarity": layers.cosine_similarity,
    **_each(COMPARISONS, _compared),
    **_each(NOT, lambda call: algebra.negated(call.x)),
    **_each(AND, lambda call: algebra.smaller(*map(_truth, call.operands))),
    **_each(OR, lambda call: algebra.larger(*map(_truth, call.operands))),
    "threshold": _threshold,
    "sign": _sign,
}
