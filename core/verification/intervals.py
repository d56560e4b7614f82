"""Interval bound propagation (Gowal et al., 2018)."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor

from .domain import Domain
from .forms import back_substituted
from .graph import Graph, Others
from .network import NodeGraph
from .nodes import Affine, Box, Node, Weighted, dot
from .specification import Specification


class Intervals:
    """A box around each node of one sample's network, filled in by `advance`.

    Args:
        known: Boxes that hold already, for some nodes.

    Attributes:
        errors: With `rounding`, the slack of each node that rounds. Its box includes that.
        balls: The nodes that only rearrange and rescale the input, each as a box plus an
            ellipsoid of these radii. The first layer with weights is thus bounded exactly.
    """

    def __init__(
        self,
        network: NodeGraph,
        domain: Domain,
        rounding: bool,
        known: Mapping[Node, Box] | None = None,
    ) -> None:
        self.known = known or {}
        self.network, self.domain, self.rounding = network, domain, rounding
        self.boxes, self.errors = {network.input: domain.box}, dict[Node, Tensor]()
        self.balls: dict[Node, tuple[Box, Tensor]] = {}
        if domain.ball:
            centre, radii = domain.ball
            self.balls[network.input] = Box(centre, centre), radii

    def advance(self, node: Node) -> None:
        boxes = [self.boxes[source] for source in node.inputs]
        box = node.interval(*boxes)
        error = node.rounding(box, *boxes) if self.rounding else None
        if ball := self.balls.get(node.inputs[0]):
            around, radii = ball
            if isinstance(node, Weighted):
                box = box.within(node.interval(around).widened(node.reach(radii)))
            elif isinstance(node, Affine) and node.one_to_one:
                self.balls[node] = node.interval(around).widened(error), node.spread(radii)
        box = box.widened(error)
        self.boxes[node] = box.within(self.known[node]) if node in self.known else box
        if error is not None:
            self.errors[node] = error

    def output(self) -> Box:
        for node, finished in self.network.steps():
            self.advance(node)
            for done in finished:
                del self.boxes[done]
                self.errors.pop(done, None)
        return self.boxes[self.network.output]

    def lowest(self, specification: Specification) -> Tensor:
        """A lower bound of each row, which is folded into the last layer first."""
        network, head = self.network, self.network.head
        source = head[0].inputs[0] if head else network.output
        for node, finished in network.steps():
            if node in head and not self.rounding:
                break
            self.advance(node)
            for done in finished - {source, *head}:
                del self.boxes[done]
                self.errors.pop(done, None)

        def bound(row: Tensor) -> Tensor:
            found = back_substituted(head, network.output, row, {}, self.errors)
            form, box = found.forms[source], self.boxes[source]
            if source is network.input:
                return found.lowest + self.domain.minimum(form)
            return found.lowest + dot(form, box.centre) - dot(form.abs(), box.radius)

        return torch.vmap(bound)(specification.coefficients) + specification.offsets


def interval_bounds(
    graph: Graph,
    weights: Mapping[str, Tensor],
    domain: Domain,
    others: Others,
    specification: Specification,
    rounding: bool,
) -> Tensor:
    """For a batch, a lower bound of each row of the specification. It has a gradient."""

    def bound(domain: Domain, others: Others, specification: Specification) -> Tensor:
        network = graph.network(weights, others, domain.box.lower.dtype)
        return Intervals(network, domain, rounding).lowest(specification)

    return mapped(bound)(domain, others, specification)


class _Most(torch.autograd.Function):
    @staticmethod
    def forward(count: Tensor) -> Tensor:
        return count.amax()

    @staticmethod
    def setup_context(*_: Any) -> None:
        """It has no gradient."""

    @staticmethod
    def vmap(_: Any, dims: Any, count: Tensor) -> tuple[Tensor, None]:
        return _Most.apply(count), None


def most(count: Tensor) -> int:
    """Its largest element. Inside `mapped` that is over all samples, so they can share a shape."""
    return int(_Most.apply(count))


def mapped(function: Callable[..., Any]) -> Callable[..., Any]:
    """The function of one sample or row, over the first axis of its arguments."""
    return unwarned()(torch.vmap(function))


@contextmanager
def unwarned() -> Iterator[None]:
    """For some operators `vmap` runs a loop, and says so."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "There is a performance drop")
        yield
