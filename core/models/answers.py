"""A model's clean outputs on a whole data set."""

import torch
from torch import Tensor, nn

from ..data.samples import Samples, WithoutTargets, by_length, length_order
from ..runtime.seeding import seeded
from .calling import first_pass, placement
from .modes import evaluating


def answers(model: nn.Module, samples: Samples, batch_size: int, flat: bool = True) -> Tensor:
    """The model's outputs under the samples' task, on the CPU. If `flat`, as (N, outputs)."""
    # Class numbers stand for missing targets, so that the outputs needn't have their shape.
    blank = WithoutTargets(samples, samples.task)
    device, dtype = placement(model)
    found = []
    with torch.no_grad(), evaluating(model), seeded(device or torch.device("cpu"), "answers"):
        for batch in by_length(blank).batches(batch_size):
            batch = batch.to(device or batch.x.device)
            if dtype and batch.x.is_floating_point():
                batch = batch.with_inputs(batch.x.to(dtype))
            found.append(first_pass(model, batch).cpu())
    outputs = torch.cat(found)[length_order(blank).argsort()]
    return outputs.flatten(1) if flat else outputs
