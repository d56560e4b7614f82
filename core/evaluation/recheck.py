"""The recheck: every success that an attack claims is verified on the model itself."""

import math

import torch
from torch import Tensor

from ..attacks.objectives import margin
from ..attacks.oracle import Oracle
from ..attacks.problem import BestSoFar
from ..attacks.representable import representable
from ..batch import Batch
from ..models.calling import check_labels
from ..models.own_precision import half_input_type
from ..tasks.views import is_maximised
from ..threats.regions import Region


def predictions(logits: Tensor) -> Tensor:
    """The top class, or -1 where the logits name none. So a NaN is never a right answer."""
    unusable = logits.isnan().any(1) | ~logits.amax(1).isfinite()
    return logits.argmax(1).masked_fill(unusable, -1)


class Recheck(BestSoFar):
    """A sample is broken only once the reference model has failed on it within the budget.

    Attributes:
        predicted: The clean predictions.
        attacked: The reference's prediction at each sample's `delta`, as of the last `check`.
        half: The type of the model's inputs, if it is half precision. Each δ is fitted to that.
        refused: How many perturbations were thrown out for exceeding the budget.
        limit: The count of passes at which every search has to end.
        trail: The scores each time that an attack asked what is settled.
    """

    clean: Tensor
    limit = math.inf

    def __init__(self, reference: Oracle, batch: Batch, region: Region) -> None:
        super().__init__(batch, region=region)
        self.oracle, self.batch, self.region = reference, batch, region
        self.clean = reference.logits(batch)
        self.half = half_input_type(reference.model)
        check_labels(batch.y, self.clean.shape[1])
        self.maximised = is_maximised(batch)
        self.predicted = self._answers(self.clean)
        self.attacked = self.predicted.clone()
        self.broken = self.predicted != batch.y
        self.score = margin(self.clean, batch.y).to(batch.x.dtype)
        self.unchecked = torch.zeros_like(self.broken)
        self.refused = 0
        self.trail: list[Tensor] = []

    def record(self, rows: Tensor, delta: Tensor, score: Tensor) -> None:
        held = self.score
        super().record(rows, delta, score)
        self.score = torch.where(self.broken, held, self.score)

    def settled(self) -> Tensor:
        self.check(self.claimed)
        self.trail.append(self.score.clone())
        return torch.ones_like(self.broken) if self.exhausted else self.broken

    @property
    def claimed(self) -> Tensor:
        """The samples that an attack seems to have broken since the last check."""
        return self.unchecked & (self.score >= 0) & (not self.maximised)

    @property
    def exhausted(self) -> bool:
        return self.oracle.passes.total >= self.limit

    def check(self, which: Tensor) -> None:
        """Check the budget and rerun the model, for the best perturbations of some samples."""
        rows = which.nonzero()[:, 0]
        if not len(rows):
            return
        region = self.region[rows]
        self.delta[rows] = representable(region, self.delta[rows], self.half)
        inputs = region.apply(self.delta[rows])
        illegal = ~region.contains(inputs)
        self.refused += int(illegal.sum())
        inputs[illegal], self.delta[rows[illegal]] = region.x[illegal], 0
        logits = self.oracle.logits(region.as_batch(self.batch[rows], inputs))
        self.attacked[rows] = self._answers(logits)
        self.broken[rows] = self.attacked[rows] != self.y[rows]
        self.score[rows] = margin(logits, self.y[rows]).to(self.score.dtype)
        self.unchecked[rows] = False

    def _answers(self, logits: Tensor) -> Tensor:
        """When maximising an objective with no threshold, only NaN counts as a failure."""
        return predictions(logits).clamp_max(0) if self.maximised else predictions(logits)

    def _keep(self, improved: Tensor, winners: Tensor, delta: Tensor) -> None:
        rows = (improved & ~self.broken).nonzero()[:, 0]
        self.delta[rows] = delta[winners[rows]]
        self.unchecked[rows] = True
