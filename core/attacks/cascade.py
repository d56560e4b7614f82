"""The attacks of the suite `fast`, which spend passes only where a verdict can still change."""

from dataclasses import dataclass
from typing import Self

import torch
from torch import Tensor

from ..batch import Batch
from .apgd import APGD
from .ascent import FROM_A_RANDOM_POINT, FROM_THE_LINEAR_POINT, dot, follow
from .base import Attack, require_positive
from .objectives import rivals, targeted_margin
from .pgd import PGD
from .problem import Problem

# A class is followed if this many times the linear estimate of its gain would make it the answer.
LINEAR_SLACK = 1.3
AUDITED = 12
MOST_RESTARTS = 16
# Where a restart beats an ascent by this share, the margin is non-concave, and gets more restarts.
NON_CONCAVE = 0.05
POLISHED = 8
MOST_ELEMENTS = 2**23


class Opening(PGD):
    """Three long steps on cross-entropy, which break most of the samples that can be broken."""

    def __init__(self) -> None:
        super().__init__(3, 1.0, random_start=False)

    def search(self, problem: Problem) -> None:
        super().search(problem.roughly())


@dataclass
class Pairs:
    """Each sample paired with each wrong class that is considered.

    Attributes:
        rows: The sample's row in the problem.
        clean: The class's margin on the clean input, which is negative.
        gain: How far that margin is believed to rise within the budget.
        reached: How far an ascent has really raised it.
        ascended: Whether the belief rests on an ascent, and not only on the clean gradient.
    """

    rows: Tensor
    targets: Tensor
    clean: Tensor
    gain: Tensor
    reached: Tensor
    ascended: Tensor

    @classmethod
    def join(cls, parts: list[Self]) -> Self:
        return cls(*(torch.cat([vars(part)[name] for part in parts]) for name in vars(parts[0])))

    @property
    def nearness(self) -> Tensor:
        """The believed gain as a share of the way to the boundary."""
        return self.gain / -self.clean.clamp_max(-1e-30)

    def problem(self, whole: Problem, chosen: Tensor) -> Problem:
        return whole[self.rows[chosen]].targeting(self.targets[chosen])


