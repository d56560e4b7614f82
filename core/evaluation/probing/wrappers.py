"""Wrappers that give an attack what a model hides: its logits, or a gradient."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode

from ...models.calling import as_matrix, call, unwrapped

SQUASHING = {"softmax", "sigmoid", "special_softmax", "special_expit"}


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
