"""Activation checkpointing for anyone's model: each block runs again in the backward pass."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import nn
from torch.utils.checkpoint import checkpoint

from ..errors import ToughenError
from ..models.modes import buffer_copies
from ..runtime.patching import changed


@contextmanager
def checkpointed(model: nn.Module) -> Iterator[None]:
    if not (found := blocks(model)):
        raise ToughenError(
            "train.checkpointing needs blocks: modules of several layers, in a Sequential or a "
            "ModuleList. This model has none; group its layers, or lower train.batch_size."
        )
    own = {block: vars(block).get("forward") for block in found}
    # The compiler refuses a checkpoint that restores modes and buffers.
    eagerly = torch.compiler.disable(_recomputed)
    try:
        for block in found:
            vars(block)["forward"] = partial(eagerly, block, block.forward)
        yield
    finally:
        for block, forward in own.items():
            del vars(block)["forward"]
            vars(block).update({"forward": forward} if forward else {})


def blocks(module: nn.Module) -> list[nn.Module]:
    """The outermost members of lists that hold several layers with weights, and aren't lists."""
    listed, found = isinstance(module, nn.Sequential | nn.ModuleList), []
    for child in module.children():
        inside = blocks(child)
        layers = sum(any(True for _ in m.parameters(recurse=False)) for m in child.modules())
        stage = isinstance(child, nn.ModuleList) or (isinstance(child, nn.Sequential) and inside)
        found += [child] if listed and layers > 1 and not stage else inside
    return list(dict.fromkeys(found))


def _recomputed(block: nn.Module, forward: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    if not torch.is_grad_enabled():
        return forward(*args, **kwargs)
    # The second pass has the first one's modes, and copies of the buffers as that found them.
    names = ("training", "track_running_stats")
    modes = [(m, n, getattr(m, n)) for m in block.modules() for n in names if hasattr(m, n)]
    contexts = nullcontext(), changed(modes + buffer_copies(block))

    def on_copies(*inputs: Any) -> Any:
        """A block that works in place would spoil the inputs that are kept for its second pass."""
        return forward(*(x.clone() if torch.is_tensor(x) else x for x in inputs), **kwargs)

    return checkpoint(on_copies, *args, use_reentrant=False, context_fn=lambda: contexts)
