"""Operators that treat each element alone."""

import operator
from collections.abc import Callable
from functools import reduce
from types import MappingProxyType

import torch
from torch import Tensor
from torch.nn import functional as F

from .base import Operand, Operators, chosen

# By their numbers in onnx.TensorProto. Half precision is computed in float32.
TYPES = MappingProxyType(
    {
        **dict.fromkeys((1, 10, 16), torch.float32),
        **dict.fromkeys((7, 12, 13), torch.int64),
        **dict.fromkeys((4, 6), torch.int32),
        **{2: torch.uint8, 3: torch.int8, 5: torch.int16, 9: torch.bool, 11: torch.float64},
    }
)
UNARY = (
    *("Abs", "Acos", "Acosh", "Asin", "Asinh", "Atan", "Atanh", "Ceil", "Cos", "Cosh", "Erf"),
    *("Exp", "Floor", "IsNaN", "Log", "Neg", "Reciprocal", "Relu", "Round", "Sigmoid", "Sign"),
    *("Sin", "Sinh", "Sqrt", "Tan", "Tanh"),
)


def _unary(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    return lambda x: function(x)


def _folded(function: Callable[[Tensor, Tensor], Tensor]) -> Callable[..., Tensor]:
    return lambda *operands: reduce(function, operands)


def cast_like(x: Tensor, like: Tensor, *, saturate: int = 1) -> Tensor:
    """All floats of a pass have one type, so a cast between two of them does nothing."""
    return x if x.is_floating_point() and like.is_floating_point() else x.to(like.dtype)


def cast(x: Tensor, *, to: int, saturate: int = 1) -> Tensor:
    dtype = chosen(TYPES, to, "to")
    return x if x.is_floating_point() and dtype.is_floating_point else x.to(dtype)


def divide(a: Tensor, b: Tensor) -> Tensor:
    return a / b if a.is_floating_point() else a.div(b, rounding_mode="trunc")


def power(x: Tensor, exponent: Operand) -> Tensor:
    return (x**exponent).to(x.dtype)


def mod(a: Tensor, b: Tensor, *, fmod: int = 0) -> Tensor:
    return a.fmod(b) if fmod else a.remainder(b)


def clip(x: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    if isinstance(min, Tensor) or isinstance(max, Tensor):
        x = x if min is None else x.clamp_min(min)
        return x if max is None else x.clamp_max(max)
    return x if min is None and max is None else x.clamp(min, max)


def is_inf(x: Tensor, *, detect_negative: int = 1, detect_positive: int = 1) -> Tensor:
    return (x.isneginf() & bool(detect_negative)) | (x.isposinf() & bool(detect_positive))


def leaky_relu(x: Tensor, alpha: float = 0.01) -> Tensor:
    return F.leaky_relu(x, alpha)


def prelu(x: Tensor, slope: Tensor) -> Tensor:
    shape = [1] * (x.ndim - slope.ndim) + list(slope.shape)
    if slope.numel() == 1 or shape[1:2] == [slope.numel()]:
        return F.prelu(x, slope.flatten())
    return x.relu() - slope * (-x).relu()


def elu(x: Tensor, alpha: float = 1.0) -> Tensor:
    return F.elu(x, alpha)


def celu(x: Tensor, alpha: float = 1.0) -> Tensor:
    return F.celu(x, alpha)


def selu(x: Tensor, alpha: float = 1.6732632423543772, gamma: float = 1.0507009873554805) -> Tensor:
    return gamma * F.elu(x, alpha)


def hard_sigmoid(x: Tensor, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return (alpha * x + beta).clamp(0, 1)


def thresholded_relu(x: Tensor, alpha: float = 1.0) -> Tensor:
    return F.threshold(x, alpha, 0)


def gelu(x: Tensor, *, approximate: str = "none") -> Tensor:
    return F.gelu(x, approximate=approximate)


def swish(x: Tensor, alpha: float = 1.0) -> Tensor:
    return x * (alpha * x).sigmoid()


def dropout(
    x: Tensor, ratio: float = 0.5, training_mode: bool = False, *, seed: int = 0
) -> tuple[Tensor, Tensor]:
    chosen({False: None}, bool(training_mode and ratio), "training_mode")
    return x, torch.ones_like(x, dtype=torch.bool)


OPERATORS: Operators = MappingProxyType(
    {
        **{name: _unary(getattr(torch, name.lower())) for name in UNARY},
        **{name: _unary(getattr(F, name.lower())) for name in ("HardSwish", "Mish", "Softsign")},
        "Softplus": _unary(F.softplus),
        "Not": _unary(torch.logical_not),
        "Identity": lambda x: x,
        "Add": _folded(operator.add),
        "Sum": _folded(operator.add),
        "Sub": _folded(operator.sub),
        "Mul": _folded(operator.mul),
        "Max": _folded(torch.maximum),
        "Min": _folded(torch.minimum),
        "Mean": lambda *operands: reduce(operator.add, operands) / len(operands),
        "And": _folded(operator.and_),
        "Or": _folded(operator.or_),
        "Xor": _folded(operator.xor),
        "BitwiseAnd": _folded(operator.and_),
        "BitwiseOr": _folded(operator.or_),
        "BitwiseNot": _unary(operator.invert),
        "Equal": _folded(operator.eq),
        "Greater": _folded(operator.gt),
        "GreaterOrEqual": _folded(operator.ge),
        "Less": _folded(operator.lt),
        "LessOrEqual": _folded(operator.le),
        "Where": lambda condition, a, b: torch.where(condition, a, b),
        "Cast": cast,
        "CastLike": cast_like,
        "Div": divide,
        "Pow": power,
        "Mod": mod,
        "Clip": clip,
        "IsInf": is_inf,
        "LeakyRelu": leaky_relu,
        "PRelu": prelu,
        "Elu": elu,
        "Celu": celu,
        "Selu": selu,
        "HardSigmoid": hard_sigmoid,
        "ThresholdedRelu": thresholded_relu,
        "Gelu": gelu,
        "Swish": swish,
        "Dropout": dropout,
    }
)
