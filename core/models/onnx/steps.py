"""A node of an ONNX graph, bound to its operator.

A value is a tensor if it is a weight or depends on the inputs' values, and else a NumPy array.
So the arithmetic on shapes stays on the CPU, and out of sight of autograd and torch.export.
"""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, get_args

import numpy as np
import torch
from torch import Tensor
from torch.utils._python_dispatch import _disable_current_modes

from ...errors import is_out_of_memory
from .operators.base import Unsupported

Form = Literal["tensor", "operand", "number", "list"]


class Placement(NamedTuple):
    """Where a pass runs, and the type of all its floats."""

    device: torch.device
    dtype: torch.dtype


@dataclass(frozen=True, eq=False)
class Step:
    """A node that is ready to run.

    Attributes:
        inputs: The names of its values. An empty one stands for an input that is left out.
        forms: The form in which the function takes each input.
        defaults: The function's own value for each input that is left out.
        settings: The attributes that it takes as they are, and `arrays` those that become tensors.
    """

    operator: str
    function: Callable[..., Any]
    inputs: Sequence[str]
    outputs: Sequence[str]
    forms: Sequence[Form]
    defaults: Sequence[Any]
    settings: Mapping[str, Any]
    arrays: Mapping[str, np.ndarray]

    def run(self, values: Mapping[str, Any], place: Placement) -> Sequence[Any]:
        given = [values[name] if name else None for name in self.inputs]
        try:
            if any(isinstance(value, Tensor | list) for value in given):
                found = self._call(given, place)
            else:
                with untraced() if torch.compiler.is_exporting() else nullcontext():
                    found = [_as_array(value) for value in self._call(given, None)]
        except Exception as error:  # Torch raises many kinds for what it can't take.
            if is_out_of_memory(error):
                raise
            cause = next(iter(str(error).splitlines()), type(error).__name__)
            raise Unsupported(f"torch can't run its operator {self.operator} ({cause})") from error
        return found

    def _call(self, given: Sequence[Any], place: Placement | None) -> Sequence[Any]:
        arguments = [
            default if value is None else _in_form(value, form, place)
            for value, form, default in zip(given, self.forms, self.defaults, strict=True)
        ]
        tensors = {name: as_tensor(array, place) for name, array in self.arrays.items()}
        found = self.function(*arguments, **self.settings, **tensors)
        return found if isinstance(found, tuple) else (found,)


def step_of(node: Any, function: Callable[..., Any], facts: Mapping[str, Any]) -> Step:
    """`facts` are given to a function that asks for them, unless the node has such attributes."""
    parameters = inspect.signature(function).parameters
    slots = [p for p in parameters.values() if p.kind <= p.VAR_POSITIONAL]
    if slots and slots[-1].kind is inspect.Parameter.VAR_POSITIONAL:
        slots += slots[-1:] * len(node.input)
    inputs = list(node.input)
    while inputs and not inputs[-1]:
        inputs.pop()
    settings = {key: value for key, value in facts.items() if key in parameters}
    settings |= {key.lower(): value for key, value in attributes_of(node).items()}
    try:
        inspect.signature(function).bind(*inputs, **settings)
    except TypeError as error:
        raise Unsupported(f"torch can't run its operator {node.op_type} ({error})") from error
    slots = slots[: len(inputs)]
    arrays = {
        key: _attribute_array(settings.pop(key))
        for key, parameter in parameters.items()
        if key in settings and _form_of(parameter) == "tensor"
    }
    defaults = [None if slot.default is slot.empty else slot.default for slot in slots]
    forms = [_form_of(slot) for slot in slots]
    return Step(
        node.op_type, function, inputs, list(node.output), forms, defaults, settings, arrays
    )


def attributes_of(node: Any) -> dict[str, Any]:
    from onnx.helper import get_attribute_value

    return {each.name: decoded(get_attribute_value(each)) for each in node.attribute}


def decoded(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(decoded, value))
    return value.decode(errors="replace") if isinstance(value, bytes) else value


def array_of(tensor: Any) -> np.ndarray:
    """A TensorProto's values. Half precision becomes float32, and four bits become eight."""
    from onnx import numpy_helper

    array = numpy_helper.to_array(tensor)
    wider = {"float16": "float32", "bfloat16": "float32", "int4": "int8", "uint4": "uint8"}
    return array.astype(wider.get(array.dtype.name, array.dtype))


def constant_of(node: Any) -> np.ndarray:
    (value,) = attributes_of(node).values()
    return _attribute_array(value)


def _attribute_array(value: Any) -> np.ndarray:
    if hasattr(value, "data_type"):
        return array_of(value)
    array = np.array(value)
    return array.astype(np.float32) if array.dtype.kind == "f" else array


def _form_of(parameter: inspect.Parameter) -> Form:
    kinds = {parameter.annotation}
    if type(None) in (options := get_args(parameter.annotation)) or Tensor in options:
        kinds = set(options)
    if Tensor in kinds or parameter.empty in kinds:
        return "operand" if float in kinds else "tensor"
    return "number" if kinds & {int, float, bool} else "list"


def _in_form(value: Any, form: Form, place: Placement | None) -> Any:
    if isinstance(value, list):
        return value
    if form == "list":
        return value.reshape(-1).tolist()
    if form == "number" or (form == "operand" and _is_constant_number(value)):
        return value.item()
    return as_tensor(value, place)


def _is_constant_number(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.size == 1


def as_tensor(value: Any, place: Placement | None) -> Tensor:
    tensor = value if isinstance(value, Tensor) else torch.as_tensor(value)
    if place is None:
        return tensor
    dtype = place.dtype if tensor.dtype.is_floating_point else tensor.dtype
    is_placed = tensor.dtype == dtype and tensor.device == place.device
    return tensor if is_placed else tensor.to(place.device, dtype)


def _as_array(value: Any) -> Any:
    return value.contiguous().numpy() if isinstance(value, Tensor) else value


@contextmanager
def untraced() -> Iterator[None]:
    """Hides a block from whatever follows torch's operations, as torch.export does."""
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        yield
