"""Moves a model for a block, and runs one on MPS from inputs on the CPU."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from ..batch import sent
from ..errors import ToughenError
from ..runtime.devices import has_float64
from ..runtime.patching import Settings, changed
from ..runtime.seeding import following_cpu


def device_of(model: nn.Module) -> torch.device | None:
    """That of the model's first floating-point weight, if it has any."""
    weights = chain(model.parameters(), model.buffers())
    return next((weight.device for weight in weights if weight.is_floating_point()), None)


@contextmanager
def on_device(model: nn.Module | None, device: torch.device | None) -> Iterator[None]:
    """The model is on `device` for the block. Then it has its own tensors back."""
    if model is None or device is None or (home := device_of(model)) in (None, device):
        yield
        return
    weights = [t for w in model.parameters() for t in (w, w.grad) if t is not None]
    own: Settings = [(weight, "data", weight.data) for weight in weights]
    own += [(m, *named) for m in model.modules() for named in m.named_buffers(recurse=False)]
    with changed(own), ExitStack() as stack:
        stack.callback(move, model, home)  # For tensors that a module moves by itself.
        move(model, device)
        yield


@torch.inference_mode(False)
def move(model: nn.Module, device: torch.device) -> nn.Module:
    """As `model.to(device)`, but with a clear error where a weight's type is lacking."""
    wide = [name for name, weight in model.named_parameters() if weight.dtype == torch.float64]
    if wide and not has_float64(device):
        raise ToughenError(
            f"The model's {wide[0]} is in float64, which {device.type} lacks; set device=cpu."
        )
    # A buffer may be in float64 for sums over many steps, or because it came from NumPy.
    for module in model.modules():
        for name, buffer in module.named_buffers(recurse=False):
            if buffer.dtype == torch.float64:
                setattr(module, name, sent(buffer, device))
    return model.to(device)


def remote_device(model: nn.Module, x: Tensor) -> torch.device | None:
    """The model's device, if `x` is kept on the CPU because that device has no float64."""
    device = device_of(model) if x.is_cpu else None
    return None if device is None or has_float64(device) else device


def run_on(device: torch.device, function: Callable[..., Any], *inputs: Any) -> Any:
    """Sends the inputs to `device`, and the result back to the CPU. Gradients follow both."""
    with following_cpu(device):
        result = function(*tree_map_only(Tensor, lambda tensor: sent(tensor, device), inputs))
    return tree_map_only(Tensor, Tensor.cpu, result)
