"""The cascade's last stage, which measures what the stages before it missed, and finds it."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from ..threats.regions import Ball
from .pairs import Pairs
from .problem import Convergence, Problem
from .restarts import STEPS, restart
from .square import Square

# At an effort of 1: the passes allowed for each sample. Fewer samples may spend as much as 64.
PASSES, FEWEST_PAID = 600, 64
# The least chance that earns a run: right after a sample broke, and once all passes were fruitless.
LEAST_CHANCE = (0.0002, 0.025)
# From this σ on, peaks may be narrow and far apart, so that chance is lowered, by up to so much.
PATIENT_FROM, MOST_PATIENCE = 0.06, 8
# σ is at least this share of the margins' bend, and weighs as much as so many of a pair's own runs.
BEND, SHARED = 0.5, 4
AUDITED, NARROWEST, MOST_COPIES = 10, 32, 9
POLISHED_WITHIN, GRADIENT_FREE_SHARE = 0.05, 0.15
# From this σ on, gradients miss peaks that Square finds with so many queries, on so many samples.
NON_CONCAVE, QUERIES, TOGETHER = 0.1, 2000, 16
# If over this share of the samples, and over one, broke in the last quarter, more would follow.
STILL_BREAKING = 0.002


class Sweep:
    """Restarts the survivors from the nearest to the boundary outwards, until the yield dries up.

    Restarts measure σ, by how much a fresh ascent differs from what was believed. That is zero
    where the margin is concave. A pair at the distance d that has had n ascents is given the chance
    (1 + d / 3σ)⁻⁴ / (n + 1)^1.3 of breaking in the next, times the ratio of the samples that have
    broken to those that were expected to. Each round runs the best chances, and refines σ.
    """

    def __init__(self, whole: Problem, pairs: Pairs, together: int) -> None:
        assert whole.best is not None
        self.whole, self.pairs, self.together, self.best = whole, pairs, together, whole.best
        self.allowed = math.ceil(PASSES * whole.effort * max(len(self.best.y), FEWEST_PAID))
        self.began, self.before = whole.oracle.passes.total, whole.settled()
        self.searched = torch.zeros_like(self.before)
        # The passes spent when each sample broke, and how many samples were expected to.
        self.breaks, self.expected = list[int](), 0.0
        # The sums of the residuals and of their squares: for pairs without an ascent, and with one.
        self.moments, self.own = pairs.gain.new_zeros(2, 2), torch.zeros_like(pairs.gain)
        bends = (pairs.bend / pairs.scale)[self._open() & (pairs.runs > 0)].nan_to_num(0, 0, 0)
        self.least_sigma = 1e-6 + BEND * float(bends.clamp_max(1).mean().nan_to_num(0))

    @property
    def spent(self) -> int:
        return self.whole.oracle.passes.total - self.began

    @property
    def fruitless(self) -> int:
        return self.spent - max(self.breaks, default=0)

    def run(self) -> None:
        pairs, limit = self.pairs, (1 - GRADIENT_FREE_SHARE) * self.allowed
        groups = (self._open() & (pairs.runs > 0), self._open() & (pairs.runs == 0))
        chosen = torch.cat([_spread(pairs.distance, group) for group in groups])
        width = max(NARROWEST, int((~self.before).sum()) // 16)
        while len(chosen) and self.spent < limit:
            self._restart(chosen)
            affordable = max(1, int(limit - self.spent) // (3 * STEPS * self.whole.oracle.draws))
            chosen, width = self._likeliest(min(width, affordable)), math.ceil(1.3 * width)
        late = sum(spent > 0.75 * limit for spent in self.breaks) if len(chosen) else 0
        late += self._search_without_gradients()
        converged = late <= max(1, STILL_BREAKING * len(self.best.y))
        counts = (int(self.searched.sum()), len(self.breaks), self.spent, self.allowed)
        self.whole.report(Convergence(*counts, self.fruitless, converged))

    def _open(self) -> Tensor:
        return ~self.whole.settled()[self.pairs.rows]

    def _sigmas(self) -> Tensor:
        """The scale of the restarts' residuals, Σr² / 2Σr. Most residuals are zero."""
        sums, squares = self.moments.T
        return (squares / (2 * sums)).nan_to_num(0)

    def _likeliest(self, count: int) -> Tensor:
        """Up to so many runs, as the pair of each. A promising pair gets several."""
        pairs, shared = self.pairs, self._sigmas().clamp_min(self.least_sigma)
        restarts = (pairs.runs - 1).clamp_min(0)
        sigma = (SHARED * shared[pairs.runs.clamp_max(1)] + self.own) / (SHARED + restarts)
        if shared[1] >= NON_CONCAVE:  # Runs that agree then say little about a narrow peak.
            sigma = sigma.clamp_min(2 * float(shared[1]))
        tail = (1 + pairs.distance / (3 * sigma)) ** -4 * self._open()
        runs = pairs.runs[:, None] + torch.arange(1, MOST_COPIES + 1, device=tail.device)
        best = (tail[:, None] / runs**1.3).flatten().topk(min(count, runs.numel()))
        low, high = LEAST_CHANCE
        least = (low + (high - low) * self.fruitless / self.allowed) / self.whole.effort
        least /= min(max(1.0, float(shared[1]) / PATIENT_FROM) ** 3, MOST_PATIENCE)
        worthy = best.values * (len(self.breaks) + 1) / (self.expected + 1) >= least
        self.expected += float(best.values[worthy].sum())
        return (best.indices[worthy] // MOST_COPIES).sort().values

    def _restart(self, chosen: Tensor) -> None:
        pairs, found = self.pairs, []
        turns = pairs.runs[chosen].clamp_min(1) - 1 + (chosen[:, None] == chosen).tril(-1).sum(1)
        for part, turn in zip(chosen.split(self.together), turns.split(self.together), strict=True):
            problem = pairs.problem(self.whole, part)
            noise = problem.noise.fork("sweep").salted(turn).salted(pairs.runs[part])
            near = POLISHED_WITHIN * pairs.scale[part]
            found.append(restart(replace(problem, noise=noise), turn, near))
        gain = torch.cat(found).to(pairs.gain.dtype) - pairs.clean[chosen]
        self._learn(chosen, gain)
        pairs.reached.scatter_reduce_(0, chosen, gain, "amax")
        pairs.gain[chosen] = pairs.reached[chosen]
        pairs.runs.index_add_(0, chosen, torch.ones_like(chosen))
        self.searched[pairs.rows[chosen]] = True
        self._count_breaks()

    def _learn(self, chosen: Tensor, gain: Tensor) -> None:
        """On a concave margin, an ascent ends between what was reached and what was believed."""
        pairs, ascended = self.pairs, self.pairs.runs[chosen] > 0
        above, below = (
            (gap / pairs.scale[chosen]).nan_to_num(0, 0, 0).clamp(0, 10)
            for gap in (gain - pairs.gain[chosen], pairs.reached[chosen] - gain)
        )
        # A run on a sample that broke meanwhile was cut short, and ended low for that reason.
        residual = above + below * (ascended & self._open()[chosen])
        self.moments.index_add_(0, ascended.long(), torch.stack([residual, residual**2], 1))
        self.own.index_add_(0, chosen, residual * ascended)

    def _search_without_gradients(self) -> int:
        """Square on the nearest samples, and on the next ones for as long as it breaks any.

        Returns how many its last round broke, if the passes ran out before the samples did.
        """
        whole, sigma = self.whole, self._sigmas()[1]
        if sigma < NON_CONCAVE or not whole.thorough or not isinstance(whole.region, Ball):
            return 0
        distance = self.pairs.distance.masked_fill(~self._open(), torch.inf)
        nearest = distance.new_full((len(whole),), torch.inf)
        nearest.scatter_reduce_(0, self.pairs.rows, distance, "amin")
        waiting = nearest.argsort(stable=True)[: int((nearest < 8 * sigma).sum())]
        broke = 0
        while len(waiting):
            affordable = (self.allowed - self.spent) // (QUERIES * whole.oracle.draws)
            if affordable < 1:
                return broke
            rows, before = waiting[: min(affordable, TOGETHER)], len(self.breaks)
            Square(QUERIES).search(whole[rows])
            self.searched[rows], waiting = True, waiting[len(rows) :]
            self._count_breaks()
            if not (broke := len(self.breaks) - before):
                break
        return 0

    def _count_breaks(self) -> None:
        # Once the passes have run out, every sample counts as settled.
        broken = self.whole.settled() & ~self.before & (self.best.score[self.whole.rows] >= 0)
        self.breaks += [self.spent] * (int(broken.sum()) - len(self.breaks))


def _spread(distance: Tensor, among: Tensor) -> Tensor:
    """A few of the pairs in `among`: mostly near ones, and ever fewer of those further away."""
    ranked = distance.clamp_max(1e30).masked_fill(~among, torch.inf).argsort(stable=True)
    ranks = torch.linspace(0, 1, AUDITED, device=ranked.device) ** 3 * (among.sum() - 1) / 2
    spaced = ranks.long() + torch.arange(AUDITED, device=ranked.device)
    return ranked[spaced[spaced < among.sum()]]
