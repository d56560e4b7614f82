"""Branch and bound that splits the ranges of units: a ReLU's at 0, any other's in the middle."""

from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from ..linear import LinearBounds
from ..network import NodeGraph
from ..nodes import Box, Node
from ..specification import Specification
from .ascent import Ascent, Parameters, usual
from .condensed import Condensed, Goal
from .condensing import Condenser, TooLarge
from .frontier import Branch, Frontier, branches, stacked
from .lanes import Lanes
from .question import Prover, Question
from .unary import is_unary, unary

# The steps and the learning rate of a first bound, of a child's, and where nothing can be split.
ROOT, CHILD, STALLED = (30, 0.3), (9, 0.09), (60, 0.1)
MOST_STALLS = 4
# A batch of branches has about so many variables in all, which on a CPU stay in its cache.
BATCH = {"cpu": 2**17, "other": 2**24}
# Each time that it condenses: the steps on each unit's bounds, and what a layer's may take in all.
ROUNDS = ((12, 2e9), (25, torch.inf), (70, torch.inf))
# A round's search may cost this share of what the next round's steps would.
PATIENCE = 0.4
# The multiply-adds of the linear bounds before it condenses: as a rule, and at most.
BEFORE = 4e9, 1e11
# Those bounds' slopes are optimised for a network that is rewritten, and so starts looser.
SLOPE_STEPS = 20
HINTS = 4


