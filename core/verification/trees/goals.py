"""What makes a sample fail, as linear functions of an ensemble's sums."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ...batch import Batch
from ...models.trees.ensemble import Array, Ensemble, NotTrees
from ...models.trees.model import rounding_of
from ...task import is_classification
from ...tasks.views import is_maximised, plain


class Goals(NamedTuple):
    """A sample fails if sums · `weights` + `constant` exceeds 0 for any of its goals.

    All are shaped (samples, goals), and `weights` has a last axis for the sums.
    """

    weights: Array
    constant: Array
    slack: Array

    @property
    def count(self) -> int:  # type: ignore[override]
        return self.constant.shape[1]

    def at(self, rows: Array, goal: int) -> list[Array]:
        return [part[rows, goal] for part in self]

    def values(self, sums: Array) -> Array:
        return np.einsum("ngk,nk->ng", self.weights, sums) + self.constant


def goals_of(ensemble: Ensemble, batch: Batch, target: Tensor | None) -> Goals:
    """The batch is under the view that an attack has."""
    width = ensemble.nodes.value.shape[1]
    if is_classification(batch.task):
        weights = _of_classes(batch, width, target)
        constant = np.zeros(weights.shape[:2])
    else:
        weights, constant = _of_margins(batch, width)
    if ensemble.link is not None and not is_classification(batch.task):
        if width > 1:
            raise NotTrees("its several outputs aren't the sums of their trees")
        with np.errstate(all="ignore"):
            limit = np.nan_to_num(
                ensemble.link((-constant / weights[..., 0]).clip(1e-300)), nan=1e9
            )
        weights = np.sign(weights)
        constant = -weights[..., 0] * limit
    constant = constant + weights @ np.broadcast_to(ensemble.base, width)
    return Goals(weights, constant, np.abs(weights).sum(2) * rounding_of(ensemble, ensemble.base))


def _of_classes(batch: Batch, width: int, target: Tensor | None) -> Array:
    scores = np.array([[0.0], [1.0]]) if width == 1 else np.eye(width)
    if target is not None and len(scores) > 2:
        raise NotTrees("a target among more than two classes has to beat all the others at once")
    y = (batch.y if target is None else 1 - target.clamp_max(1)).cpu().numpy()
    others = np.arange(len(scores) - 1)
    return scores[others + (others >= y[:, None])] - scores[y][:, None]


def _of_margins(batch: Batch, width: int) -> tuple[Array, Array]:
    """They are read off at 0 and at each unit vector, and checked at one more point."""
    if plain(batch).task.takes_logits:
        raise NotTrees("it gives several labels")

    def margins(outputs: Array) -> Array:
        given = torch.from_numpy(outputs).to(batch.x.device).expand(len(batch), -1)
        return batch.task.read(given, batch)[:, 1:].cpu().double().numpy()

    constant, point = margins(np.zeros(width)), -3.7 * np.arange(1, width + 1)
    weights = np.stack([margins(unit) - constant for unit in np.eye(width)], 2)
    is_linear = np.allclose(weights @ point + constant, margins(point), atol=1e-6)
    if not is_linear and not is_maximised(batch):
        raise NotTrees("the task's margins aren't linear in its outputs")
    return weights.round(6), constant
