"""The float form of quantised operators.

A quantised activation is held as a float in units of its scale. It is clamped to its type's range,
which is often all that is left of a ReLU, but it isn't rounded. Weights are rounded.
"""

from collections.abc import Callable
from types import MappingProxyType
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

from .base import Operand, Operators, along
from .elementwise import TYPES, leaky_relu
from .fused import projected_attention
from .recurrent import lstm
from .reductions import gemm, softmax
from .shapes import concat
from .windows import average_pool, conv, global_average_pool


def _spread(values: Any, x: Tensor, axis: int, block_size: int) -> Any:
    """A scale or a zero point, for each element of `x`."""
    if not isinstance(values, Tensor):
        return values or 0
    values = values if values.is_floating_point() else values.float()
    if block_size:
        return values.repeat_interleave(block_size, axis).narrow(axis, 0, x.shape[axis])
    return along(values, axis, x) if values.numel() > 1 else values.reshape(())


def quantize(
    x: Tensor,
    scale: Operand,
    zero: Tensor | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    saturate: int = 1,
    varies: bool = True,
) -> Tensor:
    limits = torch.iinfo(TYPES[output_dtype or 2] if zero is None else zero.dtype)
    steps = x / _spread(scale, x, axis, block_size)
    steps = (steps if varies else steps.round()) + _spread(zero, x, axis, block_size)
    return steps.clamp(limits.min, limits.max)


def dequantize(
    x: Tensor, scale: Operand, zero: Tensor | None = None, *, axis: int = 1, block_size: int = 0
) -> Tensor:
    x = x if x.is_floating_point() else x.float()
    return (x - _spread(zero, x, axis, block_size)) * _spread(scale, x, axis, block_size)


def _like(x: Tensor, *arguments: Any, axis: int) -> Tensor:
    """Weights, dequantised to the type of the activations that they meet."""
    return dequantize(*arguments, axis=axis).to(x.dtype)


def dynamic_quantize(x: Tensor) -> tuple[Tensor, ...]:
    return x, x.new_ones(()), x.new_zeros(())


def matmul_integer(
    a: Tensor, b: Tensor, a_zero: Tensor | None = None, b_zero: Tensor | None = None
) -> Tensor:
    a = dequantize(a, 1, a_zero, axis=-2)
    return a @ _like(a, b, 1, b_zero, axis=-1)


def conv_integer(
    x: Tensor,
    w: Tensor,
    x_zero: Tensor | None = None,
    w_zero: Tensor | None = None,
    **settings: Any,
) -> Tensor:
    x = dequantize(x, 1, x_zero)
    return conv(x, _like(x, w, 1, w_zero, axis=0), **settings)


def linear_conv(*inputs: Tensor, **settings: Any) -> Tensor:
    """The inputs of such an operator come in threes: values, their scale and their zero point."""
    x = dequantize(*inputs[:3])
    bias = (inputs[8] * inputs[1] * inputs[4]).to(x.dtype) if len(inputs) > 8 else None
    return quantize(conv(x, _like(x, *inputs[3:6], axis=0), bias, **settings), *inputs[6:8])


def linear_gemm(*inputs: Tensor, alpha: float = 1.0, transa: int = 0, transb: int = 0) -> Tensor:
    a, bias = dequantize(*inputs[:3]), inputs[6] if len(inputs) > 6 else None
    b = _like(a, *inputs[3:6], axis=0 if transb else 1)
    bias = None if bias is None else bias * inputs[1] * inputs[4]
    found = gemm(a, b, bias, alpha=alpha, beta=alpha, transa=transa, transb=transb)
    return quantize(found, *inputs[7:]) if len(inputs) > 7 else found


def _binary(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    def run(*inputs: Tensor) -> Tensor:
        a, b = dequantize(*inputs[:3], axis=-2), dequantize(*inputs[3:6], axis=-1)
        return quantize(function(a, b), *inputs[6:])

    return run


def _unary(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def run(*inputs: Tensor, channels_last: int = 0, **settings: Any) -> Tensor:
        x = dequantize(*inputs[:3])
        if channels_last:
            return quantize(function(x.movedim(-1, 1), **settings).movedim(1, -1), *inputs[3:])
        return quantize(function(x, **settings), *inputs[3:])

    return run


def linear_concat(scale: Tensor, zero: Tensor, *inputs: Tensor, axis: int) -> Tensor:
    parts = [dequantize(*inputs[at : at + 3]) for at in range(0, len(inputs), 3)]
    return quantize(concat(*parts, axis=axis), scale, zero)


def dynamic_matmul(
    a: Tensor, b: Tensor, scale: Tensor, zero: Tensor | None = None, bias: Tensor | None = None
) -> Tensor:
    return F.linear(a, _like(a, b, scale, zero, axis=-1).mT, bias)


def matmul_to_float(
    a: Tensor,
    b: Tensor,
    a_scale: Tensor,
    b_scale: Tensor,
    a_zero: Tensor | None = None,
    *others: Tensor,
) -> Tensor:
    return dynamic_matmul(dequantize(a, a_scale, a_zero), b, b_scale, *others)


def quantised_attention(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    x_scale: Tensor,
    weight_scale: Tensor,
    mask: Tensor | None = None,
    x_zero: Tensor | None = None,
    weight_zero: Tensor | None = None,
    **settings: Any,
) -> Tensor:
    x = dequantize(x, x_scale, x_zero)
    weight = _like(x, weight, weight_scale, weight_zero, axis=-1)
    return projected_attention(x, weight, bias, mask, **settings)


def dynamic_lstm(x: Tensor, w: Tensor, r: Tensor, *inputs: Tensor, **settings: Any) -> Any:
    """Its weights are transposed, and have a scale for each direction or for each gate's row."""

    def floats(weight: Tensor, scale: Tensor, zero: Tensor) -> Tensor:
        scale, zero = (part.reshape(len(weight), 1, -1) for part in (scale, zero))
        return _like(x, weight, scale, zero, axis=0).mT

    return lstm(x, floats(w, *inputs[5:7]), floats(r, *inputs[7:9]), *inputs[:5], **settings)


OPERATORS: Operators = MappingProxyType(
    {
        "QuantizeLinear": quantize,
        "DequantizeLinear": dequantize,
        "DynamicQuantizeLinear": dynamic_quantize,
        "MatMulInteger": matmul_integer,
        "ConvInteger": conv_integer,
        "QLinearConv": linear_conv,
        "QGemm": linear_gemm,
        "QLinearMatMul": _binary(torch.matmul),
        "QLinearAdd": _binary(torch.add),
        "QLinearMul": _binary(torch.mul),
        "QLinearSigmoid": _unary(torch.sigmoid),
        "QLinearLeakyRelu": _unary(leaky_relu),
        "QLinearSoftmax": _unary(softmax),
        "QLinearAveragePool": _unary(average_pool),
        "QLinearGlobalAveragePool": _unary(global_average_pool),
        "QLinearConcat": linear_concat,
        "DynamicQuantizeMatMul": dynamic_matmul,
        "MatMulIntegerToFloat": matmul_to_float,
        "QAttention": quantised_attention,
        "DynamicQuantizeLSTM": dynamic_lstm,
    }
)
