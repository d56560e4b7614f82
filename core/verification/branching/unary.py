"""Rewrites a network so that each nonlinear node is a function of one element, which can be split.

max(a, b) = b + relu(a − b)        a·b = ((s·a + b/s)² − (s·a − b/s)²) / 4
"""

import copy
from collections.abc import Mapping

import torch
from torch import Tensor

from .. import algebra
from ..network import NodeGraph
from ..nodes import SERIALS, Box, Mixing, Node, Scale
from ..relaxations import Maximum, Product, ReLU


def is_unary(network: NodeGraph) -> bool:
    return not any(isinstance(node, Maximum | Product) for node in network.nonlinear)


def unary(network: NodeGraph, boxes: Mapping[Node, Box]) -> tuple[NodeGraph, dict[Node, Box]]:
    """The same function while each node lies in its box, and those boxes for the new nodes."""
    new = {network.input: network.input}
    for node in network.nodes[1:]:
        source = new[node.inputs[0]]
        if isinstance(node, Maximum):
            new[node] = _tournament(source, node, boxes[node.inputs[0]])
        elif isinstance(node, Product):
            new[node] = _squares(source, node, boxes[node.inputs[0]])
        else:
            new[node] = made = copy.copy(node)
            made.inputs, made.serial = tuple(new[n] for n in node.inputs), next(SERIALS)
    return NodeGraph(new[network.output]), {new[node]: box for node, box in boxes.items()}


def _picked(x: Node, places: Tensor) -> Node:
    return Mixing(
        lambda value: value.gather(-1, places), [x], places.shape[:-1] + places.shape[-1:]
    )


def _tournament(x: Node, node: Maximum, box: Box) -> Node:
    """Of the contenders alone, the likeliest first. A row with fewer repeats its first."""
    contenders = node.contenders(box)
    count = int(contenders.sum(-1).max())
    order = box.upper.where(contenders, -torch.inf).argsort(dim=-1, descending=True)[..., :count]
    order = order.where(contenders.gather(-1, order), order[..., :1])
    rivals = [_picked(x, order[..., at : at + 1]) for at in range(count)]
    while len(rivals) > 1:
        first, second, *rivals = rivals
        rivals.append(algebra.add(first, ReLU(algebra.subtract(second, first))))
    return Mixing(lambda value: value[..., 0], rivals, node.shape)


def _squares(x: Node, node: Product, box: Box) -> Node:
    """Around the box's centre, and with s such that both factors have the same range."""
    centre, radius = box.centre, box.radius
    ratio = (radius / radius.flip(-1)).nan_to_num(1.0).clamp(1e-8, 1e8).rsqrt()
    scaled = Scale(x, ratio, -centre * ratio)
    first, second = (Mixing(lambda v, at=at: v[..., at], [scaled], node.shape) for at in (0, 1))
    plus, minus = algebra.add(first, second), algebra.subtract(first, second)
    squares = algebra.subtract(algebra.named("square", plus), algebra.named("square", minus))
    crossed = Scale(x, centre.flip(-1), -centre * centre.flip(-1) / 2)
    linear = Mixing(lambda value: value.sum(-1), [crossed], node.shape, terms=2)
    return _Rounded(algebra.add(algebra.scaled(squares, 0.25), linear), node)


class _Rounded(Scale):
    """The same values, with the error of the product that they stand for."""

    def __init__(self, x: Node, product: Product) -> None:
        super().__init__(x, 1.0, 0.0)
        self.product = product

    def rounding(self, result: Box, *boxes: Box) -> Tensor:
        return self.product.rounding(result)
