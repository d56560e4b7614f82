"""BPDA (Athalye et al., 2018): a gradient through steps that have none."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from .wrappers import Wrapper

STEPPING = {"round", "floor", "ceil", "trunc", "fix", "sign", "sgn", "detach"}


class BPDA(Wrapper):
    """The same outputs, differentiated as if steps that stop the gradient were the identity.

    That covers rounding and detaching anywhere. It also covers any preprocessing, even outside
    torch, that hands a submodule a tensor of the input's shape with no gradient. This is BPDA
    (Athalye et al., 2018).
    """

    def around(self, x: Tensor, run: Callable[[Tensor], Any]) -> Any:
        with self._reattached(x), _PassThrough():
            return run(x)

    @contextmanager
    def _reattached(self, x: Tensor) -> Iterator[None]:
        zero = x - x.detach()

        def reattach(_: nn.Module, args: tuple[Any, ...]) -> tuple[Any, ...] | None:
            first = args[0] if args else None
            cut = (
                isinstance(first, Tensor) and first.is_floating_point() and not first.requires_grad
            )
            if not cut or args[0].numel() != x.numel():
                return None
            return (args[0] + zero.reshape(args[0].shape), *args[1:])

        eager = [m for m in self.inner.modules() if not isinstance(m, torch.jit.ScriptModule)]
        hooks = [module.register_forward_pre_hook(reattach) for module in eager]
        try:
            yield
        finally:
            for hook in hooks:
                hook.remove()


class Watched(Wrapper):
    """Notes whether the model takes a step that stops the gradient."""

    stepped = False

    def around(self, x: Tensor, run: Callable[[Tensor], Any]) -> Any:
        with _PassThrough(only_watch=True) as mode:
            result = run(x)
        self.stepped |= mode.stepped
        return result


class _PassThrough(TorchFunctionMode):
    def __init__(self, only_watch: bool = False) -> None:
        super().__init__()
        self.only_watch, self.stepped = only_watch, False

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(func, "__name__", "")
        if name in ("numpy", "__array__") and not self.only_watch:
            args = (args[0].detach(), *args[1:])
        result = func(*args, **(kwargs or {}))
        if name in STEPPING and args and args[0].requires_grad:
            self.stepped = True
            return result if self.only_watch else result.detach() + (args[0] - args[0].detach())
        return result
