"""Local linearity as a regulariser (Abad Rocamora et al., 2024)."""

import torch
from torch import Tensor, nn

from ..batch import Batch, per_sample, sent
from ..errors import ToughenError
from ..models.calling import in_step, logits
from ..models.modes import statistics_held
from ..runtime.precision import autocast
from ..runtime.rng import Noise
from .awp import AWP
from .base import Loss, Method, moved_to, require_weight
from .wrapper import MethodWrapper


class ELLE(MethodWrapper):
    """The method's loss + λ·mean (CE(c) − (1 − t)·CE(a) − t·CE(b))² (Abad Rocamora et al., 2024).

    a and b are random within the budget, and c = (1 − t)·a + t·b. The term keeps the loss linear
    there, which is what a single step relies on.

    Args:
        weight: λ.
        adaptive: Whether λ jumps to `weight` only when the term lies two standard deviations above
            its mean so far, and otherwise shrinks by 1% a step.
    """

    history: Tensor

    small_steps = True

    def __init__(self, method: Method, weight: float = 1000.0, *, adaptive: bool = False) -> None:
        if isinstance(method, AWP):
            raise ToughenError("AWP must come last; write AWP(ELLE(method)).")
        super().__init__(method)
        self.weight, self.adaptive = require_weight("weight", weight), adaptive
        # The number of steps, the sums of the term and of its square, and λ.
        self.register_buffer("history", torch.zeros(4, dtype=torch.float64), persistent=adaptive)

    def loss(self, model: nn.Module, batch: Batch) -> Loss:
        loss, metrics = self.method.loss(model, batch)
        nonlinearity = self.nonlinearity(model, batch)
        weight = self._adapted(nonlinearity.detach()) if self.adaptive else self.weight
        return Loss(loss + weight * nonlinearity, metrics | {"nonlinearity": nonlinearity.detach()})

    def nonlinearity(self, model: nn.Module, batch: Batch) -> Tensor:
        region = self.region(batch)
        first, second = (region.apply(region.start(Noise())) for _ in range(2))
        t = torch.rand(len(batch), device=first.device, dtype=first.dtype)
        between = first.lerp(second, per_sample(t, first))
        views = [moved_to(batch, x) for x in (first, second, between)]
        # The term is far smaller than bfloat16's rounding.
        with statistics_held(model), autocast(first.device, bf16=False):
            found = in_step(model, views, lambda view: (logits(model, view),))
        a, b, c = (batch.task.loss(scores, batch.y) for (scores,) in found)
        return (c - a.lerp(b, t)).square().mean()

    def _adapted(self, nonlinearity: Tensor) -> Tensor:
        steps, total, squares, weight = sent(self.history, nonlinearity.device).clone()
        mean = total / steps.clamp_min(1)
        spread = (squares / steps.clamp_min(1) - mean**2).clamp_min(0).sqrt()
        weight = torch.where(
            (steps > 1) & (nonlinearity > mean + 2 * spread), self.weight, 0.99 * weight
        )
        if self.recording:
            self.history.copy_(
                torch.stack([steps + 1, total + nonlinearity, squares + nonlinearity**2, weight])
            )
        return weight.to(nonlinearity.dtype)
