"""Wrappers that give an attack what a model hides: its logits, or a gradient."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ..model import as_matrix, call, unwrapped

SQUASHING = {"softmax", "sigmoid", "special_softmax", "special_expit"}
STEPPING = {"round", "floor", "ceil", "trunc", "fix", "sign", "sgn", "detach"}


class Wrapper(nn.Module):
    """Hands the model a copy of the input, which it is free to change in place."""

    def __init__(self, inner: nn.Module) -> None:
        super().__init__()
        self.inner = inner

    def forward(self, x: Tensor, mask: Tensor | None = None, **extras: Tensor) -> Any:
        return self.around(x, lambda inputs: call(self.inner, inputs.clone(), mask, extras))

    def around(self, x: Tensor, run: Callable[[Tensor], Any]) -> Any:
        return run(x)


class Detached(Wrapper):
    """For a model that raises an error when its input asks for a gradient."""

    def around(self, x: Tensor, run: Callable[[Tensor], Any]) -> Any:
        with torch.no_grad():
            return run(x.detach())


class Unsquashed(Wrapper):
    """Logits from a model that returns probabilities.

    If the output comes straight from a softmax or a sigmoid, its argument is taken, because a
    saturated probability has lost what the attack needs. Otherwise it is the logarithm.
    """

    def around(self, x: Tensor, run: Callable[[Tensor], Any]) -> Any:
        with _LastSquash() as seen:
            result = unwrapped(run(x))
        if seen.before is not None and seen.is_source_of(result):
            return as_matrix(seen.before, len(x))
        chances = as_matrix(result, len(x))
        if chances.shape[1] == 1:
            chances = torch.cat([1 - chances, chances], dim=1)
        return (chances + torch.finfo(chances.dtype).tiny).log()


class StraightThrough(Wrapper):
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


class Reversed(Wrapper):
    """The same outputs, with the gradient's sign turned round."""

    def around(self, x: Tensor, run: Callable[[Tensor], Any]) -> Any:
        return run(x.detach() - (x - x.detach()))


class _LastSquash(TorchFunctionMode):
    before: Tensor | None = None
    after: Tensor

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **(kwargs or {}))
        if getattr(func, "__name__", "") in SQUASHING and args:
            self.before, self.after, self.version = args[0], result, result._version
        return result

    def is_source_of(self, result: Tensor) -> bool:
        same = result.data_ptr() == self.after.data_ptr() and result.numel() == self.after.numel()
        return same and result._version == self.version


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
