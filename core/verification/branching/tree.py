"""Bounds the branches of a condensed network, and splits their units."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..nodes import Box
from .ascent import Ascent, Parameters, usual
from .condensed import Condensed, Goal
from .frontier import OpenBranch, branches, stacked
from .lanes import Lanes

# The steps and the learning rate of a first bound, of a child's, and where nothing can be split.
ROOT, CHILD, STALLED = (30, 0.3), (12, 0.09), (60, 0.1)
# A batch of branches has about so many variables in all, which on a CPU stay in its cache.
BATCH = {"cpu": 2**17, "other": 2**24}
# A branch's learning rate is scaled by its pace, which falls where its steps lowered the bound.
FASTER, SLOWER = 1.25, 0.4
HINTS = 4


class _Parents(NamedTuple):
    """What each of some branches takes over, besides its box and its parameters."""

    lowest: Tensor
    clauses: Tensor
    stalls: Tensor
    pace: Tensor


class SplitTree:
    """A branch's state is its box, its parameters, its pace, the unit to split and its coefficient.

    Attributes:
        batch: How many branches it bounds at once.
        hints: The lowest branches' clauses, and the inputs at which their relaxations are least.
        count, work: The branches that it has bounded, and their multiply-adds.
    """

    def __init__(self, net: Condensed, goal: Goal, lanes: Lanes) -> None:
        self.net, self.goal, self.lanes = net, goal, lanes
        self.count, self.work = 0, 0.0
        room = BATCH.get(goal.weight.device.type, BATCH["other"])
        # A multiple of 16 fills a processor's vectors.
        self.batch = 16 * min(max(2, round(room / max(1, net.size) / 16)), room // 2**13)
        kinds = [torch.full_like(layer.bias[:, 0], bool(layer.function)) for layer in net.layers]
        self.is_smooth = torch.cat([goal.constant.new_zeros(0), *kinds]) > 0
        self.hints: tuple[Tensor, Tensor] | None = None

    def rooted(self, clauses: Tensor) -> list[OpenBranch]:
        box = Box(*(end.repeat(1, len(clauses)) for end in self.net.box))
        chosen = usual(self.net, self.goal.at(clauses))
        none = torch.full_like(chosen[0], -torch.inf)
        parents = _Parents(none, clauses, torch.zeros_like(clauses), torch.ones_like(none))
        return self._bounded(parents, box, chosen, *ROOT)

    def expanded(self, taken: list[OpenBranch]) -> list[OpenBranch]:
        """The children that stay open."""
        found, stalled = [], [branch for branch in taken if branch.stalls]
        if stalled:
            lowest, clauses, stalls, states = stacked(stalled)
            parents = _Parents(lowest, clauses, stalls, states[:, -3])
            found += self._bounded(parents, *self._unpacked(states.T), *STALLED)
        if len(stalled) < len(taken):
            *numbers, states = stacked([branch for branch in taken if not branch.stalls])
            parents = _Parents(*(part.repeat(2) for part in (*numbers, states[:, -3])))
            found += self._bounded(parents, *self._split(states.T), *CHILD)
        return found

    def _unpacked(self, states: Tensor) -> tuple[Box, Tensor]:
        units, states = len(self.net.box.lower), states.contiguous()
        return Box(states[:units], states[units : 2 * units]), states[2 * units : -3]

    def _split(self, states: Tensor) -> tuple[Box, Tensor]:
        """The lower halves, and then the upper. β starts where it leaves the bound as it was."""
        unit, a = states[-2].long(), states[-1]
        box, chosen = self._unpacked(states.repeat(1, 2))
        own, smooth = Parameters.of(self.net, chosen).own, self.is_smooth[unit]
        below = torch.arange(len(unit), device=unit.device)
        above, slope = below + len(unit), own[0, unit, below]
        point = box.lower[unit, below].lerp(box.upper[unit, below], 0.5) * smooth
        box.upper[unit, below], box.lower[unit, above] = point, point
        own[0, unit, below] = (a.clamp_min(0) * slope).masked_fill(smooth, 0.5)
        own[0, unit, above] = (a.clamp_min(0) * (1 - slope)).masked_fill(smooth, 0.5)
        own[1, unit, below] = own[1, unit, above] = 0
        return box, chosen

    def _bounded(
        self, parents: _Parents, box: Box, chosen: Tensor, steps: int, rate: float
    ) -> list[OpenBranch]:
        clauses = parents.clauses
        ascent = Ascent(self.net, self.goal.at(clauses), box, chosen)
        ascent.run(steps, rate * parents.pace, self.lanes.deadline)
        self.count += len(clauses)
        self.work += len(clauses) * steps * self.net.work
        lowest = ascent.lowest().double()
        if len(closing := (lowest > 0).nonzero()[:, 0]):
            lowest[closing] = ascent.certified(closing)
        if not len(left := (lowest <= 0).nonzero()[:, 0]):
            return []
        worst = lowest.argsort()[: min(HINTS, len(left))]
        self.hints = clauses[worst], self.net.inputs.points(ascent.values[: self.net.width, worst])
        score, unit = _scores(ascent).max(0)
        a = torch.cat([ascent.a, torch.zeros_like(score[None])]).gather(0, unit[None])
        pace = (parents.pace * torch.where(lowest > parents.lowest, FASTER, SLOWER)).clamp_max(1)
        states = torch.cat([*box, chosen, pace[None], unit[None], a]).T[left]
        stalls = (parents.stalls + 1).where(score <= 0, 0)
        return branches(lowest[left], clauses[left], stalls[left], states)


def _scores(ascent: Ascent) -> Tensor:
    """What a split of each unit promises, with a last row of 0 for no split.

    It is a mean of what the unit's relaxation may cost the bound (Bunel et al., 2020), and what it
    does cost at the relaxation's own solution.
    """
    scores = [ascent.values.new_zeros(1, ascent.values.shape[1])]
    for step in reversed(ascent.passes):
        layer, a, gap = step.layer, step.a, step.units.gap()
        most = gap * (a.abs() if layer.function else torch.maximum(-a, a / 10))
        excess = (ascent.values[step.place] - layer.shift) / layer.scale
        excess -= layer.value(ascent.z[step.span])
        scores.insert(0, ((-a * excess).clamp_min(0) * most).sqrt() + most / 10)
    return torch.cat(scores).nan_to_num_(0, 0, 0)
