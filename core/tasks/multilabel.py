"""Multi-label classification."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from ..batch import Batch
from ..errors import ToughenError
from ..task import Task, jsd, kl, nearness
from .shapes import like_targets

# Removing a true label lowers F1 about this many times as much as adding a false one.
REMOVAL = 3


class MultiLabel(Task):
    """Targets are shaped (N, labels), with 1 for each label that a sample has. Outputs are logits.

    A sample holds only while all of its labels are right: an exact match.

    Args:
        threshold: The probability above which a label is given.
    """

    target_kind, each_output, takes_logits = "sets", True, True
    higher_is_better = frozenset({"f1", "macro_f1", "precision", "recall"})
    baseline_title, merit_title = "the commonest labels", "F1"
    commonest: list[float] | None = None

    def __init__(self, threshold: float = 0.5) -> None:
        if not 0 < threshold < 1:
            raise ToughenError(f"threshold is a probability, between 0 and 1, not {threshold}.")
        self.threshold = threshold

    @property
    def _edge(self) -> float:
        return math.log(self.threshold / (1 - self.threshold))

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        """The sum over the labels, which is of the size of one cross-entropy."""
        bce = nn.functional.binary_cross_entropy_with_logits
        return bce(outputs, y.to(outputs.dtype), reduction="none").sum(1)

    def margins(self, outputs: Tensor, y: Tensor) -> Tensor:
        # On the threshold itself, a label isn't given.
        return (outputs - self._edge) * (1 - 2 * y) + 1e-9 * y * (outputs == self._edge)

    def predict(self, outputs: Tensor) -> Tensor:
        return (outputs > self._edge).float()

    def targets(self, y: Tensor) -> Tensor:
        if y.ndim != 2 or not ((y == 0) | (y == 1)).all():
            raise ToughenError(
                "Multi-label targets need a column of 0 or 1 for each label, as scikit-learn's "
                f"MultiLabelBinarizer gives them; these are {y.dtype} shaped {tuple(y.shape)}."
            )
        return y.float()

    def read(self, outputs: Tensor, batch: Batch) -> Tensor:
        return like_targets(outputs, batch.y).reshape(len(outputs), -1)

    def aims(self, outputs: Tensor, y: Tensor) -> Tensor:
        flips = nearness(self.margins(outputs, y)) * (1 + (REMOVAL - 1) * y)
        return torch.stack([self.loss(outputs, y), flips.sum(1)], 1)

    def harm(self, outputs: Tensor, y: Tensor) -> Tensor:
        removed = ~(self.margins(outputs, y) <= 0) & (y == 1)
        return super().harm(outputs, y) + (REMOVAL - 1) * removed.sum(1)

    def measures(self, outputs: Tensor, y: Tensor) -> dict[str, Tensor]:
        right = (self.margins(outputs, y) <= 0).float()
        return {"found": right * y, "missed": (1 - right) * y, "added": (1 - right) * (1 - y)}

    def figures(self, means: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """A label that is neither had nor given is left out of the macro-F1."""
        found, missed, added = (means[name] for name in ("found", "missed", "added"))
        hits, all_given = found.sum(-1), 2 * found + missed + added
        shares = {
            "f1": 2 * hits / all_given.sum(-1),
            "macro_f1": (2 * found / all_given).nanmean(-1),
            "precision": hits / (found + added).sum(-1),
            "recall": hits / (found + missed).sum(-1),
        }
        return {name: share.nan_to_num(0) for name, share in shares.items()}

    def divergence(self, first: Tensor, second: Tensor) -> Tensor:
        return kl(_two_classes(first), _two_classes(second)).sum(1)

    def jsd(self, first: Tensor, second: Tensor) -> Tensor:
        return jsd(_two_classes(first), _two_classes(second)).sum(1)

    def smoothed(self, y: Tensor, share: float) -> Tensor:
        return y * (1 - share) + share * y.mean(1, keepdim=True).clamp_max(0.5)

    def limits(self, y: Tensor) -> tuple[Tensor, Tensor]:
        edge = torch.full_like(y, self._edge)
        return edge.where(y == 1, -torch.inf), edge.where(y == 0, torch.inf)

    def baseline(self, batch: Batch) -> Tensor | None:
        if self.commonest is None:
            return None
        return self.constant_answers(batch.y)[self.baseline_title]

    def constant_answers(self, y: Tensor) -> dict[str, Tensor]:
        given = y.new_tensor(self.commonest or self.defaults(y)["commonest"])
        return {self.baseline_title: (self._edge + 2 * given - 1).expand_as(y)}

    def strata(self, y: Tensor) -> Tensor:
        """Each sample's rarest label, among those that have enough samples to share out."""
        counts = y.sum(0)
        rarity = nn.functional.pad(y * (counts >= 10) / counts.clamp_min(1), (1, 0))
        return rarity.argmax(1)

    def defaults(self, y: Tensor) -> dict[str, Any]:
        """The constant answer with the highest F1 gives the k commonest labels, for some k."""
        counts, order = y.sum(0).sort(descending=True, stable=True)
        given = len(y) * torch.arange(1, len(counts) + 1, device=y.device)
        best = int((counts.cumsum(0) / (given + counts.sum())).argmax())
        return {"commonest": (order.argsort() <= best).float().tolist()}

    def describe(self) -> dict[str, Any]:
        return {"name": self.name, "threshold": self.threshold}


def _two_classes(logits: Tensor) -> Tensor:
    """Shaped (N, 2, labels): without each label, and with it."""
    return torch.stack([torch.zeros_like(logits), logits], 1)
