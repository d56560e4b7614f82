"""Linear bounds for a whole layer at once, where each unit sees only a small part of the input.

The input's elements are coloured so that no unit sees two of one colour. One forward pass for each
colour then gives every unit's coefficients, under relaxations with parallel lines (Weng et al.,
2018). A convolution has far fewer colours than units.
"""

import math
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from ..runtime.precision import Float32Flags
from .intervals import Intervals, mapped, most
from .network import NodeGraph
from .nodes import Affine, Box, Mixing, Node
from .relaxations import Lines, Nonlinear
from .rounding import FLOAT32, ROUNDINGS

# A receptive field is measured in up to so many slabs along each axis.
SLABS = 32


def probes(network: NodeGraph) -> int:
    """The passes that `colours` makes."""
    return sum(min(size, SLABS) for size in network.input.shape if size > 1)


def colours(network: NodeGraph, target: Node, device: torch.device, rows: int) -> Tensor:
    """A number from 0 for each element of the input. No unit of `target` sees two that agree."""
    if target.colours is not None:
        return target.colours

    def reached(flags: Tensor) -> Tensor:
        values = {network.input: flags}
        for node in NodeGraph(target).nodes[1:]:
            values[node] = (node.spread(*(values[n] for n in node.inputs)) > 0).to(flags.dtype)
        return values[target].flatten() > 0

    like = torch.zeros(network.input.shape, dtype=torch.float64, device=device)
    found = like.long()
    for dim, size in enumerate(like.shape):
        if size == 1:
            continue
        place = torch.arange(size, device=like.device).view(size, *[1] * (like.ndim - dim - 1))
        thickness = math.ceil(size / SLABS)
        seen = _one_hot((place // thickness).expand(like.shape), rows, like)
        hits = torch.cat([mapped(reached)(part) for part in seen])
        # From a unit's first slab to its last.
        spanned = hits.cummax(0).values & hits.flip(0).cummax(0).values.flip(0)
        spacing = min(size, thickness * max(1, most(spanned.sum(0))))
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

    # Convolutions are ten times as fast in float32, and `_lost` allows for that.
    single = {node: Lines(*(part.float() for part in found)) for node, found in lines.items()}
    narrow = radii.float()

    def moved(flags: Tensor) -> Tensor:
        values = {network.input: flags * narrow}
        for node in nodes:
            given = [values[source] for source in node.inputs]
            given = [value.double() for value in given] if isinstance(node, Mixing) else given
            linear = node.linear if isinstance(node, Affine) else single[node].linear
            values[node] = linear(*given).float()
        return values[target].double().square() if ball else values[target].abs()

    total = sum(mapped(moved)(part).sum(0).double() for part in _one_hot(coloured, rows, narrow))
    assert isinstance(total, Tensor)
    lost = _lost(nodes, lines, radii, most(coloured) + 1)
    return rest[target].widened((total.sqrt() if ball else total) + lost)


def _lost(nodes: list[Node], lines: Mapping[Node, Lines], radii: Tensor, passes: int) -> Tensor:
    """How far so many passes in float32 may err together, at the last of the nodes.

    Each node errs by a share of what a pass with absolute values gives. A floor covers underflow.
    """
    floor = passes * FLOAT32.tiny / FLOAT32.eps
    sizes, share = {NodeGraph(nodes[-1]).input: radii + floor}, (passes + ROUNDINGS) * FLOAT32.eps
    shortened = max(Float32Flags.current().errors(radii.device))
    for node in nodes:
        given = [sizes[source] for source in node.inputs]
        size = lines[node].spread(*given) if node in lines else node.spread(*given)
        terms = node.inputs[0].shape.numel() / node.shape.numel() if node in lines else 1
        share += (ROUNDINGS + getattr(node, "terms", terms)) * FLOAT32.eps + shortened
        sizes[node] = size + floor
    return math.expm1(share) * sizes[nodes[-1]]


def _one_hot(numbers: Tensor, rows: int, like: Tensor) -> Iterator[Tensor]:
    """In pieces, a row for each number that is 1 where it stands."""
    for part in torch.arange(most(numbers) + 1, device=numbers.device).split(rows):
        yield (numbers == part.view(-1, *[1] * numbers.ndim)).to(like.dtype)
