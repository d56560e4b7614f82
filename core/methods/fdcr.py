"""Frequency-domain consistency regularisation (Mao & Wilson)."""

from functools import partial
from typing import Literal

import torch
from torch import Tensor, nn

from ..batch import Batch, along
from ..data.tokens import counterparts
from ..errors import require_choice
from ..frequency.weightings import BandWeights, LearnedWeights
from ..models.calling import in_step
from ..models.hidden import Tap
from ..threats.base import Threat
from .adversarial import on_cross_entropy
from .base import Loss, Method, fitting, require_weight
from .consistency import in_proportion, require_frequencies, spectral

BETA = 3.0


class FDCR(Method):
    """CE(x) + λ·Σₖ wₖ‖DFT(h(x))ₖ − DFT(h(x + δ))ₖ‖², on the hidden sequence h, with δ from PGD.

    With uniform weights the DFT changes nothing: the term is the squared distance between the two
    hidden sequences. The views differ in δ alone: they share their batch statistics if the model
    has any, and otherwise their dropout masks. Where words are edited, each step is compared with
    the one that stands in its place.

    Args:
        weight: λ. "auto" needs no tuning: at each step it is whatever makes the term as large as
            β·KL(p(x) ‖ p(x + δ)), and the term is taken relative to the hidden states' variance.
        weighting: wₖ. Frequencies are shares of the Nyquist frequency.
        cutoff: Where "low-pass" ends and "high-pass" begins.
        band: The frequencies that "band" keeps.
        reduction: "mean" divides the term by valid steps × features. "sum" is the paper's formula
            as written, under which its λ = 1 gives a constant classifier.
        adversarial_ce: The weight of an added CE(x + δ), which the paper's loss lacks.
        step_size: As a share of ε; by default 2.5 / steps.
        layer: The submodule whose output is h, for a model that doesn't mark one.
        layer_axes: That output's axes, such as "TC", where they can't be told.
    """

    any_task = True

    def __init__(
        self,
        threat: Threat | None = None,
        *,
        weight: float | Literal["auto"] = "auto",
        weighting: Literal["uniform", "low-pass", "high-pass", "band", "learned"] = "uniform",
        cutoff: float = 0.25,
        band: tuple[float, float] = (0.25, 0.75),
        reduction: Literal["mean", "sum"] = "mean",
        adversarial_ce: float = 0.0,
        steps: int = 10,
        step_size: float | None = None,
        layer: str | None = None,
        layer_axes: str | None = None,
    ) -> None:
        super().__init__(threat)
        self.weight = weight if weight == "auto" else require_weight("weight", weight)
        self.reduction = reduction
        self.adversarial_ce = require_weight("adversarial_ce", adversarial_ce)
        self.attack = on_cross_entropy(steps, step_size)
        self.tap = Tap(layer, layer_axes)
        bands = {"low-pass": (0.0, cutoff), "high-pass": (cutoff, 1.0), "band": band}
        require_choice("weighting", weighting, "uniform", *bands, "learned")
        self.weights: nn.Module | None = (
            BandWeights(*bands[weighting]) if weighting in bands else None
        )
        if weighting == "learned":
            self.weights = LearnedWeights()

    def check(self, model: nn.Module, batch: Batch) -> None:
        require_frequencies(self.weights, self.tap(model, batch)[1])

    def loss(self, model: nn.Module, batch: Batch) -> Loss:
        attacked = self.perturb(model, batch, self.attack)
        if edited := attacked.tokens is not batch.tokens:  # The two get one length.
            batch = Batch.join([batch, attacked])[: len(batch)]
        both = in_step(model, [batch, attacked], partial(self.tap, model))
        (scores, hidden), (attacked_scores, moved) = both
        moved = _aligned(moved, counterparts(batch, attacked)) if edited else moved
        drift = spectral(hidden, moved, self.weights, self.reduction).mean()
        loss, metrics = fitting(scores, batch)
        if isinstance(self.weight, str):
            harm = batch.task.divergence(scores, attacked_scores).mean()
            loss = loss + BETA * in_proportion(drift, hidden, harm)
        else:
            loss = loss + self.weight * drift
        if self.adversarial_ce:
            loss = loss + self.adversarial_ce * fitting(attacked_scores, batch).loss
        return Loss(loss, metrics | {"consistency": drift.detach()})


def _aligned(hidden: Batch, places: Tensor) -> Batch:
    """Its steps at `places`, which count tokens. Under a stride, the steps are fewer."""
    time = hidden.dim("T", "FDCR")
    steps, tokens = hidden.x.shape[time], places.shape[1]
    places = (
        places[:, torch.arange(steps, device=places.device) * tokens // steps] * steps // tokens
    )
    return hidden.with_inputs(hidden.x.take_along_dim(along(places, time, hidden.x), time))
