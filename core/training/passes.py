"""Counts the samples that go through a model, which is a cost that no machine changes."""

from collections import Counter
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn

from ..models.calling import unwrapped

WAYS = ("forward", "backward")


class PassCounter:
    """A backward pass counts if it starts from the logits."""

    def __init__(self) -> None:
        self.counts = Counter(dict.fromkeys(WAYS, 0))
        self.hook = torch.compiler.disable(self._count)

    def on(self, model: nn.Module) -> AbstractContextManager[Any]:
        """Count for a block. TorchScript takes no hooks."""
        if isinstance(model, torch.jit.ScriptModule):
            return nullcontext()
        return model.register_forward_hook(self.hook, with_kwargs=True)

    def _count(self, _: nn.Module, args: tuple[Tensor, ...], named: Any, result: Any) -> None:
        rows, scores = len((*args, *named.values())[0]), unwrapped(result)
        self.counts["forward"] += rows
        if scores.requires_grad:
            scores.register_hook(lambda _: self.counts.update(backward=rows))
