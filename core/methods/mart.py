"""Misclassification-aware adversarial training (Wang et al., 2020)."""

import warnings

from torch import nn
from torch.nn.functional import cross_entropy

from ..batch import Batch
from ..models.calling import logits
from ..task import kl
from ..threats.base import Threat
from .adversarial import on_cross_entropy
from .base import Loss, Method, accuracy, require_weight


class MART(Method):
    """−log q_y − log(1.0001 − max q_k) + β·(1 − p_y)·KL(p ‖ q) (Wang et al., 2020).

    p = p(x) and q = p(x + δ), k is a wrong class, and δ maximises CE in eval mode.

    Args:
        step_size: As a share of ε; by default 2.5 / steps.
    """

    any_task = "Its loss weighs the likeliest wrong class; trades is the nearest that needs none."

    def __init__(
        self,
        threat: Threat | None = None,
        *,
        beta: float = 5.0,
        steps: int = 10,
        step_size: float | None = None,
    ) -> None:
        super().__init__(threat)
        self.beta = require_weight("beta", beta)
        self.attack = on_cross_entropy(steps, step_size)

    def loss(self, model: nn.Module, batch: Batch) -> Loss:
        if batch.soft is not None:
            warnings.warn("MART takes no soft labels, and uses their argmax.", stacklevel=1)
        start, truth = self.region(batch).small_start(), batch.y[:, None]
        attacked = self.perturb(model, batch, self.attack, start=start, eval_mode=True)
        clean, scores = logits(model, batch), logits(model, attacked)
        rival = scores.softmax(1).scatter(1, truth, 0).amax(1)
        boosted = cross_entropy(scores, batch.y) - (1.0001 - rival).log().mean()
        shift = ((1 - clean.softmax(1).gather(1, truth)[:, 0]) * kl(clean, scores)).mean()
        metrics = {"accuracy": accuracy(scores, batch.y), "consistency": shift.detach()}
        return Loss(boosted + self.beta * shift, metrics)
