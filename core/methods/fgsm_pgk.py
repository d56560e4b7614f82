"""FGSM with prior-guided knowledge (Jia et al., 2024)."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from ..attacks.base import require_positive
from ..batch import Batch
from ..errors import ToughenError
from ..models.calling import logits
from ..models.modes import statistics_held
from ..runtime.devices import widest_float
from ..threats.base import Threat
from .base import Loss, Stage, accuracy, moved_to, require_share, require_weight
from .memory import Memory, WarmStart, recalled


class FGSMPGK(WarmStart):
    """CE(x + δ) + λ·mean (z(x + δ) − z(x + η))², with δ one step from η (Jia et al., 2024).

    Each sample's η follows the momentum of its past gradients. The weights are averaged, but less
    after a step whose attack was weak: one that left a share r of the accuracy at η.

    Args:
        weight: λ.
        momentum: Of the gradients.
        truth: The true class's share of the smoothed label. By default 0.5, or 0.9 for two classes,
            where 0.5 would erase the label.
        threshold: The r from which an attack counts as weak.
        reset: η and the momentum start anew after every so many epochs.
        side: The most pixels to keep along each of H and W in η.
    """

    small_steps = True
    any_task = "It smooths class labels and steers by accuracy; atas is the nearest that doesn't."
    repeatable = False
    average = 0.999

    def __init__(
        self,
        threat: Threat | None = None,
        *,
        weight: float = 5.6,
        momentum: float = 0.3,
        truth: float | None = None,
        threshold: float = 0.82,
        step_size: float = 1.0,
        reset: int = 10,
        side: int = 64,
    ) -> None:
        super().__init__(threat, reset, side)
        require_positive(threshold=threshold, step_size=step_size)
        if truth is not None and not 0 < truth <= 1:
            raise ToughenError(f"truth is a share of the label, above 0 and up to 1, not {truth}.")
        self.weight, self.truth = require_weight("weight", weight), truth
        self.momentum, self.momenta = require_share("momentum", momentum), Memory(side)
        self.threshold, self.step_size = threshold, step_size

    def check(self, model: nn.Module, batch: Batch) -> None:
        classes = logits(model, batch).shape[1]
        if self.truth is not None and self.truth <= 1 / classes:
            raise ToughenError(
                f"With {classes} classes, truth={self.truth} erases the label; raise it."
            )

    def begin_epoch(self, model: nn.Module, stage: Stage) -> None:
        if self.resets(stage):
            self.starts.forget()
            self.momenta.forget()

    def decay(self, metrics: Mapping[str, Tensor], usual: float) -> float | Tensor:
        weakness = metrics["ratio"].to(widest_float(metrics["ratio"].device)) / self.threshold
        return torch.where(weakness < 1, usual, (0.99999 * weakness).clamp_max(1))

    def loss(self, model: nn.Module, batch: Batch) -> Loss:
        region = self.region(batch)
        fresh = region.direction(torch.randn_like(region.x))
        start = region.project(recalled(self.starts.read(batch, region.x), fresh))
        begun = moved_to(batch, region.apply(start).requires_grad_())
        with statistics_held(model), torch.enable_grad():
            before = logits(model, begun)
            loss = self._smoothed(before, batch.targets)
            (gradient,) = torch.autograd.grad(loss, begun.x, retain_graph=True)
        step = region.direction(gradient)
        delta = region.step(start, gradient, self.step_size)
        after = logits(model, moved_to(batch, region.apply(delta)))

        right, left = accuracy(before, batch.y), accuracy(after, batch.y)
        ratio = torch.where(right > 0, left / right, 1)
        gradient = gradient * (step != 0)
        unit = gradient / gradient.abs().sum().clamp_min(1e-30)
        momenta = self.momentum * self.momenta.read(batch, unit) + (2 - ratio) * unit
        self.momenta.write(batch, momenta)
        self.starts.write(batch, region.step(start, momenta, self.step_size))

        drift = (after - before).square().mean()
        metrics = {"accuracy": left, "consistency": drift.detach(), "ratio": ratio}
        return Loss(self._smoothed(after, batch.targets) + self.weight * drift, metrics)

    def _smoothed(self, scores: Tensor, y: Tensor) -> Tensor:
        classes = scores.shape[1]
        truth = self.truth or (0.5 if classes > 2 else 0.9)
        return cross_entropy(scores, y, label_smoothing=(1 - truth) * classes / (classes - 1))
