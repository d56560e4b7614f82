"""What is to be proved: a specification for each sample of a batch, over a region."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from ..batch import Batch
from ..threats.regions import Ball
from .branching.question import Question
from .domain import Domain
from .graph import Graph, Others, others_of
from .intervals import interval_bounds, mapped
from .journal import digest
from .linear import LinearBounds, Tightening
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
        return self._network(self._others(0))

    @property
    def piece(self) -> int:
        """How many samples go through one pass."""
        head = self.typical.head or [self.typical.output]
        folded = self.graph.width * sum(n.memory + n.inputs[0].memory for n in head if n.inputs)
        return max(1, PIECE // (self.typical.peak_memory + folded))

    def sample(self, row: int) -> tuple[NodeGraph, Domain, Specification]:
        rows = torch.tensor([row], device=self.batch.x.device)
        network = self._network(others) if (others := self._others(row)) else self.typical
        return network, Domain.covering(self.region[rows]).row(0), self.specification(rows).row(0)

    def by_intervals(self, rows: Tensor) -> Tensor:
        """Which of these samples intervals prove."""
        return holds(self.lowest(rows))

    def lowest(self, rows: Tensor) -> Tensor:
        """By intervals, a lower bound of each row of these samples' specifications."""
        domain, others = Domain.covering(self.region[rows]), others_of(self.batch[rows])
        specification = self.specification(rows)
        return interval_bounds(self.graph, self.weights, domain, others, specification, True)

    def by_lines(
        self, rows: Tensor, allowed: float, tightening: Tightening
    ) -> tuple[Tensor, float, bool]:
        """Each sample's lowest linear bound, the work for each, and whether that sufficed."""
        made = list[LinearBounds]()

        def bounded(domain: Domain, others: Others, claim: Specification) -> Tensor:
            network = self._network(others) if others else self.typical
            made.append(bounds := LinearBounds(network, domain, allowed, tightening, len(rows)))
            return bounds.least(claim, bounds.planes(claim)).amin()

        domain, others = Domain.covering(self.region[rows]), others_of(self.batch[rows])
        lowest = mapped(bounded)(domain, others, self.specification(rows))
        return lowest, made[0].work, made[0].complete

    def question(self, row: int) -> Question:
        """Each row of the specification is a clause of its own."""
        network, (box, ball), specification = self.sample(row)
        domain = Domain(Box(*(end[None] for end in box)), tuple(part[None] for part in ball))
        clauses = Specification(*(part[:, None] for part in specification))
        boxes = torch.zeros_like(specification.offsets, dtype=torch.long)
        return Question(
            network, self._network(self._others(row), torch.float32), domain, clauses, boxes
        )

    def key(self, row: int, context: object) -> str:
        """A hash of all that the sample's claim consists of, but for the model's weights."""
        _, (box, ball), specification = self.sample(row)
        others = others_of(self.batch[row : row + 1]).values()
        return digest((context, self.graph.fingerprint), [*box, *ball, *specification, *others])

    def _others(self, row: int) -> Others:
        return {name: rows[row] for name, rows in others_of(self.batch).items()}

    def _network(self, others: Others, dtype: torch.dtype = torch.float64) -> NodeGraph:
        return self.graph.network(self.weights, others, dtype)


def holds(lowest: Tensor) -> Tensor:
    """From the lower bounds of a specification's rows. NaN and ∞ come of trouble, so they fail."""
    return ((lowest > 0) & lowest.isfinite()).all(-1)
