"""Token ids reach attacks and methods as the model's embeddings."""

from dataclasses import replace

from torch import nn

from ..batch import Batch


def holds_tokens(model: nn.Module, batch: Batch) -> bool:
    return not batch.x.is_floating_point() and callable(getattr(model, "embed", None))


def embedded(model: nn.Module, batch: Batch) -> Batch:
    """A batch of tokens as the model's embeddings, shaped (N, T, C). Any other stays as it is."""
    if not holds_tokens(model, batch):
        return batch
    return replace(batch, x=model.embed(batch.x), axes="TC", tokens=batch.x)  # type: ignore[operator]
