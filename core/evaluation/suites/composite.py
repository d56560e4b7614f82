"""The contract of a suite that is made of several evaluations."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

from ...batch import Batch
from ...errors import ToughenError, did_you_mean, listing
from ...threats.conversions import has_budget
from ..figures import standing
from ..job import EvalJob
from ..results import Evaluation
from .base import Suite

# What runs a part, or the reason why it has no meaning for the data.
Part = Callable[[], Evaluation] | str


class CompositeSuite(Suite, ABC):
    """Each part has a threat of its own, so their worst cases are never combined."""

    only: Sequence[str] | None = None

    @abstractmethod
    def all_parts(self, job: EvalJob) -> Mapping[str, Part]:
        """By title. Nothing is run yet."""

    def parts(self, job: EvalJob) -> dict[str, Part]:
        parts = self.all_parts(job)
        for title in self.only or ():
            if title not in parts:
                raise ToughenError(
                    f"The suite {self.name} has no part {title}.{did_you_mean(title, parts)} "
                    f"Choose from {listing(parts, 30)}."
                )
        return {title: parts[title] for title in self.only or parts}

    def run(self, title: str, part: Callable[[], Evaluation]) -> Evaluation:
        return replace(part(), suite=self.name, title=title, kind=self.kind)


def parts_of(job: EvalJob, suites: Sequence[CompositeSuite]) -> dict[str, Part]:
    """Those of all the suites, by title. Nothing is run yet."""
    found: dict[str, Part] = {}
    for suite in suites:
        for title, part in suite.parts(job).items():
            if title in found:
                raise ToughenError(f"Two suites have a part {title}; evaluate them one by one.")
            found[title] = part if isinstance(part, str) else partial(suite.run, title, part)
    return found


def weakest(parts: Sequence[Evaluation]) -> Evaluation:
    """The most harmful part of the first suite, with the warnings of all parts."""
    own = (part for part in parts if part.suite == parts[0].suite)
    worst = min(
        own, key=lambda part: (not has_budget(part.threat), standing(part.task, part.robust))
    )
    every = sorted((w for part in parts for w in part.warnings), key=lambda w: w.doubt)
    return replace(worst, warnings=list({warning.code: warning for warning in every}.values()))


def has_one_step(batch: Batch) -> bool:
    """As a row of a table has, whose columns are its channels."""
    return batch.axes == "C" or (batch.axes in ("T", "CT") and batch.x.shape[-1] == 1)
