"""Adversarial weight perturbation (Wu et al., 2020)."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager

import torch
from torch import Tensor, nn

from ..batch import Batch
from ..errors import ToughenError
from ..models.modes import rewindable_dropout, statistics_held
from ..runtime.patching import changed
from ..runtime.seeding import rewound, seeded
from .base import Loss, Method, Stage, carrying, require_share, require_weight
from .wrapper import MethodWrapper


class AWP(MethodWrapper):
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

        with torch.enable_grad(), rewindable_dropout(model):
            with (
                self._replaying(record),
                rewound(device),
                statistics_held(model),
                self._unrecorded(),
            ):
                loss = self.method(model, batch).loss
            ascent = torch.autograd.grad(loss, moving, allow_unused=True) if moving else ()
            with self._replaying(recall), _perturbed(moving, ascent, self.gamma):
                loss, metrics = self.method(model, batch)
                gradients = torch.autograd.grad(loss, learning, allow_unused=True)
        return Loss(carrying(loss.detach(), zip(learning, gradients, strict=True)), metrics)

    def _replaying(self, replay: Callable[..., Tensor]) -> AbstractContextManager[None]:
        methods = (module for module in self.method.modules() if isinstance(module, Method))
        return changed([(method, "replay", replay) for method in methods])

    def _unrecorded(self) -> AbstractContextManager[None]:
        """ELLE's history must count each step once."""
        return changed(
            [(m, "recording", False) for m in self.modules() if isinstance(m, MethodWrapper)]
        )


@contextmanager
def _perturbed(
    weights: Sequence[Tensor], gradients: Sequence[Tensor | None], gamma: float
) -> Iterator[None]:
    before = [weight.detach().clone() for weight in weights]
    try:
        with torch.no_grad():
            for weight, gradient in zip(weights, gradients, strict=True):
                if gradient is not None:
                    unit = gradient / gradient.norm().clamp_min(1e-30)
                    weight.add_(unit * (gamma * weight.norm()))
        yield
    finally:
        with torch.no_grad():
            for weight, old in zip(weights, before, strict=True):
                weight.copy_(old)
