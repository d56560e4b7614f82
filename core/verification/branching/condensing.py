"""Condenses one sample's network, layer by layer, and bounds each unit on the way."""

from collections.abc import Generator, Iterator, Mapping
from dataclasses import replace
from functools import partial

import torch
from torch import Tensor

from ..domain import Domain
from ..forms import back_substituted
from ..intervals import Intervals, mapped
from ..linear import PIECE, unit_forms
from ..network import NodeGraph
from ..nodes import Box, Node
from ..relaxations import Lines, Nonlinear, Smooth
from ..specification import Specification
from .ascent import Ascent, usual
from .condensed import AffineRows, Condensed, FreeInputs, Goal, UnitLayer, outwards
from .lanes import Lanes
from .products import Matrix

# A unit whose lines are closer than this share of its layer's widest stays between them.
NEGLIGIBLE = 1e-5
# Hulls help a layer whose ranges over the variables' box are at most so many times its own.
LOOSEST_BOX = 3.0
# Units are bounded so many at a time, at this learning rate.
UNITS, RATE = 64, 0.35
# Of all layers together, which keeps a search under about 500 MB.
MOST_ENTRIES = 12 * 10**6
# The multiply-adds that finding one layer's rows may take: about half a minute.
MOST_WORK = 6e11
# What float64 may lose in a bound, for the size of its terms.
OWN_ROUNDING = 1e-11


class CannotCondense(Exception):
    """The condensed network wouldn't fit in memory, or would take too long to find."""


