"""Tells the inputs of a batch from its labels and its mask, and picks the input to attack."""

import re
import warnings
from collections.abc import Mapping, Sequence
from itertools import filterfalse
from typing import Any, NamedTuple

import numpy as np
from torch import Tensor

from ..config.components import adapters
from ..errors import ToughenError, listing
from ..runtime.signature import MASKS, Signature
from .arrays import Column, as_tensor, is_array, is_frame, is_scalar

LABELS = ("labels", "label", "y", "targets", "target", "target_values", "label_ids", "class")
INPUTS = ("x", "input", "inputs", "pixel_values", "input_values", "input_features", "past_values")
BOOKKEEPING = re.compile(r"(.*_)?(id|idx|index|key|name|path|file|filename|length|rate)s?")
CHOOSE = "or have the data give Batch(x, y, extras={...}), whose x is attacked"


class Parts(NamedTuple):
    """A batch taken apart.

    Attributes:
        inputs: One of them, or several in a tuple or a dict.
        labels: None if the data has none.
    """

    inputs: Any
    labels: Any = None
    mask: Any = None


def parts_of(item: Any, forward: Signature) -> Parts:
    if isinstance(item, Mapping):
        return _from_dict(item, forward)
    if is_frame(item) and (named := [key for key in LABELS[:2] if key in item.columns]):
        return Parts(item[[key for key in item.columns if key != named[0]]], item[named[0]])
    if is_array(item) or isinstance(item, Column):
        return Parts(item)
    count = _inputs_among(item, forward) if isinstance(item, list | tuple) and item else 0
    if not count or len(item) > count + 2:
        raise ToughenError(
            "Each item of the data must be (x, y), (x, y, mask), a dict, or the inputs of the "
            "model's forward and then y. Sentences need tokenizer=."
        )
    return Parts(item[0] if count == 1 else tuple(item[:count]), *item[count:])


def _inputs_among(item: Sequence[Any], forward: Signature) -> int:
    """How many of the leading parts are inputs."""
    if len(item) == 1 or not (is_array(item[0]) or isinstance(item[0], Column)):
        return 1
    needed = len([name for name in forward.required if name not in MASKS])
    room = forward.any_position or len(forward.names) >= len(item) - 1
    if len(item) > 2 and room and _is_flat(item[-1]) and not _is_flat(item[-2]):
        return len(item) - 1
    # (x, y) for a model that needs more is better answered by what that model lacks.
    return 1 if len(item) == 2 and _is_flat(item[1]) else max(1, min(needed, len(item)))


def _is_flat(part: Any) -> bool:
    """Whether it has one value for each sample."""
    if is_array(part):
        return np.ndim(part) == 1
    return isinstance(part, list | tuple) and all(map(is_scalar, part))


def _from_dict(item: Mapping[Any, Any], forward: Signature) -> Parts:
    if any(hasattr(value, "num_rows") for value in item.values()):
        raise ToughenError(f"The data has the splits {listing(item)}; pass one of them.")
    groups = (value if isinstance(value, Mapping) else {key: value} for key, value in item.items())
    inputs = {str(key): value for group in groups for key, value in group.items()}
    found = [key for key in inputs if key.lower() in LABELS and key not in forward.required]
    if len(found) > 1:
        raise ToughenError(
            f"Each of {listing(found)} could be the labels; keep one and drop or rename the rest."
        )
    if found:
        labels = inputs.pop(found[0])
        return Parts(inputs, labels)
    _require_unlabelled(inputs, forward)
    return Parts(inputs)


def _require_unlabelled(inputs: Mapping[str, Any], forward: Signature) -> None:
    spare = (key for key in inputs if key not in forward.names and not BOOKKEEPING.fullmatch(key))
    if doubtful := [key for key in spare if _is_flat(inputs[key])]:
        raise ToughenError(
            f"The data has no key labels, label or y, and the model takes no {listing(doubtful)}. "
            "Rename the key that holds the labels to labels, or drop those keys if none does."
        )


def named_inputs(inputs: Any, forward: Signature) -> dict[str, Tensor]:
    """Each input by its key, by the parameter that takes it, or else by its place."""
    if isinstance(inputs, Mapping):
        return _numeric(inputs)
    if not are_several(inputs):
        return {"x": as_tensor(inputs)}
    names = forward.names
    if len(names) < len(inputs):
        names = tuple(f"input_{place}" for place in range(len(inputs)))
    return {name: as_tensor(value) for name, value in zip(names, inputs, strict=False)}


def are_several(inputs: Any) -> bool:
    return isinstance(inputs, list | tuple) and not isinstance(inputs, Column)


def _numeric(inputs: Mapping[Any, Any]) -> dict[str, Tensor]:
    found, faults = {}, {}
    for key, value in inputs.items():
        try:
            found[str(key)] = as_tensor(value, f"The values of {key}")
        except ToughenError as error:
            faults[str(key)] = error
    if faults and (not found or faults.keys() & set(INPUTS)):
        raise next(iter(faults.values()))
    if faults:
        message = f"Left out, as they aren't numeric arrays of one shape: {listing(faults)}."
        warnings.warn(message, stacklevel=1)
    return found


def attacked_among(inputs: Mapping[str, Tensor], forward: Signature, ordered: bool) -> str:
    """The first that the model takes and that can move by small amounts."""
    if not inputs:
        raise ToughenError("The data holds labels but no inputs; give those under the key x.")
    keys = list(filterfalse(MASKS.__contains__, inputs)) or list(inputs)
    keys = [key for key in keys if inputs[key].is_floating_point()] or keys
    if ordered or len(keys) == 1:
        return keys[0]
    named = [name for name in forward.names if name in keys]
    if named and forward.names[0] in inputs:
        return named[0]
    return _by_usual_name([key for key in keys if key not in named] or keys, inputs)


def _by_usual_name(keys: list[str], inputs: Mapping[str, Tensor]) -> str:
    usual = {*INPUTS, *adapters()}
    keys = [key for key in keys if {key.lower(), key.lower().removesuffix("s")} & usual] or keys
    keys = [key for key in keys if inputs[key].ndim > 1] or keys
    if len(keys) > 1:
        raise ToughenError(
            f"Each of {listing(keys)} could be the input to attack. Rename that one to x, stack "
            f"them into one, {CHOOSE}."
        )
    return keys[0]