class UnitSplitting(Prover):
    """Takes the question's boxes one after another.

    It condenses a network cheaply at first. Once the search has cost about as much as tighter
    bounds on the units would, it starts again with those.
    """

    def __init__(self, question: Question, lanes: Lanes) -> None:
        super().__init__(question, lanes)
        self.frontier, self.kept = Frontier(), 0

    def held(self) -> int:
        return self.frontier.bytes + self.kept

    def steps(self) -> Iterator[None]:
        lowest, boxes = torch.inf, self.question.boxes.unique().tolist()
        for box in boxes:
            try:
                yield from self._in_box(box)
            except TooLarge:
                self.obstacle = "size"
            if self.obstacle is not None:
                return
            lowest = min(lowest, self.lowest)
            if box != boxes[-1]:
                self.lowest = -torch.inf
                yield
        self.lowest = lowest

    def _in_box(self, box: int) -> Iterator[None]:
        question, domain = self.question, self.question.domain.row(box)
        clauses = (question.boxes == box).nonzero()[:, 0]
        rows = Specification(*(part.flatten(0, 1) for part in question.clauses.row(clauses)))
        # Condensing bounds the units more cheaply, but it needs finite boxes, and a rewritten
        # network needs tight ones.
        is_plain, deadline = is_unary(question.network), self.lanes.deadline
        for allowed in BEFORE if is_plain else BEFORE[1:]:
            bounds = LinearBounds(question.network, domain, allowed, "dense", deadline=deadline)
            lowest = bounds.optimised(rows, 0 if is_plain else SLOPE_STEPS)
            lowest = lowest.view(len(clauses), -1).amax(1)
            self.lowest, self.clauses = float(lowest.min()), clauses[lowest <= 0]
            if self.lowest > -torch.inf:
                break
        if not len(self.clauses):
            return
        yield
        if self.lowest == -torch.inf:
            self.obstacle = "unbounded"
        else:
            yield from self._searched(*unary(question.network, bounds.boxes), box)

    def _searched(self, network: NodeGraph, known: Mapping[Node, Box], box: int) -> Iterator[None]:
        domain, frontier = self.question.domain.row(box), self.frontier
        following = [*(steps for steps, _ in ROUNDS[1:]), torch.inf]
        for (steps, allowed), later in zip(ROUNDS, following, strict=True):
            condenser = Condenser(network, domain, known, steps, allowed, self.lanes)
            for _ in condenser.steps():
                self.kept = 60 * condenser.entries + 40 * network.memory
                yield
            tree = _Tree(
                condenser.net, condenser.goal(self.question.clauses.row(self.clauses)), self.lanes
            )
            yield from self._grown(tree, PATIENCE * later * (condenser.step_work or torch.inf))
            if not frontier or frontier.stuck <= 0:
                break
            known = condenser.boxes
            self.clauses = self.clauses[sorted({branch.clause for branch in frontier.branches})]
        self.lowest = frontier.lowest
        self.obstacle = None if self.lowest > 0 else "precision"

    def _grown(self, tree: "_Tree", allowed: float) -> Iterator[None]:
        """Until no branch is open, one can't be closed, or it has taken so many multiply-adds."""
        frontier = self.frontier
        frontier.branches.clear()
        for part in torch.arange(len(self.clauses), device=self.clauses.device).split(tree.batch):
            frontier.add(tree.rooted(part), MOST_STALLS)
            yield
        self._note(tree)
        while frontier and frontier.stuck > 0 and tree.work < allowed:
            batches = frontier.take(tree.batch // 2, self.lanes.count)
            for found in self.lanes.map(tree.expanded, batches):
                frontier.add(found, MOST_STALLS)
            self._note(tree)
            yield

    def _note(self, tree: "_Tree") -> None:
        self.lowest = max(self.lowest, min(self.frontier.lowest, 0.0))
        self.branches, tree.count = self.branches + tree.count, 0
        if tree.hints is not None:
            self.hints = self.clauses[tree.hints[0]], tree.hints[1]


class _Tree:
    """Bounds and splits the branches of one condensed network.

    A branch's state is its box, its parameters, and last the unit to split and its coefficient.

    Attributes:
        count, work: The branches that it has bounded, and their multiply-adds.
    """

    def __init__(self, net: Condensed, goal: Goal, lanes: Lanes) -> None:
        self.lanes = lanes
        self.net, self.goal, self.count, self.work = net, goal, 0, 0.0
        room = BATCH.get(goal.weight.device.type, BATCH["other"])
        self.batch = 16 * min(max(2, round(room / max(1, net.size) / 16)), room // 2**13)
        kinds = [torch.full_like(layer.bias[:, 0], bool(layer.function)) for layer in net.layers]
        self.is_smooth = torch.cat([goal.constant.new_zeros(0), *kinds]) > 0
        self.hints: tuple[Tensor, Tensor] | None = None

    def rooted(self, clauses: Tensor) -> list[Branch]:
        box = Box(*(end.repeat(1, len(clauses)) for end in self.net.box))
        chosen = usual(self.net, self.goal.at(clauses))
        return self._bounded(clauses, torch.zeros_like(clauses), box, chosen, *ROOT)

    def expanded(self, taken: list[Branch]) -> list[Branch]:
        """The children that stay open."""
        found, stalled = [], [branch for branch in taken if branch.stalls]
        if stalled:
            _, clauses, stalls, states = stacked(stalled)
            steps, rate = STALLED
            rate /= 3 ** (int(stalls.min()) - 1)
            found += self._bounded(clauses, stalls, *self._unpacked(states.T), steps, rate)
        if len(stalled) < len(taken):
            _, clauses, stalls, states = stacked([b for b in taken if not b.stalls])
            found += self._bounded(
                clauses.repeat(2), stalls.repeat(2), *self._split(states.T), *CHILD
            )
        return found

    def _unpacked(self, states: Tensor) -> tuple[Box, Tensor]:
        units, states = len(self.net.box.lower), states.contiguous()
        return Box(states[:units], states[units : 2 * units]), states[2 * units : -2]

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
        self, clauses: Tensor, stalls: Tensor, box: Box, chosen: Tensor, steps: int, rate: float
    ) -> list[Branch]:
        ascent = Ascent(self.net, self.goal.at(clauses), box, chosen)
        ascent.run(steps, rate, self.lanes.deadline)
        self.count, self.work = (
            self.count + len(clauses),
            self.work + len(clauses) * steps * self.net.work,
        )
        lowest = ascent.lowest().double()
        if len(closing := (lowest > 0).nonzero()[:, 0]):
            lowest[closing] = ascent.certified(closing)
        if not len(left := (lowest <= 0).nonzero()[:, 0]):
            return []
        worst = lowest.argsort()[: min(HINTS, len(left))]
        self.hints = clauses[worst], self.net.inputs.points(ascent.values[: self.net.width, worst])
        score, unit = _scores(ascent).max(0)
        a = torch.cat([ascent.a, torch.zeros_like(score[None])]).gather(0, unit[None])
        states = torch.cat([*box, chosen, unit[None], a]).T[left]
        stalls = (stalls + 1).where(score <= 0, 0)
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
