"""Puts stored weights into a model, without running anything that the file holds."""

import pickle
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from torch import nn

from ..errors import ToughenError, listing
from ..runtime.files import read_tensors


def load_weights(model: nn.Module, path: Path) -> None:
    """Load a safetensors file, or a state dict that `torch.save` wrote."""
    if not path.is_file():
        raise ToughenError(f"There is no file {path}; fix model.weights.")
    state: Any
    try:
        if path.suffix == ".safetensors":
            state = read_tensors(path)[0]
        else:
            state = torch.load(path, map_location="cpu", weights_only=True)
    except (pickle.UnpicklingError, RuntimeError, EOFError, LookupError) as error:
        raise ToughenError(
            f"{path} holds more than tensors, or is damaged. Unpickling objects would run code; "
            "save the weights alone, with torch.save(model.state_dict(), path)."
        ) from error
    for key in ("state_dict", "model_state_dict", "model"):
        if isinstance(state, Mapping) and isinstance(state.get(key), Mapping):
            state = state[key]
    if not isinstance(state, Mapping):
        raise ToughenError(f"{path} isn't a state dict; save model.state_dict().")
    assign(model, state, path)


def assign(model: nn.Module, state: Mapping[str, Any], source: Path) -> None:
    """Load every weight or none, since a half-loaded model would give a meaningless figure."""
    wanted = model.state_dict()
    for wrapper in ("module.", "_orig_mod.", "module."):
        if state.keys() != wanted.keys() and all(key.startswith(wrapper) for key in state):
            state = {key.removeprefix(wrapper): value for key, value in state.items()}
    shared = wanted.keys() & state.keys()
    errors = {
        "it lacks": sorted(wanted.keys() - shared),
        "the model lacks": sorted(state.keys() - shared),
        "shapes differ in": sorted(k for k in shared if state[k].shape != wanted[k].shape),
    }
    if found := [f"{kind} {listing(keys, 4)}" for kind, keys in errors.items() if keys]:
        raise ToughenError(
            f"{source} doesn't fit the model: {'; '.join(found)}. Give the model the settings "
            "that it was trained with."
        )
    model.load_state_dict(state)