class Cascade(Attack):
    """Ascends the margin of every class that lies near the boundary, and audits what it left out.

    One gradient for each wrong class estimates how near it is, which on a linear model can't miss.
    The near ones are ascended in ever longer rounds, and dropped once they are hopeless. Both steps
    trust the margin to be roughly concave. So a few pairs are then ascended again from random
    points, and by however much they beat their estimates, all estimates are distrusted: every
    pair within that error of the boundary is restarted, for as long as restarts find more. If the
    margin has shown several peaks, the nearest pairs then get APGD, whose long steps cross valleys.

    Args:
        classes: The most wrong classes to consider for each sample.
    """

    def __init__(self, classes: int = 32) -> None:
        require_positive(classes=classes)
        self.classes = classes

    def adaptations(self, batch: Batch, classes: int) -> list[str]:
        left_out = classes - 1 - self.classes
        return [f"each sample's {left_out} furthest classes weren't tried"] if left_out > 0 else []

    def search(self, problem: Problem) -> None:
        targets = _candidates(problem, self.classes)
        together = max(1, MOST_ELEMENTS // problem.region.x[0].numel())
        rows = torch.arange(len(problem), device=targets.device)
        parts = rows.split(max(1, together // targets.shape[1]))
        pairs = Pairs.join([_from_clean(problem, part, targets[part]) for part in parts])
        if (nonconcavity := _audit(problem, pairs, together)) >= NON_CONCAVE:
            _polish(problem, pairs, nonconcavity, together)


def _candidates(problem: Problem, count: int) -> Tensor:
    """Each sample's wrong classes or, if there are over `count`, those that seem nearest.

    A low logit can still be near if it moves fast, and random points show how fast each one moves.
    """
    logits, y = problem.clean_logits(), problem.batch.y
    likeliest = rivals(logits, y)
    if likeliest.shape[1] <= count:
        return likeliest
    moves = torch.stack(
        [
            problem.logits(problem.region.start(problem.noise.fork("speed", n))) - logits
            for n in range(12)
        ]
    )
    speed = (moves - moves.gather(2, y[:, None].expand(len(moves), -1, 1))).norm(dim=0)
    nearness = (speed / (logits.gather(1, y[:, None]) - logits)).nan_to_num(0)
    return rivals(nearness.scatter(1, likeliest[:, : count // 4], torch.inf), y)[:, :count]


def _from_clean(whole: Problem, rows: Tensor, targets: Tensor) -> Pairs:
    """Estimate every pair's gain from its clean gradient, and ascend those that are near."""
    problem = whole[rows].roughly()
    goals = [problem.targeting(target).goal for target in targets.T]
    probes = problem.oracle.probes(problem.batch, targeted_margin, goals)
    clean = torch.stack([probe.value for probe in probes])
    # This ignores the bounds, so it errs on the high side.
    gain = torch.stack([dot(p.gradient, problem.region.direction(p.gradient)) for p in probes])
    reach = clean + LINEAR_SLACK * gain
    near = ((reach >= 0) | (reach == reach.amax(0))).flatten()

    clean, gain = clean.flatten(), gain.flatten()
    pairs = Pairs(rows.repeat(len(goals)), targets.T.flatten(), clean, gain, 0 * gain, near)
    chosen = near.nonzero()[:, 0]
    followed = pairs.problem(whole, chosen)
    start = followed.region.extreme(torch.cat([probe.gradient for probe in probes])[chosen])
    best, reachable = follow(followed, start, clean[chosen], FROM_THE_LINEAR_POINT)
    pairs.reached[chosen], pairs.gain[chosen] = best - clean[chosen], reachable - clean[chosen]
    return pairs


def _audit(whole: Problem, pairs: Pairs, together: int) -> float:
    """Restarts pairs from random points. Returns by what share ascents contradicted each other."""
    # By how much estimates have been beaten: those from the clean gradient, and from an ascent.
    error, shortfall, quiet = pairs.gain.new_zeros(2), 0.0, 0
    for restart in range(MOST_RESTARTS + 1):
        unsettled, nearness = ~whole.settled()[pairs.rows], pairs.nearness
        if restart:
            chosen = (
                unsettled & (nearness * (1 + 3 * error[pairs.ascended.long()]) >= 1)
            ).nonzero()[:, 0]
        else:
            kinds = (unsettled & pairs.ascended, unsettled & ~pairs.ascended)
            chosen = torch.cat([_spread(nearness, kind) for kind in kinds])
        if not len(chosen):
            break
        found = []
        for part in chosen.split(together):
            problem = pairs.problem(whole, part).fork(restart)
            start = problem.region.start(problem.noise)
            ascent = follow(
                problem, start, pairs.clean[part], FROM_A_RANDOM_POINT, float(error[1]) / 2
            )
            found.append(torch.stack(ascent))
        (gain, promised), believed = torch.cat(found, 1) - pairs.clean[chosen], pairs.gain[chosen]
        # A gain that is tiny beside the way still to go says little, however unexpected it is.
        scale = believed.maximum(-pairs.clean[chosen] / 4)
        excess = ((gain - believed) / scale).nan_to_num(0, 1e6)
        error = error.scatter_reduce(0, pairs.ascended[chosen].long(), excess, "amax")
        # A margin that outruns its clean gradient by more than the slack curves upwards, and then
        # an ascent that has slowed down may yet gather pace.
        error[1] = error[1].maximum(error[0] + 1 - LINEAR_SLACK)
        # On a concave margin, no ascent promises less than another has reached.
        lower = ((pairs.reached[chosen] - promised) / scale).nan_to_num(0, 0, 0)
        shortfall = max(shortfall, float((lower * ~whole.settled()[pairs.rows[chosen]]).max()))
        pairs.reached[chosen] = pairs.reached[chosen].maximum(gain)
        pairs.gain[chosen], pairs.ascended[chosen] = gain.maximum(believed), True
        quiet = quiet + 1 if torch.equal(unsettled, ~whole.settled()[pairs.rows]) else 0
        if restart and quiet >= (2 if error[1] < NON_CONCAVE else 4):
            break
    return max(float(error[1]), shortfall)


def _polish(whole: Problem, pairs: Pairs, nonconcavity: float, together: int) -> None:
    """APGD on the nearest pairs, and on twice as many more each time that it breaks a sample."""
    nearness, count = pairs.nearness, POLISHED
    waiting = nearness.argsort(descending=True, stable=True)
    waiting = waiting[nearness[waiting] * (1 + 3 * nonconcavity) >= 1]
    while len(waiting := waiting[~whole.settled()[pairs.rows[waiting]]]):
        before = int(whole.settled().sum())
        for part in waiting[:count].split(together):
            APGD(objective=targeted_margin).search(pairs.problem(whole, part).fork("polish"))
        if int(whole.settled().sum()) == before:
            return
        waiting, count = waiting[count:], 2 * count


def _spread(nearness: Tensor, among: Tensor) -> Tensor:
    """A few of the pairs in `among`: mostly near ones, and ever fewer of those further away."""
    ranked = nearness.masked_fill(~among, -torch.inf).argsort(descending=True, stable=True)
    ranks = torch.linspace(0, 1, AUDITED, device=ranked.device) ** 3 * (among.sum() - 1) / 2
    spaced = ranks.long() + torch.arange(AUDITED, device=ranked.device)
    return ranked[spaced[spaced < among.sum()]]
