"""Attacks within one support of a threat such as a border, a patch, a burst or some spikes."""

from dataclasses import replace
from typing import Literal

import torch

from ..errors import ToughenError, require_choice
from ..threats.sparse import SparseRegion
from .base import Attack, require_positive
from .objectives import log_odds
from .pgd import PGD
from .problem import Problem

Placement = Literal["gradient", "random"]


class Within(Attack):
    """Chooses a support, and runs an attack for L∞ balls inside it.

    Args:
        placement: "gradient" takes the support on which a linear model would gain the most.
        restarts: Runs in all. Each later one is placed by the gradient at a random member.
    """

    def __init__(self, inner: Attack, placement: Placement = "gradient", restarts: int = 1) -> None:
        require_positive(restarts=restarts)
        require_choice("placement", placement, "gradient", "random")
        self.inner, self.placement, self.restarts = inner, placement, restarts

    @property
    def name(self) -> str:
        return f"masked-{self.inner.name}{'-searched' if self.placement == 'gradient' else ''}"

    def search(self, problem: Problem) -> None:
        for restart in range(self.restarts):
            problem, _ = problem.fork(restart).prune()
            region = problem.region
            if not isinstance(region, SparseRegion):
                raise ToughenError(
                    "A masked ascent needs a threat with a support, such as Border, Patch, Spikes "
                    "or Burst; for any other, use PGD or APGD."
                )
            if not len(problem):
                return
            if self.placement == "random":
                support = region.somewhere(problem.noise.fork("support"))
            else:
                at = region.start(problem.noise) if restart else torch.zeros_like(region.x)
                gradient = problem.probe(at, log_odds).gradient
                support = region.best(gradient * region.furthest(gradient))
            self._inside(replace(problem, region=region.within(support)))

    def _inside(self, problem: Problem) -> None:
        self.inner.search(problem)


class MaskedAscent(Within):
    """x ← clip(x + α·M·sign g) on cross-entropy, where M is the support.

    Args:
        step_size: α, as a share of how far a value may move; by default 2.5 / steps.
        black: Whether to start from the lowest values, as SPA does, and not from the clean ones.
    """

    inner: PGD

    def __init__(
        self,
        steps: int = 20,
        step_size: float | None = None,
        *,
        placement: Placement = "gradient",
        restarts: int = 1,
        black: bool = False,
    ) -> None:
        super().__init__(PGD(steps, step_size, random_start=False), placement, restarts)
        self.black = black

    def _inside(self, problem: Problem) -> None:
        lowest = problem.region.extreme(-torch.ones_like(problem.region.x)) if self.black else None
        self.inner.finish(problem, lowest)
