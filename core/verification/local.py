"""Linear bounds for a whole layer at once, where each unit sees only a small part of the input.

The input's elements are coloured so that no unit sees two of one colour. One forward pass for each
colour then gives every unit's coefficients, under relaxations with parallel lines (Weng et al.,
2018). A convolution has far fewer colours than units.
"""

import math
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from .intervals import Intervals, mapped
from .network import NodeGraph
from .nodes import Affine, Box, Node
from .relaxations import Lines, Nonlinear

# A receptive field is measured in up to so many slabs along each axis.
SLABS = 32


def probes(network: NodeGraph) -> int:
    """The passes that `colours` makes."""
    return sum(min(size, SLABS) for size in network.input.shape if size > 1)


def colours(network: NodeGraph, target: Node, like: Tensor, rows: int) -> Tensor:
    """A number from 0 for each element of the input. No unit of `target` sees two that agree."""
    if target.colours is not None:
        return target.colours

    def reached(flags: Tensor) -> Tensor:
        values = {network.input: flags}
        for node in NodeGraph(target).nodes[1:]:
            values[node] = (node.spread(*(values[n] for n in node.inputs)) > 0).to(flags.dtype)
        return values[target].flatten() > 0

    found = torch.zeros_like(like, dtype=torch.long)
    for dim, size in enumerate(like.shape):
        if size == 1:
            continue
        place = torch.arange(size, device=like.device).view(size, *[1] * (like.ndim - dim - 1))
        thickness = math.ceil(size / SLABS)
        seen = _one_hot((place // thickness).expand(like.shape), rows, like)
        hits = torch.cat([mapped(reached)(part) for part in seen])
        # From a unit's first slab to its last.
        spanned = hits.cummax(0).values & hits.flip(0).cummax(0).values.flip(0)
        spacing = min(size, thickness * max(1, int(spanned.sum(0).max())))
        found = found * spacing + place % spacing
    target.colours = found
    return found


def local_box(bounds: Intervals, target: Node, coloured: Tensor, rows: int) -> Box:
    network, (box, ball) = bounds.network, bounds.domain
    centre, radii = ball or (box.centre, box.radius)
    nodes = NodeGraph(target).nodes[1:]
    lines: Mapping[Node, Lines] = {
        node: node.parallel(bounds.boxes[node.inputs[0]])
        for node in nodes
        if isinstance(node, Nonlinear)
    }
    # What is left of each node when the input stays at its centre.
    rest = {network.input: Box(centre, centre)}
    for node in nodes:
        boxes = [rest[source] for source in node.inputs]
        found = lines[node].interval(*boxes) if node in lines else node.interval(*boxes)
        rest[node] = found.widened(bounds.errors.get(node))

    def moved(flags: Tensor) -> Tensor:
        values = {network.input: flags * radii}
        for node in nodes:
            linear = node.linear if isinstance(node, Affine) else lines[node].linear
            values[node] = linear(*(values[source] for source in node.inputs))
        return values[target].square() if ball else values[target].abs()

    total = torch.zeros_like(rest[target].lower)
    for part in _one_hot(coloured, rows, centre):
        total += mapped(moved)(part).sum(0)
    return rest[target].widened(total.sqrt() if ball else total)


def _one_hot(numbers: Tensor, rows: int, like: Tensor) -> Iterator[Tensor]:
    """In pieces, a row for each number that is 1 where it stands."""
    for part in torch.arange(int(numbers.max()) + 1, device=numbers.device).split(rows):
        yield (numbers == part.view(-1, *[1] * numbers.ndim)).to(like.dtype)
