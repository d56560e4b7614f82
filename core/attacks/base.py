"""The contract of an attack."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from ..batch import Batch
from ..errors import ToughenError
from ..models.embedding import embedded
from ..models.hooks import class_names
from ..models.modes import evaluating, exclusive, frozen
from ..runtime.rng import Noise
from ..threats.base import Threat, require_threat
from ..threats.regions import Ball
from .goal import Target
from .objectives import margin
from .oracle import Oracle
from .problem import BestSoFar, Problem

PRUNE_EVERY = 2


class Attack(ABC):
    """The inner maximisation: searches a threat for inputs that the model gets wrong."""

    @abstractmethod
    def search(self, problem: Problem) -> None:
        """Score perturbations with `problem.logits` or `problem.probe`; it keeps the best."""

    @property
    def name(self) -> str:
        return type(self).__name__.lower()

    def rank(self, logits: Tensor, y: Tensor) -> Tensor:
        """What makes one perturbation better than another, when the attack is called alone."""
        return margin(logits, y)

    def adaptations(self, batch: Batch, classes: int) -> list[str]:
        """Where the published attack has to be changed for this data."""
        return []

    def __call__(
        self,
        model: nn.Module,
        batch: Batch | Sequence[Tensor],
        threat: Threat,
        *,
        seed: int | None = None,
        target: Any = None,
    ) -> Tensor:
        """Each sample's best perturbation δ, found with the model in eval mode.

        With a seed, random draws follow each sample's index and torch's generator is left alone.
        With a `target`, as for `evaluate`, it searches for that answer and not for any wrong one.
        """
        require_threat(threat)
        with torch.inference_mode(False), exclusive(model), evaluating(model), frozen(model):
            with torch.no_grad():
                # Tensors that were made in inference mode can't take part in a gradient.
                batch = embedded(model, Batch.of(batch).map(torch.clone))
            threat.check(batch)
            oracle, noise = Oracle(model), None if seed is None else Noise.keyed(seed, batch)
            if target is not None:
                rows = torch.arange(len(batch))
                batch = replace(batch, y=torch.zeros_like(batch.y), index=rows.to(batch.y.device))
                wanted = Target.of(target, class_names(model), rows)
                wanted.check(batch, oracle.logits(batch[:2]).shape[1])
                oracle = replace(oracle, target=wanted)
            best = BestSoFar(batch, self.rank)
            self.search(Problem.of(oracle, batch, threat.bind(batch), noise, best))
        return best.delta


def as_ball(problem: Problem, attack: str) -> Ball:
    if not isinstance(problem.region, Ball):
        raise ToughenError(
            f"{attack} needs an L∞, L2 or L1 threat; for any other, use PGD or APGD."
        )
    return problem.region


def require_positive(**settings: float | None) -> None:
    for name, value in settings.items():
        if value is not None and not value > 0:
            raise ToughenError(f"{name} must be above 0, not {value}.")
