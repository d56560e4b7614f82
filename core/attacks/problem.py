"""What an attack is given, and where its findings go."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import astuple, dataclass, field, replace
from typing import Self

import torch
from torch import Tensor

from ..batch import Batch, per_sample
from ..runtime.rng import Noise
from ..threats.regions import Region
from .objectives import Objective, margin
from .oracle import Oracle, Probe

# Under a discrete threat, the (site, option) pairs of one input, in the order of their sites.
Edits = tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Convergence:
    """How a search of the survivors went. Passes count forward and backward ones alike.

    Attributes:
        searched: The survivors that it attacked again.
        broken: Those of them that it broke, which the attacks before it had missed.
        passes: What it spent, of the `allowed`.
        fruitless: What it spent after the last sample broke.
        converged: False if it ran out of passes while samples were still breaking.
    """

    searched: int = 0
    broken: int = 0
    passes: int = 0
    allowed: int = 0
    fruitless: int = 0
    converged: bool = True

    def __add__(self, other: "Convergence") -> "Convergence":
        counts = (a + b for a, b in zip(astuple(self)[:-1], astuple(other)[:-1], strict=True))
        return replace(Convergence(*counts), converged=self.converged and other.converged)


class BestSoFar:
    """Keeps each sample's best perturbation among all that were scored.

    So no attack can pass through a success and lose it. A NaN score ranks highest, because a model
    that answers NaN has failed.

    Attributes:
        clean: The logits of the clean inputs, if they are known.
    """

    clean: Tensor | None = None

    def __init__(
        self, batch: Batch, rank: Objective = margin, region: Region | None = None
    ) -> None:
        self.y, self.rank = batch.y, rank
        self.delta = torch.zeros_like(batch.x if region is None else region.x)
        self.score = batch.x.new_full((len(batch),), -torch.inf)

    def record(self, rows: Tensor, delta: Tensor, score: Tensor) -> None:
        """Consider `delta` for the samples at `rows`, among which one may stand several times."""
        score = score.to(self.score.dtype)
        best = self.score.scatter_reduce(0, rows, score, "amax")
        positions = torch.arange(len(rows), device=rows.device)
        winners = positions.new_full((len(self.y),), -1).scatter_reduce(
            0, rows, torch.where(score == best[rows], positions, -1), "amax"
        )
        self._keep(best > self.score, winners, delta)
        self.score = best

    def settled(self) -> Tensor | None:
        """Which samples need no more search, or None if all are searched to the end."""
        return None

    def _keep(self, improved: Tensor, winners: Tensor, delta: Tensor) -> None:
        self.delta = torch.where(per_sample(improved, delta), delta[winners], self.delta)


@dataclass
class SearchCache:
    """What the attacks on one batch share, so that no query is made twice.

    Attributes:
        labelled: The samples among which a decision-based attack looks for a wrong answer.
        transferred: For each sample, the perturbation that fooled a surrogate.
        edit_scores: For each sample, the score of each set of edits that has been tried.
    """

    labelled: Batch
    transferred: Tensor | None = None
    edit_scores: dict[int, dict[Edits, float]] = field(default_factory=lambda: defaultdict(dict))


@dataclass(frozen=True, eq=False)
class Problem:
    """Samples to attack. The best perturbation that is scored here is kept for each.

    Attributes:
        goal: The objective's second argument for each row; the label unless `aimed` changed it.
        rows: Each row's sample in `best` and in the `cache`.
        best: Each sample's best perturbation so far, unless an attack only wants its last.
        bf16: The model in bfloat16, where that is faster.
        effort: Scales the passes that a search of the survivors may spend.
        thorough: False at a curve's further budgets, where the costliest steps are left out.
        report: Is told how far a search of the survivors got.
    """

    oracle: Oracle
    batch: Batch
    region: Region
    noise: Noise
    goal: Tensor
    rows: Tensor
    best: BestSoFar | None
    cache: SearchCache
    bf16: Oracle | None = None
    effort: float = 1.0
    thorough: bool = True
    report: Callable[[Convergence], None] = lambda _: None

    @classmethod
    def of(
        cls,
        oracle: Oracle,
        batch: Batch,
        region: Region,
        noise: Noise | None = None,
        best: BestSoFar | None = None,
    ) -> Self:
        rows = torch.arange(len(batch), device=batch.x.device)
        return cls(oracle, batch, region, noise or Noise(), batch.y, rows, best, SearchCache(batch))

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Tensor) -> Self:
        return replace(
            self,
            batch=self.batch[rows],
            region=self.region[rows],
            noise=self.noise[rows],
            goal=self.goal[rows],
            rows=self.rows[rows],
        )

    def logits(self, delta: Tensor) -> Tensor:
        """Score a perturbation, without a gradient."""
        logits = self.oracle.logits(self.perturbed(delta))
        self.record(delta, logits)
        return logits

    def probe(self, delta: Tensor, objective: Objective) -> Probe:
        """Score a perturbation, with the objective's gradient there."""
        probe = self.oracle.probe(self.perturbed(delta), objective, self.goal)
        self.record(delta, probe.logits)
        return probe

    def clean_logits(self) -> Tensor:
        if self.best is None or self.best.clean is None:
            return self.logits(torch.zeros_like(self.region.x))
        return self.best.clean[self.rows]

    def settled(self) -> Tensor:
        """Which rows need no more search."""
        settled = None if self.best is None else self.best.settled()
        return (
            torch.zeros_like(self.rows, dtype=torch.bool) if settled is None else settled[self.rows]
        )

    def perturbed(self, delta: Tensor) -> Batch:
        return self.region.as_batch(self.batch, self.region.apply(delta))

    def record(self, delta: Tensor, logits: Tensor, only: Tensor | None = None) -> None:
        """Enter perturbations that were scored through the oracle: all, or `only` some."""
        if self.best is not None:
            score = self.best.rank(logits, self.batch.y).nan_to_num(nan=torch.inf)
            score = score if only is None else score.masked_fill(~only, -torch.inf)
            self.best.record(self.rows, delta, score)

    def low_precision(self) -> Self:
        """The problem in bfloat16, where that is faster."""
        return replace(self, oracle=self.bf16 or self.oracle)

    def aimed(self, goal: Tensor) -> Self:
        return replace(self, goal=goal)

    def targeting(self, classes: Tensor) -> Self:
        """The problem for a targeted objective, with its own random draws for each class."""
        pairs = torch.stack([self.batch.y, classes], dim=1)
        return replace(self, goal=pairs, noise=self.noise.salted(classes))

    def fork(self, *tags: object) -> Self:
        """The same problem with other random draws."""
        return replace(self, noise=self.noise.fork(*tags))

    def prune(self, *state: Tensor) -> tuple[Self, list[Tensor]]:
        """Drop the rows that are settled, from the problem and from an attack's state.

        In evaluation this waits for the device, so call it every few steps. Elsewhere it is free.
        """
        if self.best is None or (settled := self.best.settled()) is None:
            return self, list(state)
        if not settled[self.rows].any():
            return self, list(state)
        keep = (~settled[self.rows]).nonzero()[:, 0]
        return self[keep], [tensor[keep] for tensor in state]


def repeated(problem: Problem, times: int) -> tuple[Problem, Tensor]:
    """All rows so many times over, each time with other draws, and which time each row is."""
    numbers = torch.arange(times * len(problem), device=problem.rows.device)
    copies, which = problem[numbers % len(problem)], numbers // len(problem)
    return replace(copies, noise=copies.noise.salted(which)), which
