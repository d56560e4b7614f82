"""What a search is to settle, and the contract of the methods that work on it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass

import torch
from torch import Tensor

from ..domain import Domain
from ..network import NodeGraph
from ..reasons import Reason
from ..specification import Specification
from .lanes import Lanes


@dataclass(frozen=True)
class Question:
    """Is there an input at which every row of some clause is at most 0?

    Attributes:
        network, quick: The same network in float64 and in float32.
        domain, clauses: With a first axis for the boxes, and for the clauses.
        boxes: The box of each clause.
    """

    network: NodeGraph
    quick: NodeGraph
    domain: Domain
    clauses: Specification
    boxes: Tensor

    @property
    def free(self) -> Tensor:
        """Which elements of the flat input can move in some box."""
        lower, upper = self.domain.box
        return (lower < upper).flatten(1).any(0)

    @property
    def width(self) -> int:
        """The most elements that can move in one box."""
        lower, upper = self.domain.box
        return int((lower < upper).flatten(1).sum(1).max())

    def margins(self, outputs: Tensor, clauses: Tensor) -> Tensor:
        """The greatest row of each of these clauses, at the output beside it."""
        coefficients, offsets = (part.to(outputs) for part in self.clauses.row(clauses))
        return ((coefficients @ outputs.flatten(1)[..., None])[..., 0] + offsets).amax(1)


class Prover(ABC):
    """Works on a question, a few milliseconds at a time.

    Attributes:
        lowest: The lowest bound of any open branch. Above 0 it is a proof, and otherwise it only
            tells how near one is.
        obstacle: Why it ended without a proof.
        hints: Some clauses, each with an input that may be near a counterexample.
    """

    def __init__(self, question: Question, lanes: Lanes) -> None:
        self.question, self.lanes = question, lanes
        self.lowest, self.branches = -torch.inf, 0
        self.obstacle: Reason | None = None
        self.hints: tuple[Tensor, Tensor] | None = None

    @abstractmethod
    def steps(self) -> Iterator[None]: ...

    @abstractmethod
    def held(self) -> int:
        """About the bytes that it keeps between steps."""
