"""What a model's `forward` takes, seen through the wrappers that only pass a call on."""

import inspect
from collections.abc import Callable
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import nn

# The names under which a model may take the mask, the preferred one first.
MASKS = ("mask", "attention_mask", "past_observed_mask")


class Signature(NamedTuple):
    """The parameters of a `forward`.

    Attributes:
        names: All that have one, in their order.
        required: Those without a default.
    """

    names: tuple[str, ...] = ()
    required: tuple[str, ...] = ()
    any_position: bool = False
    any_keyword: bool = False


def signature_of(model: Any) -> Signature:
    while hasattr(model, "_orig_mod") or isinstance(
        model, nn.DataParallel | nn.parallel.DistributedDataParallel
    ):
        model = next(model.children())
    target = getattr(model, "forward", model)
    found = _signature(getattr(target, "__func__", target), inspect.ismethod(target))
    if not found.names and hasattr(model, "get_base_model"):  # As peft wraps a model.
        return signature_of(model.get_base_model())
    return found


@cache
def _signature(function: Callable[..., Any], is_method: bool) -> Signature:
    """A method's first parameter is its receiver, whatever it is called."""
    if isinstance(function, torch.ScriptMethod | torch.jit.ScriptFunction):  # No Python signature
        schema: Any = function.schema
        arguments = [argument for argument in schema.arguments if argument.name != "self"]
        required = (argument.name for argument in arguments if not argument.has_default_value())
        return Signature(tuple(argument.name for argument in arguments), tuple(required))
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except ValueError:  # A built-in function.
        return Signature()
    if is_method and parameters and parameters[0].kind is not inspect.Parameter.VAR_POSITIONAL:
        del parameters[0]
    kinds = {parameter.kind for parameter in parameters}
    named = [p for p in parameters if p.kind not in (p.VAR_POSITIONAL, p.VAR_KEYWORD)]
    return Signature(
        tuple(parameter.name for parameter in named),
        tuple(parameter.name for parameter in named if parameter.default is parameter.empty),
        inspect.Parameter.VAR_POSITIONAL in kinds,
        inspect.Parameter.VAR_KEYWORD in kinds,
    )
