"""Takes out what a model's own forward does in half precision: casts, and autocast."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..batch import Batch
from ..runtime.precision import autocast
from .calling import call, logits
from .widening import HALVES

CASTS = ("half", "bfloat16", "to", "type", "type_as")


class Unrounded(nn.Module):
    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: Tensor, /, mask: Tensor | None = None, **extras: Tensor) -> Any:
        with _InFloat32(x.device):
            return call(self.inner, x, mask, extras)


def uses_half(model: nn.Module, example: Batch) -> bool:
    """Whether a pass makes any tensor in half precision."""
    with _Watching() as watching, torch.no_grad():
        logits(model, example)
    return watching.seen


def _is_half(value: Any) -> bool:
    return isinstance(value, Tensor) and value.dtype in HALVES


class _Watching(TorchFunctionMode):
    seen = False

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **kwargs or {})
        self.seen |= _is_half(result)
        return result


class _InFloat32(TorchFunctionMode):
    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.device = device

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        with autocast(self.device, bf16=False):
            result = func(*args, **kwargs or {})
        if not _is_half(result):
            return result
        source = args[0] if getattr(func, "__name__", "") in CASTS else result
        return source.to(result.device, torch.float32)
