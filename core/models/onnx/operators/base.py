"""How an operator is written.

An operator is a function. Its positional parameters are the node's inputs, and its attributes come
by name, in lower case. So a setting that a later opset turned from an attribute into an input needs
no second function. The annotation says in which form a value arrives: as a tensor, an `Operand`, a
number or a list. Several outputs are a tuple, and an ONNX sequence is a list.

A function may also ask for `opset`, for the number of its `outputs`, and whether its result
`varies` with the model's inputs.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from torch import Tensor

Operators = Mapping[str, Callable[..., Any]]
Ints = Sequence[int]
Floats = Sequence[float]
# A constant with one element arrives as a number, and anything else as a tensor.
Operand = Tensor | float


class Unsupported(Exception):
    """Says why a graph can't be run in torch or, from an operator, which setting can't."""


def chosen(options: Mapping[Any, Any], key: Any, setting: str) -> Any:
    if key not in options:
        raise Unsupported(f"{setting}={key}")
    return options[key]


def along(values: Any, axis: int, x: Tensor) -> Any:
    """A vector, shaped so that it broadcasts along an axis of `x`. A number stays as it is."""
    if not isinstance(values, Tensor) or values.ndim != 1:
        return values
    return values.reshape(-1, *[1] * (x.ndim - 1 - axis % x.ndim))
