"""Branch and bound that splits the ranges of units: a ReLU's at 0, any other's in the middle."""

from collections.abc import Iterator, Mapping

import torch

from ..linear import LinearBounds
from ..network import NodeGraph
from ..nodes import Box, Node
from ..specification import Specification
from .condensing import CannotCondense, Condenser
from .frontier import Frontier
from .lanes import Lanes
from .question import Prover, Question
from .tree import SplitTree
from .unary import is_unary, unary

# A branch with nothing to split is bounded again so many times, and then given up.
MOST_STALLS = 8
# Each time that it condenses: the steps on each unit's bounds, and what a layer's may take in all.
ROUNDS = ((12, 2e9), (25, torch.inf), (70, torch.inf))
# A round's search may cost this share of what the next round's steps would.
PATIENCE = 0.4
# The multiply-adds of the linear bounds before it condenses: as a rule, and at most.
BEFORE = 4e9, 1e11
# Those bounds' slopes are optimised for a network that is rewritten, and so starts looser.
SLOPE_STEPS = 20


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
            except CannotCondense:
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
            goal = condenser.goal(self.question.clauses.row(self.clauses))
            tree = SplitTree(condenser.net, goal, self.lanes)
            yield from self._grown(tree, PATIENCE * later * (condenser.step_work or torch.inf))
            if not frontier or frontier.stuck <= 0:
                break
            known = condenser.boxes
            self.clauses = self.clauses[sorted({branch.clause for branch in frontier.branches})]
        self.lowest = frontier.lowest
        self.obstacle = None if self.lowest > 0 else "precision"

    def _grown(self, tree: SplitTree, allowed: float) -> Iterator[None]:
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

    def _note(self, tree: SplitTree) -> None:
        self.lowest = max(self.lowest, min(self.frontier.lowest, 0.0))
        self.branches, tree.count = self.branches + tree.count, 0
        if tree.hints is not None:
            self.hints = self.clauses[tree.hints[0]], tree.hints[1]
