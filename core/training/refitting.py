"""Hardens a tree ensemble by fitting it again, round after round, with its counterexamples."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ..attacks.objectives import margin
from ..attacks.oracle import Oracle
from ..batch import Batch, per_sample
from ..data.columns import with_gaps
from ..data.samples import InMemory, Samples, split
from ..evaluation.job import EvalJob
from ..evaluation.robust_accuracy import attack
from ..evaluation.suites.verify import Verify
from ..methods.refit import Refit
from ..models.black_box import box_in
from ..models.estimators import Estimator
from ..models.modes import evaluating
from ..progress import Progress
from ..runtime.rng import Noise
from ..task import is_classification
from ..threats.base import Region, Threat
from ..threats.rows import RowRegion
from .passes import WAYS
from .validation import clean_score

ROWS_A_PASS = 4096
# A round attacks at most so many of the training rows, and tries so many random places for each.
MOST_ATTACKED, BETWEEN = 20_000, 6
# Under `max_clean_drop`: the share of the rows that it is measured on, and the least weight tried.
HELD_OUT, LEAST_WEIGHT = 0.15, 0.01


def refit(
    model: nn.Module,
    samples: Samples,
    threat: Threat,
    method: Refit,
    max_clean_drop: float | None,
    seed: int,
    progress: Progress,
) -> dict[str, Any]:
    """Puts the new trees in the place of the model's own. Returns the record of its training."""
    began, generator = time.perf_counter(), torch.Generator().manual_seed(seed)
    train, validation = (
        (samples, None) if max_clean_drop is None else split(samples, HELD_OUT, seed)
    )
    clean = replace(train.batch(rows := torch.arange(len(train))), index=rows)
    fitting, found = _Fitting(model, clean, method.params), list[Batch]()
    if validation and max_clean_drop is not None:
        # The original may know the validation rows by heart, so a plain refit sets the limit.
        fitting.fit([])
        least = clean_score(model, validation, ROWS_A_PASS) - max_clean_drop / 100
        fitting.is_allowed = lambda: clean_score(model, validation, ROWS_A_PASS) >= least
    progress.start("Refitting", method.rounds)
    for number in range(1, method.rounds + 1):
        some = clean[torch.randperm(len(clean), generator=generator)[:MOST_ATTACKED]]
        attacked = [_attacked(model, some, member, seed + number) for member in threat.members]
        count = sum(broken for _, broken in attacked)
        progress.say(f"round {number}: {count:,} counterexamples on {len(some):,} training rows")
        if number == 1:
            found += [copy for own in threat.members for copy in _scattered(some, own, seed)]
        if not count or not fitting.fit(found := found + [copies for copies, _ in attacked]):
            break
        progress.advance(1)
    seconds, passes = time.perf_counter() - began, dict.fromkeys(WAYS, 0)
    record = {"kept_epoch": 0, "precision": "float32", "seconds": seconds, "passes": passes}
    return record | {"processes": 1, "warnings": []}


@dataclass
class _Fitting:
    """Each moved copy of a row has `weight`, where the row itself has 1."""

    model: nn.Module
    clean: Batch
    params: Mapping[str, Any]
    weight: float = 1.0
    is_allowed: Callable[[], bool] = lambda: True

    def fit(self, found: list[Batch]) -> bool:
        """Lowers the weight until the model is allowed. False if the last one has to stay."""
        box, rows = box_in(self.model), Batch.join([self.clean, *found])
        assert box is not None and isinstance(box._source, Estimator)
        before = box._source
        table = with_gaps(rows.x, rows.valid if before.takes("mask") else None)
        while self.weight >= LEAST_WEIGHT:
            weights = np.where(np.arange(len(rows)) < len(self.clean), 1, self.weight)
            box._source = before.refitted(table, rows.y.numpy(), weights, self.params)
            if self.is_allowed():
                return True
            self.weight /= 2
        box._source = before
        return False


def _scattered(clean: Batch, threat: Threat, seed: int) -> list[Batch]:
    """A copy of each row at a corner of its region, and one inside."""
    region, noise = threat.bind(clean), Noise.keyed(seed, clean)
    corner = region.extreme(noise.normal(clean.x))
    inside = region.project(corner * (2 * noise.fork("inside").uniform(corner) - 1))
    moved = (_swapped(region, own, noise.fork(at)) for at, own in enumerate((corner, inside)))
    return [clean.with_inputs(region.apply(moves)) for moves in moved]


def _swapped(region: Region, delta: Tensor, noise: Noise) -> Tensor:
    """With a random category too, if any may change."""
    return region.swapped(delta, noise) if isinstance(region, RowRegion) else delta


def _attacked(model: nn.Module, clean: Batch, threat: Threat, seed: int) -> tuple[Batch, int]:
    """A copy of each row, deep in its region, and how many of the rows a short search broke.

    Rows that hold are moved too. Otherwise a move would tell the class, and the trees would learn
    to look for small ones.
    """
    job = EvalJob(model, InMemory(clean), threat, ROWS_A_PASS, keep_adversarial=True)
    result, region = attack(job, Verify(seconds=0)), threat.bind(clean)
    rows, noise = RowRegion.of(region), Noise.keyed(seed, clean)
    assert result.adversarial is not None and rows is not None
    delta = result.adversarial.nan_to_num(0).to(clean.x) - clean.x
    broken, is_moved = result.correct & ~result.survived, (delta != 0).flatten(1).any(1)
    delta = delta.where(per_sample(is_moved, delta), _swapped(region, delta, noise.fork("swap")))

    def placed(moves: Tensor) -> Tensor:
        """What no scaling changes, as another category, stays as the attack chose it."""
        return region.apply(region.project(moves + region.part(delta, 0)))

    # A row just past a threshold would move that threshold only a little. So each change goes on
    # as far as the budget allows, and the other columns get what is left, at random.
    shares = delta.sign() + 1e-3 * noise.normal(delta)
    far = region.extreme((shares / rows.unit.view_as(delta)).nan_to_num(0, 0, 0))
    if not is_classification(clean.task):
        return clean.with_inputs(placed(far)), int(is_moved.sum())
    # The model may be surer of a wrong answer somewhere between.
    between = (far * (2 * noise.fork(turn).uniform(delta) - 1) for turn in range(BETWEEN))
    tried = torch.stack([placed(far), *map(placed, between), clean.x + delta])
    with evaluating(model), torch.no_grad():
        oracle = Oracle(model, ROWS_A_PASS)
        margins = torch.stack([margin(oracle.logits(clean.with_inputs(x)), clean.y) for x in tried])
    chosen = margins.argmax(0) * broken
    return clean.with_inputs(tried[chosen, torch.arange(len(clean))]), int(broken.sum())
