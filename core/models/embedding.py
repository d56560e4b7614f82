"""Token ids reach attacks and methods as the model's embeddings."""

from dataclasses import replace
from functools import partial

from torch import nn

from ..batch import Batch
from .devices import remote_device, run_on
from .hooks import Hooks


def holds_tokens(model: nn.Module, batch: Batch) -> bool:
    return not batch.x.is_floating_point() and Hooks.of(model).embed is not None


def embedded(model: nn.Module, batch: Batch) -> Batch:
    """A batch of tokens as the model's embeddings, shaped (N, T, C). Any other stays as it is."""
    if batch.x.is_floating_point() or (embed := Hooks.of(model).embed) is None:
        return batch
    if device := remote_device(model, batch.x):
        embed = partial(run_on, device, embed)
    return replace(batch, x=embed(batch.x), axes="TC", tokens=batch.x, embed=embed)
