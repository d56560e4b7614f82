"""Branch and bound that halves the input's box, and bounds every unit anew in each half."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from ..domain import Domain
from ..intervals import mapped
from ..linear import PIECE, LinearBounds, Tightening, unit_forms
from ..nodes import Box
from ..specification import Specification
from .frontier import Frontier, OpenBranch, branches, stacked
from .lanes import Lanes
from .question import Prover, Question

# A batch has at most so many boxes, and takes about so many multiply-adds at most.
BATCH, BATCH_WORK = 256, 4e9
# Those of one box's linear bounds, with the cost of each call that a batch shares.
ALLOWED = 1e10
# A side is not halved below this share of its size, where float32 has few numbers left.
NARROWEST = 1e-6
HINTS = 16


class _Found(NamedTuple):
    """Of one box.

    Attributes:
        rows, forms, constants: The lower bound and the plane of each row of its clause.
        lower, upper: The boxes of the input and of the units' inputs, end to end.
        blame: How much of the unstable units' ranges is due to each free input.
    """

    rows: Tensor
    forms: Tensor
    constants: Tensor
    lower: Tensor
    upper: Tensor
    blame: Tensor


class InputSplitting(Prover):
    """A branch's state is its `lower` and its `upper`, and what halving each free side promises."""

    def __init__(self, question: Question, lanes: Lanes) -> None:
        super().__init__(question, lanes)
        network, self.frontier = question.network, Frontier()
        self.nodes = list(dict.fromkeys([network.input, *(n.inputs[0] for n in network.nonlinear)]))
        self.free, scale = question.free.nonzero()[:, 0], 1 if question.boxes.is_cpu else 16
        # A backward pass for each end of each unit, or else a forward pass for each input.
        each = (network.work(2 * n.shape.numel(), n) - network.work(0, n) for n in self.nodes)
        backwards, forwards = sum(each), network.work(4 * question.width + 8) - network.work(0)
        self.tightening: Tightening = "all" if backwards <= BATCH_WORK * scale / 4 else "none"
        work = forwards + backwards * (self.tightening == "all")
        most = min(BATCH * scale, BATCH_WORK * scale / max(work, 1), PIECE / (4 * network.memory))
        self.batch = max(2, int(most))

    def held(self) -> int:
        return self.frontier.bytes

    def steps(self) -> Iterator[None]:
        question, frontier = self.question, self.frontier
        every = torch.arange(len(question.boxes), device=self.free.device)
        for clauses in every.split(self.batch):
            frontier.add(
                self._bounded(clauses, [question.domain.row(question.boxes[clauses]).box]), 0
            )
            yield
        while frontier and frontier.stuck > 0:
            self.lowest = max(self.lowest, frontier.lowest)
            yield
            batches = frontier.take(self.batch // 2, self.lanes.count)
            for found in self.lanes.map(self._expanded, batches):
                frontier.add(found, 0)
        self.lowest = frontier.lowest
        if self.lowest <= 0:
            self.obstacle = "precision" if self.lowest > -torch.inf else "unbounded"

    def _expanded(self, taken: list[OpenBranch]) -> list[OpenBranch]:
        """A few boxes are halved twice over, since a small batch takes as long as a larger one."""
        _, clauses, _, states = stacked(taken)
        ends, promise = states[:, : -len(self.free)], states[:, -len(self.free) :]
        lower, upper = ends.chunk(2, 1)
        for _ in range(2 if 16 * len(taken) <= self.batch else 1):
            best = promise.argmax(1, keepdim=True)
            side = self.free[best]
            middle = lower.gather(1, side).lerp(upper.gather(1, side), 0.5)
            lower = torch.cat([lower, lower.scatter(1, side, middle)])
            upper = torch.cat([upper.scatter(1, side, middle), upper])
            promise = promise.scatter(1, best, promise.gather(1, best) / 2).repeat(2, 1)
            clauses = clauses.repeat(2)
        sizes = [node.shape.numel() for node in self.nodes]
        parts = zip(self.nodes, lower.split(sizes, 1), upper.split(sizes, 1), strict=True)
        boxes = [Box(*(end.reshape(-1, *node.shape) for end in pair)) for node, *pair in parts]
        return self._bounded(clauses, boxes)

    def _bounded(self, clauses: Tensor, known: list[Box]) -> list[OpenBranch]:
        """The boxes that stay open. `known` has the boxes of the first of `nodes`."""
        ball = self.question.domain.row(self.question.boxes[clauses]).ball
        each = mapped(partial(self._in_box, among=len(clauses)))
        found: _Found = each(known, ball, self.question.clauses.row(clauses))
        self.branches += len(clauses)
        (lowest, best), width = found.rows.max(1), found.forms.shape[-1]
        # Where a box has no bounds, its planes mean nothing.
        forms = found.forms.where(lowest[:, None, None] > -torch.inf, 0)
        box = _clipped(Box(*(end.flatten(1) for end in known[0])), forms, found.constants)
        is_empty = (box.lower > box.upper).any(1) | _outside(box, ball)
        if not len(left := ((lowest <= 0) & ~is_empty).nonzero()[:, 0]):
            return []
        worst = left[lowest[left].argsort()[:HINTS]]
        corners = box.centre[worst] - forms[worst, best[worst]].sign() * box.radius[worst]
        self.hints = clauses[worst], corners
        radius, size = box.radius[:, self.free], box.size[:, self.free]
        before = known[0].radius.flatten(1)[:, self.free]
        promise = (found.blame.nan_to_num(1, 1, 1) * radius / before).nan_to_num() + 1e-9 * radius
        promise *= radius > NARROWEST * (size + 1e-3)
        lower, upper = (
            torch.cat([new, end[:, width:].nan_to_num(limit, limit, limit)], 1)
            for new, end, limit in (
                (box.lower, found.lower, -torch.inf),
                (box.upper, found.upper, torch.inf),
            )
        )
        states, stalls = torch.cat([lower, upper, promise], 1), (promise.sum(1) <= 0).long()
        return branches(lowest[left], clauses[left], stalls[left], states[left])

    def _in_box(
        self, known: list[Box], ball: tuple[Tensor, ...], clause: Specification, among: int
    ) -> _Found:
        network, box = self.question.network, known[0]
        held = dict(zip(self.nodes, known, strict=False))
        bounds = LinearBounds(
            network, Domain(box, ball), ALLOWED, self.tightening, among, held, self.lanes.deadline
        )
        forms, constants = planes = bounds.planes(clause)
        lower, upper = (
            torch.cat([bounds.boxes[n][at].flatten() for n in self.nodes]) for at in (0, 1)
        )
        rows = bounds.least(clause, planes)
        return _Found(rows, forms.flatten(1), constants, lower, upper, self._blame(bounds, forms))

    def _blame(self, bounds: LinearBounds, forms: Tensor) -> Tensor:
        """Each unstable unit and each plane shares out 1, by how far it moves along each side."""
        network, box = bounds.network, bounds.domain.box
        sides = next(unit_forms(network.input, self.free, len(self.free)))
        sides = sides.view(-1, *network.input.shape) * box.radius

        def at(x: Tensor) -> list[Tensor]:
            values = network.values(x)
            return [values[node.inputs[0]].flatten() for node in bounds.lines]

        moves = [(sides.flatten(1) @ forms.flatten(1).T).abs()]
        found = mapped(at)(box.centre + torch.cat([sides, -sides])) if bounds.lines else []
        for node, z in zip(bounds.lines, found, strict=True):
            unstable = node.unstable(bounds.boxes[node.inputs[0]]).flatten()
            moves.append(torch.sub(*z.chunk(2)).abs() * unstable)
        every = torch.cat(moves, 1)
        return (every / every.sum(0).clamp_min(1e-300)).sum(1)


def _clipped(box: Box, forms: Tensor, constants: Tensor) -> Box:
    """The part of each box in which every plane can be at most 0, as a counterexample needs."""
    least = (forms @ box.centre[..., None] - forms.abs() @ box.radius[..., None])[
        ..., 0
    ] + constants
    room = -least[..., None] / forms.abs() + 1e-12 * box.size[:, None]
    lower = (box.upper[:, None] - room).where(forms < 0, -torch.inf).amax(1)
    upper = (box.lower[:, None] + room).where(forms > 0, torch.inf).amin(1)
    return box.within(Box(lower, upper))


def _outside(box: Box, ball: tuple[Tensor, ...]) -> Tensor:
    """Whether each box lies wholly outside its ellipsoid."""
    if not ball:
        return torch.zeros_like(box.lower[:, 0], dtype=torch.bool)
    centre, radii = (part.flatten(1) for part in ball)
    shares = ((centre.clamp(*box) - centre) / radii).where(radii > 0, 0)
    return shares.norm(dim=1) > 1 + 1e-9