class Condenser(Intervals):
    """For a network whose nonlinear nodes are all unary.

    Args:
        steps, allowed: Those of the ascent on a unit's bounds, and the multiply-adds that a layer's
            ascents may take. A layer that needs more gets none.

    Attributes:
        net: The layers so far.
        step_work: The multiply-adds of one step on the bounds of all its units.
    """

    def __init__(
        self,
        network: NodeGraph,
        domain: Domain,
        known: Mapping[Node, Box],
        steps: int,
        allowed: float,
        lanes: Lanes,
    ) -> None:
        super().__init__(network, domain, True, known)
        self.ascent_steps, self.allowed, self.lanes = steps, allowed, lanes
        self.step_work, self.entries = 0.0, 0
        self.lines: dict[Nonlinear, Lines] = {}
        # For each node with variables: which of its elements have one, and their ranges.
        self.variables: dict[Node, tuple[Tensor, Box]] = {}
        none = domain.box.lower.new_zeros(0, 1, dtype=torch.float32)
        self.net = Condensed(_free_inputs(domain), (), Box(none, none))

    def steps(self) -> Iterator[None]:
        for node in self.network.nodes[1:]:
            if not isinstance(node, Nonlinear):
                self.advance(node)
                continue
            units = yield from self._add(node)
            self.advance(node)
            self._pass_through(node, units)

    def goal(self, clauses: Specification) -> Goal:
        """With a branch for each clause."""
        rows = self._rows(self.network.output, clauses.coefficients.flatten(0, 1))
        shape = clauses.offsets.shape
        constant = (rows.bias - rows.error).view(shape) + clauses.offsets
        return Goal(rows.weight.unflatten(0, shape).permute(2, 1, 0).contiguous(), constant.T)

    def _add(self, node: Nonlinear) -> Generator[None, None, Tensor]:
        """Returns the elements that got a variable."""
        (source,) = node.inputs
        gaps = _gaps(node, self.boxes[source])
        least = max(NEGLIGIBLE * float(gaps.max()), 1e-12)
        candidates = (gaps > least).flatten().nonzero()[:, 0]
        work = 2 * len(candidates) * self.ascent_steps * self.net.work
        ascends = bool(self.net.layers) and work <= self.allowed
        bounded = partial(self._bounded, node, least, ascends)
        size = min(UNITS if self.net.layers else 4 * UNITS, max(1, PIECE // self.network.memory))
        if self.network.work(len(candidates), source) > MOST_WORK:
            raise CannotCondense
        pieces, found = list(candidates.split(size)) if len(candidates) else [], []
        while pieces:
            count = self.lanes.count
            found += self.lanes.map(bounded, pieces[:count])
            del pieces[:count]
            expected = sum(rows.weight._nnz() for _, _, rows in found) * (
                1 + len(pieces) / len(found) / 2
            )
            if self.entries + expected > MOST_ENTRIES:
                raise CannotCondense
            yield
        units = candidates
        if found:
            boxes, kept, rows = zip(*found, strict=True)
            box = Box(*map(torch.cat, zip(*boxes, strict=True)))
            self.boxes[source] = _with(self.boxes[source], candidates, box)
            units = candidates[chosen := torch.cat(kept)]
            if len(units):
                own = outwards(Box(*(end[chosen, None] for end in box)))
                self._append(node, units, AffineRows(*map(torch.cat, zip(*rows, strict=True))), own)
        return units

    def _bounded(
        self, node: Nonlinear, least: float, ascends: bool, units: Tensor
    ) -> tuple[Box, Tensor, AffineRows]:
        """These units' ranges, which of them still need a variable, and those ones' sparse rows."""
        (source,) = node.inputs
        rows = self._rows(source, next(unit_forms(source, units, len(units))))
        box = Box(*(end.flatten()[units] for end in self.boxes[source]))
        box = box.within(_ranges(replace(self.net, tilted=False), rows, 0))
        if ascends and len(left := (_gaps(node, box) > least).nonzero()[:, 0]):
            box = box.within(
                _with(
                    box,
                    left,
                    _ranges(self.net, rows.at(left), self.ascent_steps, self.lanes.deadline),
                )
            )
        rows = rows.at(kept := _gaps(node, box) > least)
        return box, kept, rows._replace(weight=rows.weight.to_sparse())

    def _append(self, node: Nonlinear, units: Tensor, rows: AffineRows, box: Box) -> None:
        function = node.function if isinstance(node, Smooth) else None
        values, matrix = node.interval(Box(*(end.double() for end in box))), Matrix.of(rows.weight)
        reach = matrix.map(torch.abs).push(rows.bias.new_ones(self.net.size, 1))
        hulls = function is None and bool((reach / box.radius).median() <= LOOSEST_BOX)
        layer = UnitLayer(matrix, rows.bias[:, None], rows.error[:, None], values, function, hulls)
        self.step_work += 2 * len(units) * self.net.work * bool(self.net.layers)
        self.net, self.entries = self.net.extended(layer, box), self.entries + rows.weight._nnz()
        self.variables[node] = units, Box(*(end[:, 0] for end in values))

    def _pass_through(self, node: Nonlinear, units: Tensor) -> None:
        """Each other element gets one line, and an error for its distance from that."""
        slope, lower, _, upper = node.parallel(self.boxes[node.inputs[0]])
        slope, offset, error = (
            part.flatten().index_fill(0, units, 0).view(node.shape)
            for part in (slope, (lower + upper) / 2, (upper - lower).abs() / 2)
        )
        self.lines[node] = Lines(slope, offset, slope, offset)
        if error.any():
            self.errors[node] = self.errors.get(node, 0) + error

    def _rows(self, start: Node, forms: Tensor) -> AffineRows:
        network, inputs = self.network, self.net.inputs

        def pulled(form: Tensor) -> tuple[Tensor, Tensor, Tensor]:
            found = back_substituted(network.nodes[1:], start, form, self.lines, self.errors)
            at_input = found.forms[network.input].flatten()
            parts = [at_input[inputs.free] * inputs.radius]
            bias = found.offset + at_input @ inputs.centre
            for node, (units, values) in self.variables.items():
                own = (
                    found.forms[node].flatten()[units] if node in found.forms else values.lower * 0
                )
                parts.append(own * values.radius)
                bias = bias + own @ values.centre
            return torch.cat(parts), bias, found.error

        weight, bias, error = mapped(pulled)(forms)
        return AffineRows(weight, bias, error + OWN_ROUNDING * (weight.norm(1, 1) + bias.abs()))


def _gaps(node: Nonlinear, box: Box) -> Tensor:
    lines = node.parallel(box)
    return lines.upper_offset - lines.lower_offset


def _ranges(net: Condensed, rows: AffineRows, steps: int, deadline: float = torch.inf) -> Box:
    if not net.layers and not net.inputs.ball:
        return Box(rows.bias, rows.bias).widened(rows.weight.norm(1, 1) + rows.error)
    goal = rows.both_ends()
    ascent = Ascent(net, goal, net.box, usual(net, goal))
    if steps:
        ascent.run(steps, RATE, deadline)
    lower, negated = ascent.certified(slice(None)).chunk(2)
    return Box(lower, -negated)


def _with(box: Box, units: Tensor, new: Box) -> Box:
    pairs = zip(box, new, strict=True)
    return Box(*(end.flatten().index_copy(0, units, part).view_as(end) for end, part in pairs))


def _free_inputs(domain: Domain) -> FreeInputs:
    centre, radius = domain.box.centre.flatten(), domain.box.radius.flatten()
    free = radius.nonzero()[:, 0]
    ball: tuple[Tensor, ...] = ()
    if domain.ball:
        middle, radii = (part.flatten()[free] for part in domain.ball)
        ball = ((middle - centre[free]) / radius[free])[:, None], (radii / radius[free])[:, None]
    return FreeInputs(centre, radius[free], free, ball)
