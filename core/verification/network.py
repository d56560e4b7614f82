"""A model as nodes, for one sample."""

from collections.abc import Iterator
from functools import cached_property

from torch import Tensor

from .nodes import Affine, Input, Node, Weighted
from .relaxations import Nonlinear

# Starting an operation takes about as long as this many multiply-adds.
WORK_PER_CALL = 10**6


class NodeGraph:
    """All that `output` depends on.

    Attributes:
        nodes: Each after its inputs. The first is the input, and the last the output.
    """

    def __init__(self, output: Node) -> None:
        found, pending = {output}, [output]
        while pending:
            new = set(pending.pop().inputs) - found
            found |= new
            pending += new
        self.nodes = sorted(found, key=lambda node: node.serial)
        self.input, self.output = self.nodes[0], output
        assert isinstance(self.input, Input)
        self.nonlinear = [node for node in self.nodes if isinstance(node, Nonlinear)]

    def value(self, x: Tensor) -> Tensor:
        return self.values(x, keep=False)[self.output]

    def values(self, x: Tensor, keep: bool = True) -> dict[Node, Tensor]:
        values = {self.input: x}
        for node, finished in self.steps():
            values[node] = node.value(*(values[source] for source in node.inputs))
            for source in () if keep else finished:
                del values[source]
        return values

    def steps(self) -> Iterator[tuple[Node, set[Node]]]:
        """Each node after the input, with those of its inputs that no later one needs."""
        last = {source: node for node in self.nodes for source in node.inputs}
        for node in self.nodes[1:]:
            yield node, {source for source in node.inputs if last[source] is node}

    @cached_property
    def head(self) -> list[Node]:
        """The last layer with weights, and the rearranging and rescaling around it."""
        chain, node = list[Node](), self.output
        while isinstance(node, Affine) and len(node.inputs) == 1:
            if not node.one_to_one and any(isinstance(later, Weighted) for later in chain):
                break
            chain.insert(0, node)
            node = node.inputs[0]
        return chain

    def work(self, rows: int, upto: Node | None = None) -> float:
        """The cost of so many passes side by side, in multiply-adds."""
        nodes = [node for node in self.nodes if node.serial <= (upto or self.output).serial]
        return rows * sum(node.work for node in nodes) + WORK_PER_CALL * len(nodes)

    @cached_property
    def memory(self) -> int:
        """The elements of a pass that keeps every node's."""
        return sum(node.memory for node in self.nodes)

    @cached_property
    def peak_memory(self) -> int:
        """The elements of a pass that keeps only what it still needs."""
        held = peak = self.input.memory
        for node, finished in self.steps():
            peak = max(peak, held + node.memory)
            held += node.shape.numel() - sum(source.shape.numel() for source in finished)
        return peak
