"""Linear bounds (CROWN; Zhang et al., 2018), with optimised slopes (Xu et al., 2021)."""

import math
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import torch
from torch import Tensor

from .domain import Domain
from .forms import back_substituted
from .intervals import Intervals, mapped, most
from .local import colours, local_box, probes
from .network import NodeGraph
from .nodes import Affine, Box, Node, Weighted
from .relaxations import Lines, Nonlinear
from .specification import Specification

# Rows go backwards in pieces of about this many elements, over all nodes.
PIECE = 2**23
LEARNING_RATE, DECAY = 0.3, 0.9

Tightening = Literal["all", "dense", "none"]


class LinearBounds(Intervals):
    """One sample's boxes, in which each unstable unit has had a backward pass of its own.

    All but `optimised` can run inside `mapped`, on several samples or boxes side by side.

    Args:
        allowed: The multiply-adds that those passes may take. Later units keep their intervals.
        tightening: Which layers get them: all, those that `local_box` can't bound, or none.
        among: How many samples there are side by side.
        deadline: By `time.monotonic`, after which it leaves out those passes too.

    Attributes:
        work: The multiply-adds so far.
        complete: Whether the allowance was enough.
    """

    def __init__(
        self,
        network: NodeGraph,
        domain: Domain,
        allowed: float,
        tightening: Tightening = "all",
        among: int = 1,
        known: Mapping[Node, Box] | None = None,
        deadline: float = math.inf,
    ) -> None:
        super().__init__(network, domain, True, known)
        self.deadline = deadline
        self.lines: dict[Nonlinear, Lines] = {}
        self.allowed, self.work, self.complete = allowed, network.work(3), True
        self.tightening, self.rows = tightening, max(1, PIECE // (among * network.memory))
        for node in network.nodes[1:]:
            if isinstance(node, Nonlinear):
                self._tighten(node)
                box = self.boxes[node.inputs[0]]
                self.lines[node] = node.lines(box, node.usual_choice(box))
            self.advance(node)

    def planes(self, specification: Specification) -> tuple[Tensor, Tensor]:
        """For each row, a form on the input and a constant that together never exceed it."""
        network, (coefficients, offsets) = self.network, specification

        def plane(form: Tensor) -> tuple[Tensor, Tensor]:
            found = back_substituted(
                network.nodes[1:], network.output, form, self.lines, self.errors
            )
            return found.forms[network.input], found.lowest

        self.work += network.work(len(coefficients))
        found = [mapped(plane)(part) for part in coefficients.split(self.rows)]
        forms, constants = map(torch.cat, zip(*found, strict=True))
        return forms, constants + offsets

    def least(self, specification: Specification, planes: tuple[Tensor, Tensor]) -> Tensor:
        """A lower bound of each row, from its plane and the output's box; −∞ if a box has none."""
        (coefficients, offsets), box = specification, self.boxes[self.network.output]
        lowest = coefficients @ box.centre.flatten() - coefficients.abs() @ box.radius.flatten()
        lowest = (lowest + offsets).maximum(mapped(self.domain.minimum)(planes[0]) + planes[1])
        total = sum((box.upper - box.lower).sum() for box in self.boxes.values())
        return lowest.where((lowest + total).isfinite(), -torch.inf)

    def optimised(self, specification: Specification, steps: int) -> Tensor:
        """A lower bound of each row. Those that aren't above 0 get slopes of their own."""
        forms, offsets = specification
        lowest = self.least(specification, self.planes(specification))
        if steps and self.lines and lowest.isfinite().all() and (lowest <= 0).any():
            for part in lowest.argsort()[: int((lowest <= 0).sum())].split(self.rows):
                lowest[part] = self._ascend(forms[part], offsets[part], lowest[part], steps)
        return lowest

    def _tighten(self, node: Nonlinear) -> None:
        (source,) = node.inputs
        if _is_first_layer(source) or not self.complete:
            return
        local = self._locally(source, most(node.unstable(self.boxes[source]).sum()))
        box = self.boxes[source]
        unstable = node.unstable(box).flatten()
        is_wanted = self.tightening == "all" or (self.tightening == "dense" and not local)
        if not is_wanted or not (count := most(unstable.sum())):
            return
        if not self._affords(2 * count, source):
            self.complete = local
            return
        units = unstable.to(box.lower).topk(count, sorted=False).indices
        found = []
        for part in unit_forms(source, units, max(1, self.rows // 2)):
            if time.monotonic() > self.deadline:
                self.complete = False
                return
            found.append(self._bound(source, torch.cat([part, -part])).view(2, -1))
        lower, negated = torch.cat(found, 1)
        ends = (
            end.flatten().scatter(0, units, new).view(source.shape)
            for end, new in zip(box, (lower, -negated), strict=True)
        )
        self.boxes[source] = box.within(Box(*ends))

    def _locally(self, source: Node, units: int) -> bool:
        """Tightens the box by `local_box`, if that is the cheaper way."""
        network, box = self.network, self.boxes[source]
        if units <= probes(network) or not self._affords(probes(network), source):
            return False
        coloured = colours(network, source, box.lower.device, self.rows)
        self.work += network.work(probes(network), source)
        if (count := most(coloured) + 1) > units or not self._affords(count, source):
            return False
        self.work += network.work(count, source)
        self.boxes[source] = box.within(local_box(self, source, coloured, self.rows))
        return True

    def _affords(self, rows: int, upto: Node) -> bool:
        in_time = time.monotonic() <= self.deadline
        return in_time and self.work + self.network.work(rows, upto) <= self.allowed

    def _bound(self, start: Node, forms: Tensor, choices: Sequence[Tensor] = ()) -> Tensor:
        network = self.network

        def bound(form: Tensor, *chosen: Tensor) -> Tensor:
            lines: Mapping[Nonlinear, Lines] = self.lines
            if chosen:
                pairs = zip(self.lines, chosen, strict=True)
                lines = {node: node.lines(self.boxes[node.inputs[0]], c) for node, c in pairs}
            found = back_substituted(network.nodes[1:], start, form, lines, self.errors)
            return found.lowest + self.domain.minimum(found.forms[network.input])

        self.work += network.work(len(forms), start) * (3 if choices else 1)
        return mapped(bound)(forms, *choices)

    def _ascend(self, forms: Tensor, offsets: Tensor, best: Tensor, steps: int) -> Tensor:
        usual = (node.usual_choice(self.boxes[node.inputs[0]]) for node in self.lines)
        choices = [c.expand(len(forms), *c.shape).clone().requires_grad_() for c in usual]
        optimizer = torch.optim.Adam(choices, LEARNING_RATE, eps=1e-20, maximize=True)
        trail: list[Tensor] = []
        for step in range(steps + 1):
            with torch.enable_grad():
                lowest = self._bound(self.network.output, forms, choices) + offsets
                trail.append(best := best.fmax(lowest.detach()))
                # A row that would stay below 0 even at its recent rate is given up.
                gain = (best - trail[-5]) / 4 if step > 4 else torch.inf
                is_hopeful = ((best <= 0) & (best + gain * (steps - step) > 0)).any()
                if step == steps or not is_hopeful or time.monotonic() > self.deadline:
                    break
                optimizer.zero_grad()
                lowest.sum().backward(inputs=choices)
            optimizer.step()
            optimizer.param_groups[0]["lr"] *= DECAY ** (20 / steps)
            for choice in choices:
                choice.data.nan_to_num_(0.5).clamp_(0, 1)
        return best


def unit_forms(node: Node, units: Tensor, rows: int) -> Iterator[Tensor]:
    """In pieces of so many rows, the forms that pick these elements of a node."""
    every = torch.arange(node.shape.numel(), device=units.device)
    for part in units.split(rows):
        yield (every == part[:, None]).double()


def _is_first_layer(node: Node) -> bool:
    """Whether it is one layer with weights at most from the input, so that intervals are tight."""
    layers = 0
    while isinstance(node, Affine) and (node.one_to_one or isinstance(node, Weighted)):
        layers += isinstance(node, Weighted)
        node = node.inputs[0]
    return not node.inputs and layers <= 1
