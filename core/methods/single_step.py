"""Single-step methods that choose their start with more care than FAST-AT does."""

from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from ..attacks import objectives
from ..attacks.base import require_positive
from ..attacks.oracle import Oracle
from ..batch import Batch, per_sample
from ..errors import ToughenError
from ..model import evaluating, frozen, logits, statistics_held
from ..noise import Noise
from ..regions import Region
from ..threats import Threat
from .base import (
    Loss,
    Method,
    Stage,
    accuracy,
    classification,
    moved_to,
    require_share,
    require_weight,
)
from .memory import Memory, recalled


class NFGSM(Method):
    """CE(x + η + α·sign g), with η uniform within kε and no projection (de Jorge et al., 2022).

    Args:
        noise: k.
        step_size: α, as a share of ε.
    """

    single_step = True

    def __init__(
        self, threat: Threat | None = None, *, noise: float = 2.0, step_size: float = 1.0
    ) -> None:
        super().__init__(threat)
        require_positive(step_size=step_size)
        self.noise, self.step_size = require_weight("noise", noise), step_size

    def loss(self, model: nn.Module, batch: Batch) -> Loss:
        region = self.region(batch)
        delta = self.once(lambda: self._search(model, batch, region))
        return classification(model, moved_to(batch, region.apply(delta)))

    def _search(self, model: nn.Module, batch: Batch, region: Region) -> Tensor:
        start = region.apply(self.noise * region.start(Noise())) - region.x
        return start + self.step_size * region.direction(_gradient(model, batch, region, start))


class _Remembering(Method):
    """Each sample starts from where its last epoch left it, and afresh every few epochs."""

    single_step = True

    def __init__(self, threat: Threat | None, reset: int, side: int) -> None:
        super().__init__(threat)
        require_positive(reset=reset, side=side)
        self.reset, self.starts = reset, Memory(side)

    def resets(self, stage: Stage) -> bool:
        return stage.epoch % self.reset == 1 % self.reset


class ATAS(_Remembering):
    """CE(x + δ), one step on from the sample's last δ, in eval mode (Huang et al., 2023).

    The step is α = 2ε / (1 + √v / c), where v is a moving mean of the sample's squared gradient.

    Args:
        c: The size of gradient, of the mean loss over 128 samples, at which α is ε.
        step_range: The least and the most α, as shares of ε.
        momentum: Of v.
        warmup: Epochs in which α is ε, and v is left alone.
        reset: δ is drawn anew after every so many epochs, but not for the last.
        side: The most pixels to keep along each side of a picture's δ.
    """

    def __init__(
        self,
        threat: Threat | None = None,
        *,
        c: float = 0.01,
        step_range: tuple[float, float] = (0.5, 1.75),
        momentum: float = 0.5,
        warmup: int = 5,
        reset: int = 10,
        side: int = 64,
    ) -> None:
        super().__init__(threat, reset, side)
        require_positive(c=c)
        if not 0 < step_range[0] <= step_range[1]:
            raise ToughenError(f"step_range must be (least, most) above 0, not {step_range}.")
        self.c, self.step_range, self.warmup = c, step_range, warmup
        self.momentum, self.squares = require_share("momentum", momentum), Memory()
        self.adaptive = True

    def begin_epoch(self, model: nn.Module, stage: Stage) -> None:
        self.adaptive = stage.epoch > self.warmup
        if self.resets(stage) and stage.epoch < stage.epochs:
            self.starts.forget()

    def step_sizes(self, squares: Tensor) -> Tensor:
        return (2 / (1 + squares.sqrt() / self.c)).clamp(*self.step_range)

    def loss(self, model: nn.Module, batch: Batch) -> Loss:
        region = self.region(batch)
        delta = self.once(lambda: self._search(model, batch, region))
        return classification(model, moved_to(batch, region.apply(delta)))

    def _search(self, model: nn.Module, batch: Batch, region: Region) -> Tensor:
        start = region.project(recalled(self.starts.read(batch, region.x), region.start(Noise())))
        with evaluating(model):
            gradient = _gradient(model, batch, region, start)
        step = region.direction(gradient)
        latest = ((step != 0) * gradient / 128).square().flatten(1).sum(1)
        squares = self.squares.read(batch, latest)
        if self.adaptive:
            self.squares.write(batch, squares := latest.lerp(squares, self.momentum))
            step = step * per_sample(self.step_sizes(squares), step)
        self.starts.write(batch, delta := region.project(start + step))
        return delta


class FGSMPGK(_Remembering):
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
        side: The most pixels to keep along each side of a picture's η.
    """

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

    def decay(self, metrics: Mapping[str, Tensor], usual: float) -> float:
        weakness = float(metrics["ratio"]) / self.threshold
        return usual if weakness < 1 else min(1.0, 0.99999 * weakness)

    def loss(self, model: nn.Module, batch: Batch) -> Loss:
        region = self.region(batch)
        fresh = region.direction(torch.randn_like(region.x))
        start = region.project(recalled(self.starts.read(batch, region.x), fresh))
        begun = moved_to(batch, region.apply(start).requires_grad_())
        with statistics_held(model), torch.enable_grad():
            before = logits(model, begun)
            (gradient,) = torch.autograd.grad(
                self._smoothed(before, batch.y), begun.x, retain_graph=True
            )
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
        return Loss(self._smoothed(after, batch.y) + self.weight * drift, metrics)

    def _smoothed(self, scores: Tensor, y: Tensor) -> Tensor:
        classes = scores.shape[1]
        truth = self.truth or (0.5 if classes > 2 else 0.9)
        return cross_entropy(scores, y, label_smoothing=(1 - truth) * classes / (classes - 1))


def _gradient(model: nn.Module, batch: Batch, region: Region, delta: Tensor) -> Tensor:
    with frozen(model):
        moved = batch.with_inputs(region.apply(delta))
        return Oracle(model).probe(moved, objectives.cross_entropy, batch.y).gradient
