"""Distances between two views of a sample. Each gives one value per sample."""

from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor, nn

from ..arguments import checked
from ..batch import Batch
from ..errors import ToughenError
from ..frequency.spectra import temporal_spectra
from ..models.calling import logits
from ..runtime.precision import at_least_float32
from ..task import Task

Distance = Literal["jsd", "kl", "cosine"]


def distance(name: str, task: Task) -> Callable[[Tensor, Tensor], Tensor]:
    """Between two outputs of this task, the reference first."""
    return {"jsd": task.jsd, "kl": task.divergence, "cosine": cosine}[name]


def require_angle(name: str, model: nn.Module, batch: Batch) -> None:
    if name == "cosine" and logits(model, batch)[0].numel() == 1:
        raise ToughenError("One output has no angle to another; choose consistency jsd or kl.")


@checked
def cosine(first: Tensor, second: Tensor) -> Tensor:
    """One minus the cosine of the angle between the two."""
    return 1 - torch.cosine_similarity(
        first.reshape(len(first), -1), second.reshape(len(first), -1)
    )


@checked
def spectral(
    first: Batch,
    second: Batch,
    weights: Callable[[Tensor], Tensor] | None = None,
    reduction: Literal["mean", "sum"] = "mean",
) -> Tensor:
    """Σₖ wₖ‖DFT(first)ₖ − DFT(second)ₖ‖² along time, over each sample's valid steps.

    The DFT is orthonormal. "mean" divides by the number of valid elements, and "sum" equals
    (1/T)·Σₖ with an unnormalised DFT. Without `weights` no transform is needed, since by
    Parseval's identity the sum over bins equals the sum of squares over time.
    """
    difference = at_least_float32(first.x) - at_least_float32(second.x)
    valid = first.valid
    if weights is None:
        total = (difference if valid is None else difference * valid).square().flatten(1).sum(1)
    else:
        total = difference.new_zeros(len(difference))
        for rows, frequencies, power in temporal_spectra(first.with_inputs(difference)):
            total = total.index_add(0, rows, (power * weights(frequencies)).sum(1))
    if reduction == "sum":
        return total
    if valid is None:
        return total / difference[0].numel()
    return total / valid.expand_as(difference).flatten(1).sum(1).clamp_min(1)


def in_proportion(drift: Tensor, hidden: Batch, harm: Tensor) -> Tensor:
    """A `spectral` drift relative to the hidden states' variance, scaled to the size of `harm`.

    Its weight then means the same for every network, and shrinking the states gains nothing.
    """
    x, dims = at_least_float32(hidden.x), (0, hidden.dim("T", "A spectral distance"))
    valid = torch.ones_like(x) if hidden.valid is None else hidden.valid.expand_as(x)
    count = valid.sum(dims, keepdim=True).clamp_min(1)
    mean = (x * valid).sum(dims, keepdim=True) / count
    relative = drift / ((x - mean).square() * valid / count).sum().clamp_min(1e-20)
    return harm.detach() * relative / relative.detach().clamp_min(1e-20)


def require_frequencies(weights: Callable[[Tensor], Tensor] | None, hidden: Batch) -> None:
    steps = hidden.x.shape[hidden.dim("T", "A spectral distance")]
    frequencies = 2 * torch.arange(steps // 2 + 1, device=hidden.x.device) / steps
    if weights is not None and not weights(frequencies).any():
        raise ToughenError(
            f"The hidden sequence has {steps} steps, so none of its frequencies lies in the band, "
            "and the term wouldn't defend at all. Widen the band, or name an earlier layer."
        )


def divergence(task: Task, scores: Tensor, reference: Tensor) -> Tensor:
    """For classes KL(reference ‖ scores), as an objective that needs no label."""
    return task.divergence(reference, scores)
