"""Counts the samples that go through a model, which is a cost that no machine changes."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from ..models.calling import unwrapped

WAYS = ("forward", "backward")


@contextmanager
def counted(model: nn.Module) -> Iterator[Counter[str]]:
    """A pass backward counts if it starts from the logits. TorchScript takes no hooks."""
    counts = Counter(dict.fromkeys(WAYS, 0))

    @torch.compiler.disable
    def count(_: nn.Module, args: tuple[Tensor, ...], named: dict[str, Any], result: Any) -> None:
        rows, scores = len((*args, *named.values())[0]), unwrapped(result)
        counts["forward"] += rows
        if scores.requires_grad:
            scores.register_hook(lambda _: counts.update(backward=rows))

    if isinstance(model, torch.jit.ScriptModule):
        yield counts
        return
    with model.register_forward_hook(count, with_kwargs=True):
        yield counts
