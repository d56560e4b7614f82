"""The contract of a stage, and what the stages of one evaluation share."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from typing import ClassVar

from ...batch import Batch
from ...errors import ToughenError
from ...models.access import Access, access_of
from ..job import EvalJob
from ..outcomes import Outcomes, Scoring
from ..probing.model_under_test import ModelUnderTest
from ..results import Evaluation


@dataclass
class Meter:
    """Reports progress in samples, of which each stage is allotted a part."""

    report: Callable[[float], None]
    allotted: float = 0.0
    left: float = 0.0

    def allot(self, samples: float) -> None:
        """Whatever the last stage didn't report is done by now."""
        if self.left:
            self.report(self.left)
        self.allotted = self.left = samples

    def advance(self, share: float) -> None:
        done = min(self.left, share * self.allotted)
        self.left -= done
        self.report(done)


@dataclass(frozen=True)
class EvalContext:
    """An evaluation that is under way.

    Attributes:
        first: The first chunk, on which the model was examined.
        level: The budget within which a sample must hold to survive.
        levels: The budgets of the curve, from the smallest up.
        source: A second model, whose adversarial inputs are tried on `tested` too.
        numbers: Gives each stage its own.
    """

    job: EvalJob
    tested: ModelUnderTest
    first: Batch
    level: float
    levels: Sequence[float]
    meter: Meter
    source: ModelUnderTest | None = None
    numbers: Iterator[int] = field(default_factory=count)

    @property
    def access(self) -> Access:
        return access_of(self.tested.deployed)


class EvalStage(ABC):
    """One step of a suite. When it is made, it refuses a model or a threat that it can't serve.

    Attributes:
        needs: What it needs of the model. One that needs nothing also runs after the model failed.
        refusal: The error for a model that doesn't give that.
    """

    needs: ClassVar[Access]
    refusal: ClassVar[str] = "The suite needs more than a black box gives; use the suite fast."

    def __init__(self, context: EvalContext) -> None:
        if self.needs not in context.access:
            raise ToughenError(self.refusal)
        self.context, self.job, self.tested = context, context.job, context.tested
        self.number = next(context.numbers)

    @abstractmethod
    def run(self, chunk: Batch, found: Outcomes) -> Outcomes:
        """What the stages before it `found` on the chunk, merged with what it finds."""

    def interrupted(self, chunk: Batch, found: Outcomes) -> Outcomes:
        """Likewise, after the model failed during `run`."""
        return found

    def try_out(self) -> None:  # noqa: B027
        """Start its work on the first samples, so that any error comes before training."""

    def conclude(self, result: Evaluation, scoring: Scoring) -> Evaluation:
        """The result, with the figures and the warnings that this stage adds."""
        return result
