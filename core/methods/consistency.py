"""Distances between two views of a sample. Each gives one value per sample."""

import math
from collections.abc import Callable
from typing import Literal

import torch
from torch import Tensor

from ..batch import Batch
from ..frequency.spectra import temporal_spectra
from ..runtime.precision import at_least_float32


def kl(first: Tensor, second: Tensor) -> Tensor:
    """KL(softmax(first) ‖ softmax(second)), from logits."""
    return _kl(first.log_softmax(1), second.log_softmax(1))


def jsd(first: Tensor, second: Tensor) -> Tensor:
    """The Jensen-Shannon divergence between the two softmaxes, from logits."""
    log_p, log_q = first.log_softmax(1), second.log_softmax(1)
    log_mean = torch.logaddexp(log_p, log_q) - math.log(2)
    return (_kl(log_p, log_mean) + _kl(log_q, log_mean)) / 2


def cosine(first: Tensor, second: Tensor) -> Tensor:
    """One minus the cosine of the angle between the two."""
    return 1 - torch.cosine_similarity(first.flatten(1), second.flatten(1))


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


def _kl(log_p: Tensor, log_q: Tensor) -> Tensor:
    # Staying with logarithms keeps the loss and its gradient finite when a probability underflows.
    return (log_p.exp() * (log_p - log_q)).sum(1)


def divergence(scores: Tensor, reference: Tensor) -> Tensor:
    """KL(reference ‖ scores), as an objective that needs no label."""
    return kl(reference, scores)
