"""Holds a model to the clean answers that it gave before training, and within a clean cost."""

import math
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor, nn

from ..batch import Batch
from ..models.calling import logits
from ..models.modes import evaluating
from ..models.opening import copied
from .ema import snapshot
from .validation import Epoch

# The part of each batch that the anchor sees at its usual weight.
PART = 0.25
# Steering aims at this share of the limit, since the test samples won't behave exactly alike.
AIM = 2 / 3
# The most doublings of the anchor's weight, and the most that one check adds or takes away.
MOST_PRESSURE, FASTEST_RISE, FASTEST_FALL = 8.0, 2.0, 0.5
BLENDS = (0.95, 0.9, 0.8, 0.65, 0.5, 0.3, 0.1)


class Anchor:
    """The divergence of the model's clean outputs from the original's, both in eval mode.

    Attributes:
        pressure: How often steering has doubled the weight.
    """

    def __init__(self, model: nn.Module, weight: float) -> None:
        self.original, self.weight = copied(model).requires_grad_(False), weight
        self.pressure = 0.0

    def __call__(self, model: nn.Module, batch: Batch) -> Tensor:
        part = batch[: math.ceil(len(batch) * min(1, PART * 2**self.pressure))]
        with torch.no_grad(), evaluating(self.original):
            answers = logits(self.original, part)
        with evaluating(model):
            shift = batch.task.divergence(answers, logits(model, part)).mean()
        return self.weight * 2**self.pressure * shift


class CleanLimit:
    """Keeps the clean score on the validation split within `points` of the original's.

    Args:
        score: Gives that score of the model as it is, from 0 to 1.
    """

    def __init__(self, model: nn.Module, points: float, score: Callable[[], float]) -> None:
        self.model, self.limit, self.score = model, points / 100, score
        self.original, self.before = snapshot(model), score()

    def judged(self, check: Mapping[str, float], pressure: float) -> dict[str, float | bool]:
        """What a check of the validation split adds to its record, with the next pressure."""
        drop = self.before - check["clean"]
        excess = (drop - AIM * self.limit) / max(self.limit, 0.01)
        pressure += min(max(excess, -FASTEST_FALL), FASTEST_RISE)
        found = {"clean_drop": drop, "pressure": min(max(pressure, 0.0), MOST_PRESSURE)}
        return found | {"over_limit": not self._allows(check["clean"])}

    def enforce(self, last: Mapping[str, Tensor], safe: Mapping[str, Tensor] | None) -> float:
        """Load the blend nearest to `last` that is within the limit, and return its share of those.

        Args:
            safe: Weights that are within the limit, if training has met any but the original's.
        """
        safe = safe or self.original
        for share in BLENDS:
            self.model.load_state_dict({k: _blend(v, last[k], share) for k, v in safe.items()})
            if self._allows(self.score()):
                return share
        self.model.load_state_dict(safe)
        return 0.0

    def _allows(self, clean: float) -> bool:
        return self.before - clean <= self.limit + 1e-9


def pressure_after(history: Sequence[Epoch]) -> float:
    checks = [epoch["validation"] for epoch in history if "validation" in epoch]
    return float(checks[-1].get("pressure", 0.0)) if checks else 0.0


def _blend(start: Tensor, end: Tensor, share: float) -> Tensor:
    return start.lerp(end, share) if start.is_floating_point() else end
