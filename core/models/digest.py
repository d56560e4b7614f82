"""Hashes a model's weights, wherever it keeps them."""

import inspect
from collections.abc import Iterator, Mapping
from contextlib import suppress
from functools import partial
from hashlib import sha256
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

# A tree's nodes in a forest in a pipeline behind a function lie at about half of this depth.
DEEPEST = 24


def weights_digest(state: Mapping[str, Any]) -> str:
    """The hash of a state dict. A prefix that a wrapper gives to every name doesn't change it."""
    return digest([state[name] for name in sorted(state)])


def digest(value: Any) -> str:
    """A hash of every tensor and array that a value holds, or that a function refers to."""
    hashed = sha256()
    for part in _buffers(value, DEEPEST, {}):
        hashed.update(part)
    return hashed.hexdigest()


def _buffers(value: Any, depth: int, seen: dict[int, Any]) -> Iterator[Any]:
    if isinstance(value, Tensor):
        if not nn.parameter.is_lazy(value):
            plain = value.dequantize() if value.is_quantized else value.detach().to_dense()
            yield plain.cpu().flatten().contiguous().view(torch.uint8).numpy()
    elif isinstance(value, np.ndarray) and not (value.dtype.hasobject or value.dtype.names):
        yield value.tobytes()
    elif isinstance(value, bytes | bytearray):
        yield value
    elif depth and id(value) not in seen:
        seen[id(value)] = value  # Kept, so that no other object gets its id.
        for part in _parts(value):
            yield from _buffers(part, depth - 1, seen)


def _parts(value: Any) -> list[Any]:
    if isinstance(value, np.ndarray):
        return [value[name] for name in value.dtype.names] if value.dtype.names else [*value.flat]
    if isinstance(value, nn.Module):
        return list(value.state_dict().values())
    if isinstance(value, Mapping | list | tuple):
        return list(value.values() if isinstance(value, Mapping) else value)
    if inspect.isfunction(value):
        names = inspect.getclosurevars(value)
        return [names.nonlocals, names.globals, value.__defaults__]
    if inspect.ismethod(value) or isinstance(value, partial):
        return [getattr(value, name, None) for name in ("__self__", "func", "args", "keywords")]
    generators = np.random.RandomState | np.random.Generator | torch.Generator
    if not (inspect.ismodule(value) or isinstance(value, type | generators)):
        with suppress(Exception):  # Whatever refuses to be pickled is left to the probe.
            return [value.__getstate__()]
    return []
