"""Additions that wrap another method: AWP and ELLE."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import torch
from torch import Tensor, nn

from ..attacks import objectives
from ..batch import Batch, per_sample
from ..errors import ToughenError
from ..model import changed, in_step, logits, statistics_held
from ..noise import Noise
from ..precision import autocast
from ..randomness import rewound, seeded
from ..threats import Threat
from .base import Design, Loss, Method, Stage, carrying, moved_to, require_share, require_weight


class Addition(Method):
    """Stands in for `method`, and passes each of its hooks on."""

    def __init__(self, method: Method) -> None:
        nn.Module.__init__(self)
        self.method = method
        self.defends, self.single_step = method.defends, method.single_step
        self.repeatable, self.average = method.repeatable, method.average
        self.preferred = method.preferred

    @property
    def threat(self) -> Threat | None:
        return self.method.threat

    @threat.setter
    def threat(self, threat: Threat | None) -> None:
        self.method.threat = threat

    def loss(self, model: nn.Module, batch: Batch) -> Loss:
        return self.method.loss(model, batch)

    def check(self, model: nn.Module, batch: Batch) -> None:
        self.method.check(model, batch)

    def design(self, model: nn.Module, batch: Batch) -> Design | None:
        return self.method.design(model, batch)

    def remodel(self, model: nn.Module, design: Design, fetch: bool) -> nn.Module:
        return self.method.remodel(model, design, fetch)

    def files(self) -> dict[str, Path]:
        return self.method.files()

    def begin_epoch(self, model: nn.Module, stage: Stage) -> None:
        self.method.begin_epoch(model, stage)

    def decay(self, metrics: Mapping[str, Tensor], usual: float) -> float:
        return self.method.decay(metrics, usual)


class AWP(Addition):
    """The method's loss at the weights w + v, where v = γ‖w‖·G / ‖G‖ (Wu et al., 2020).

    G is that loss's gradient at w, for each weight of two or more axes. Both passes share their
    perturbations and random draws. The weights are back at w when the loss is returned, and it
    carries the gradient from w + v.

    Args:
        start: The share of the epochs that pass before it begins.
    """

    def __init__(self, method: Method, gamma: float = 0.01, *, start: float = 0.0) -> None:
        if not method.repeatable:
            raise ToughenError(
                "AWP computes a loss twice, and this method's state changes each time that its "
                "loss is computed; leave AWP out."
            )
        super().__init__(method)
        self.gamma, self.start = require_weight("gamma", gamma), require_share("start", start)
        self.active = True

    def begin_epoch(self, model: nn.Module, stage: Stage) -> None:
        super().begin_epoch(model, stage)
        self.active = stage.epoch - 1 >= self.start * stage.epochs

    def forward(self, model: nn.Module, batch: Batch | Sequence[Tensor]) -> Loss:
        if not self.active:
            return self.method(model, batch)
        learning = [w for w in (*model.parameters(), *self.parameters()) if w.requires_grad]
        moving = [w for w in model.parameters() if w.requires_grad and w.ndim > 1]
        device, found = learning[0].device, list[Tensor]()

        def record(search: Callable[[], Tensor]) -> Tensor:
            # A search draws from a source of its own, so that skipping it changes no later draw.
            with seeded(device, int(torch.randint(2**31, ()))):
                found.append(search())
            return found[-1]

        def recall(_: Callable[[], Tensor]) -> Tensor:
            torch.randint(2**31, ())
            return found.pop(0)

        with torch.enable_grad():
            with self._replaying(record), rewound(device), statistics_held(model), self._still():
                loss = self.method(model, batch).loss
            slopes = torch.autograd.grad(loss, moving, allow_unused=True) if moving else ()
            with self._replaying(recall), _nudged(moving, slopes, self.gamma):
                loss, metrics = self.method(model, batch)
                gradients = torch.autograd.grad(loss, learning, allow_unused=True)
        return Loss(carrying(loss.detach(), zip(learning, gradients, strict=True)), metrics)

    def _replaying(self, replay: Callable[..., Tensor]) -> AbstractContextManager[None]:
        methods = (module for module in self.method.modules() if isinstance(module, Method))
        return changed([(method, "replay", replay) for method in methods])

    def _still(self) -> AbstractContextManager[None]:
        """ELLE's history must count each step once."""
        return changed([(m, "recording", False) for m in self.modules() if isinstance(m, ELLE)])


@contextmanager
def _nudged(
    weights: Sequence[Tensor], slopes: Sequence[Tensor | None], gamma: float
) -> Iterator[None]:
    before = [weight.detach().clone() for weight in weights]
    try:
        with torch.no_grad():
            for weight, slope in zip(weights, slopes, strict=True):
                if slope is not None:
                    weight.add_(slope / slope.norm().clamp_min(1e-30) * (gamma * weight.norm()))
        yield
    finally:
        with torch.no_grad():
            for weight, old in zip(weights, before, strict=True):
                weight.copy_(old)


class ELLE(Addition):
    """The method's loss + λ·mean (CE(c) − (1 − t)·CE(a) − t·CE(b))² (Abad Rocamora et al., 2024).

    a and b are random within the budget, and c = (1 − t)·a + t·b. The term keeps the loss linear
    there, which is what a single step relies on.

    Args:
        weight: λ.
        adaptive: Whether λ jumps to `weight` only when the term lies two standard deviations above
            its mean so far, and otherwise shrinks by 1% a step.
    """

    history: Tensor

    def __init__(self, method: Method, weight: float = 1000.0, *, adaptive: bool = False) -> None:
        if isinstance(method, AWP):
            raise ToughenError("AWP must come last; write AWP(ELLE(method)).")
        super().__init__(method)
        self.weight, self.adaptive = require_weight("weight", weight), adaptive
        self.recording = True
        # The number of steps, the sums of the term and of its square, and λ.
        self.register_buffer("history", torch.zeros(4, dtype=torch.float64), persistent=adaptive)

    def loss(self, model: nn.Module, batch: Batch) -> Loss:
        loss, metrics = self.method.loss(model, batch)
        bend = self.bend(model, batch)
        weight = self._adapted(bend.detach()) if self.adaptive else self.weight
        return Loss(loss + weight * bend, metrics | {"nonlinearity": bend.detach()})

    def bend(self, model: nn.Module, batch: Batch) -> Tensor:
        region = self.region(batch)
        first, second = (region.apply(region.start(Noise())) for _ in range(2))
        t = torch.rand(len(batch), device=first.device, dtype=first.dtype)
        views = [
            moved_to(batch, x) for x in (first, second, first.lerp(second, per_sample(t, first)))
        ]
        # The term is far smaller than bfloat16's rounding.
        with statistics_held(model), autocast(first.device, bf16=False):
            found = in_step(model, views, lambda view: (logits(model, view),))
        a, b, c = (objectives.cross_entropy(scores, batch.y) for (scores,) in found)
        return (c - a.lerp(b, t)).square().mean()

    def _adapted(self, bend: Tensor) -> Tensor:
        steps, total, squares, weight = self.history.to(bend.device, copy=True)
        mean = total / steps.clamp_min(1)
        spread = (squares / steps.clamp_min(1) - mean**2).clamp_min(0).sqrt()
        weight = torch.where((steps > 1) & (bend > mean + 2 * spread), self.weight, 0.99 * weight)
        if self.recording:
            self.history.copy_(torch.stack([steps + 1, total + bend, squares + bend**2, weight]))
        return weight.to(bend.dtype)
