"""What torch's operations do to a gradient, by name."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

# Their results are floats that jump, where the gradient sees no change.
STAIRCASES = {
    *("round", "floor", "ceil", "trunc", "fix", "sign", "sgn", "heaviside", "floor_divide"),
    *(
        "floordiv",
        "ifloordiv",
        "fake_quantize_per_tensor_affine",
        "fake_quantize_per_channel_affine",
    ),
}
GATES = {"threshold", "hardshrink"}
WRAPS = {"frac", "fmod", "remainder", "mod", "imod"}
DETACHING = {"detach", "data", "tensor", "requires_grad"}
# Their results don't depend on the values of a finite input.
VALUE_FREE = {
    *(f"{kind}_like" for kind in ("zeros", "ones", "empty", "full", "rand", "randn", "randint")),
    *(f"new_{kind}" for kind in ("zeros", "ones", "empty", "full")),
    *("isnan", "isinf", "isfinite"),
}
# Only the first argument gives them values.
LIKE_ANOTHER = {"to", "type_as", "expand_as", "view_as", "reshape_as"}
# They hand values to Python or NumPy, where they can't be followed.
LEAVING = {"item", "tolist", "numpy", "array", "bool", "int", "float", "index", "equal", "allclose"}

_ABOVE, _BELOW = {"gt", "ge", "greater", "greater_equal"}, {"lt", "le", "less", "less_equal"}
_CHOOSING = {"argmax": 1, "max": 1, "topk": 1, "argmin": -1, "min": -1, "sort": -1, "argsort": -1}


def name_of(func: Any) -> str:
    """The same for a function, a method, an operator, a property and an in-place or ATen form."""
    name = getattr(func, "__name__", "")
    return str(func.__self__.__name__ if name == "__get__" else name).split(".")[0].strip("_")


def is_in_place(func: Any) -> bool:
    name = str(getattr(func, "__name__", "")).split(".")[0]
    dunder = name.startswith("__i") and name not in ("__invert__", "__int__", "__index__")
    return dunder or name == "__setitem__" or (name.endswith("_") and not name.endswith("__"))


def tensors_in(value: Any) -> list[Tensor]:
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [tensor for item in value for tensor in tensors_in(item)]
    return [value] if isinstance(value, Tensor) else []


def float_step(name: str, kwargs: Any) -> bool:
    rounding = name in ("div", "divide") and kwargs.get("rounding_mode") is not None
    return rounding or name in STAIRCASES or name in GATES or name in WRAPS


class Switch(NamedTuple):
    """A discrete choice: along the last axis, the `chosen` highest of the `scores` win."""

    scores: Tensor
    chosen: int = 1


def switch_of(name: str, args: Any, kwargs: Any) -> Switch | None:
    """The choice that a comparison, an argmax or its like makes."""
    operands = [*args, *kwargs.values()]
    if name in _ABOVE or name in _BELOW:
        gap = (operands[0] - operands[1]) * (1 if name in _ABOVE else -1)
        return Switch(torch.stack([torch.zeros_like(gap), gap], -1))
    if name not in _CHOOSING:
        return None
    names = {"topk": ("k", "dim", "largest")}.get(name, ("dim", "descending"))
    given = dict(zip(names, args[1:], strict=False)) | kwargs
    dim = given.get("dim", given.get("axis", -1 if name in ("topk", "sort", "argsort") else None))
    if not isinstance(dim, int):
        return None
    reverse = not given.get("largest", True) or ("sort" in name and given.get("descending"))
    sign = -_CHOOSING[name] if reverse else _CHOOSING[name]
    return Switch(sign * operands[0].movedim(dim, -1), given.get("k", 1))
