"""What is to be proved: a specification for each sample of a batch, over a region."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ..batch import Batch
from ..threats.regions import Ball
from .domain import Domain
from .graph import Graph, others_of
from .intervals import Intervals, interval_bounds, mapped
from .journal import digest
from .network import NodeGraph
from .nodes import Box
from .specification import Specification

# The most elements that a pass over several samples holds at once.
PIECE = 2**20


@dataclass(frozen=True)
class Claims:
    """All is computed in float64, with slack for the model's own rounding.

    Attributes:
        specification: Gives that of some rows of the batch, in float64.
    """

    graph: Graph
    weights: Mapping[str, Tensor]
    batch: Batch
    region: Ball
    specification: Callable[[Tensor], Specification]

    @cached_property
    def typical(self) -> NodeGraph:
        """The first sample's network, which is as large as any other's."""
        return self._network(0)

    @property
    def piece(self) -> int:
        """How many samples go through one pass."""
        head = self.typical.head or [self.typical.output]
        folded = self.graph.width * sum(n.memory + n.inputs[0].memory for n in head if n.inputs)
        return max(1, PIECE // (self.typical.peak_memory + folded))

    def sample(self, row: int) -> tuple[NodeGraph, Domain, Specification]:
        rows = torch.tensor([row], device=self.batch.x.device)
        network = self._network(row) if others_of(self.batch) else self.typical
        return network, Domain.covering(self.region[rows]).row(0), self.specification(rows).row(0)

    def by_intervals(self, rows: Tensor) -> Tensor:
        """Which of these samples intervals prove."""
        return holds(self.lowest(rows))

    def lowest(self, rows: Tensor) -> Tensor:
        """By intervals, a lower bound of each row of these samples' specifications."""
        domain, others = Domain.covering(self.region[rows]), others_of(self.batch[rows])
        specification = self.specification(rows)
        return interval_bounds(self.graph, self.weights, domain, others, specification, True)

    def scores(self, rows: Tensor, x: Tensor) -> tuple[Tensor, Box]:
        """The graph's at these inputs, and how far rounding may move the model's own."""

        def scored(x: Tensor, others: dict[str, Tensor]) -> Tensor:
            network = self.graph.network(self.weights, others, x.dtype)
            box = Intervals(network, Domain(Box(x, x), ()), rounding=True).output()
            return torch.stack([network.value(x), *box]).flatten(1)

        found = mapped(scored)(x.double().unsqueeze(1), others_of(self.batch[rows]))
        return found[:, 0], Box(found[:, 1], found[:, 2])

    def key(self, row: int, context: object) -> str:
        """A hash of all that the sample's claim consists of, but for the model's weights."""
        _, (box, ball), specification = self.sample(row)
        others = others_of(self.batch[row : row + 1]).values()
        return digest((context, self.graph.fingerprint), [*box, *ball, *specification, *others])

    def _network(self, row: int) -> NodeGraph:
        others = {name: rows[row] for name, rows in others_of(self.batch).items()}
        return self.graph.network(self.weights, others, torch.float64)


def holds(lowest: Tensor) -> Tensor:
    """From the lower bounds of a specification's rows. NaN and ∞ come of trouble, so they fail."""
    return ((lowest > 0) & lowest.isfinite()).all(-1)
