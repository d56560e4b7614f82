"""A model's answers on a few fixed inputs, by which it is told from another model."""

from dataclasses import replace
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from ..batch import Batch
from ..data.samples import sample_across_classes
from ..evaluation.probing.isolation import isolated
from ..models.black_box import box_in
from ..models.calling import as_outputs, call, placement
from ..models.embedding import embedded
from ..models.own_precision import in_float32
from ..runtime.precision import tf32

if TYPE_CHECKING:
    from .plan import Plan

# A black box may give only labels, each of which tells little, so its probe is larger.
SAMPLES, BOX_SAMPLES = 4, 32
# Of the answers' standard deviation, since another processor rounds differently.
TOLERANCE = 1e-3
# A random network's answers may differ by this multiple of the most that so many repeats do.
NOISE_FACTOR, REPEATS = 2, 12


def answers(model: nn.Module, plan: "Plan", seed: int = 0) -> Tensor:
    """The outputs on some test samples and on mixtures of them. `seed` is for random models."""
    boxed, generator = box_in(model) is not None, torch.Generator().manual_seed(0)
    samples = sample_across_classes(plan.test, BOX_SAMPLES if boxed else SAMPLES, seed=0)
    batch = samples.batch(torch.randperm(len(samples), generator=generator))
    x, other = batch.x, batch.x.roll(1, 0)
    inputs = [x]
    if x.is_floating_point():
        # Blends cross the decision boundary, where a retrained model answers differently.
        inputs.append(x.lerp(other, 0.45))
    if x.is_floating_point() and boxed:
        # Two models can split a blend alike, though they rely on different features.
        swaps = torch.rand(2, *x.shape, generator=generator) < 0.5
        inputs += [x.lerp(other, 0.3), *(x.where(kept, other) for kept in swaps)]
    return outputs(model, [replace(batch, x=each) for each in inputs], plan, seed)


@torch.no_grad()
def outputs(model: nn.Module, batches: list[Batch], plan: "Plan", seed: int = 0) -> Tensor:
    """In float32 at least, since a lower precision rounds by the device and the batch size."""
    device, dtype = placement(model)
    size, found = plan.recipe.eval_config.fixed_batch_size, []
    parts = [batch[at : at + size] for batch in batches for at in range(0, len(batch), size)]
    with tf32(False), isolated(model, device or torch.device("cpu"), seed) as running:
        parts = [embedded(running, part.to(device or part.x.device)) for part in parts]
        exact = running if box_in(model) else in_float32(running, parts[0])
        for part in parts:
            x = part.x.to(torch.promote_types(dtype or part.x.dtype, part.x.dtype), copy=True)
            found.append(as_outputs(call(exact, x, part.mask, part.extras), len(x)).flatten(1))
    return torch.cat(found).cpu().double()


def agree(first: Tensor, second: Tensor, noise: float = 0) -> bool:
    allowed = max(noise, TOLERANCE * float(first.nan_to_num(0, 0, 0).std(correction=0)))
    return first.shape == second.shape and first.allclose(second, atol=allowed, equal_nan=True)


def noise_of(model: nn.Module, plan: "Plan", usual: Tensor) -> float:
    """How far a network's own randomness may move an answer from the `usual` one.

    A black box gets no such allowance, since its answers may be all that is known of it.
    """
    if box_in(model):
        return 0
    repeats = torch.stack([answers(model, plan, seed) for seed in range(1, REPEATS + 1)])
    return NOISE_FACTOR * float((repeats - usual).nan_to_num(0, 0, 0).abs().max())
