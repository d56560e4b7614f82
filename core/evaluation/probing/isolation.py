"""Takes a user's model for an evaluation, and gives it back as it was."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

import torch
from torch import nn

from ...models.modes import evaluating, exclusive, frozen
from ...models.own_precision import in_own_precision
from ...runtime.patching import Settings, changed
from ...runtime.precision import Float32Flags, ProductErrors, autocast, tf32
from ...runtime.seeding import seeded


@contextmanager
def isolated(model: nn.Module, device: torch.device, seed: int) -> Iterator[nn.Module]:
    """The model in eval mode. Afterwards it is as it was, and so is the RNG.

    It runs in its own precision, and all else in the block in full precision.
    """
    while isinstance(model, nn.DataParallel | nn.parallel.DistributedDataParallel):
        model = model.module
    # A model that Accelerate has prepared stays in low precision, whatever encloses it.
    wrapped = [module for module in model.modules() if "_original_forward" in vars(module)]
    prepared: Settings = [(module, "forward", module.forward) for module in wrapped]
    flags = Float32Flags.current()
    shortened = flags.errors(device) != ProductErrors()
    # A compiled model allows one backward pass for each forward one, and recompiles for each size.
    compiled = "torch._dynamo" in sys.modules
    with (
        exclusive(model),
        torch.compiler.set_stance("force_eager") if compiled else nullcontext(),
        _buffers_restored(model),
        changed([(module, "forward", module._original_forward) for module in wrapped]),
        evaluating(model),
        frozen(model),
        seeded(device, seed, "evaluation"),
        autocast(device, bf16=False),
        tf32(False),
        in_own_precision(model, flags if shortened else None, prepared) as running,
    ):
        yield running


@contextmanager
def _buffers_restored(model: nn.Module) -> Iterator[None]:
    held = [
        (module, name, buffer, buffer.clone())
        for module in model.modules()
        for name, buffer in module.named_buffers(recurse=False)
        if buffer.layout == torch.strided
    ]
    try:
        yield
    finally:
        for module, name, buffer, before in held:
            setattr(module, name, buffer)
            if buffer.grad_fn is not None:  # A restored gradient reached what was written to it.
                buffer.detach_()
            if not torch.equal(buffer, before):
                buffer.copy_(before)
