"""The contract of a suite that is made of several evaluations."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace

from ...batch import Batch
from ...errors import ToughenError, did_you_mean, listing
from ...threats.conversions import has_budget
from ..baselines import with_baseline_checks
from ..figures import standing
from ..job import EvalJob
from ..results import Evaluation
from ..scores import as_json
from .base import Suite

# What runs a part, or the reason why it has no meaning for the data.
Part = Callable[[], Evaluation] | str


class CompositeSuite(Suite, ABC):
    """Each part has a threat of its own, so their worst cases are never combined."""

    only: Sequence[str] | None = None

    @abstractmethod
    def all_parts(self, trial: EvalJob) -> Mapping[str, Part]:
        """By title. Nothing is run yet."""

    def parts(self, trial: EvalJob) -> dict[str, Part]:
        parts = self.all_parts(trial)
        for title in self.only or ():
            if title not in parts:
                raise ToughenError(
                    f"The suite {self.name} has no part {title}.{did_you_mean(title, parts)} "
                    f"Choose from {listing(parts, 30)}."
                )
        return {title: parts[title] for title in self.only or parts}

    def run(self, title: str, part: Callable[[], Evaluation]) -> Evaluation:
        result = part()
        if self.kind == "proof":  # Attacks and corruptions come checked.
            result = with_baseline_checks(result)
        return replace(result, suite=self.name, title=title, kind=self.kind)

    def weakest(self, trial: EvalJob) -> Evaluation:
        parts = self.parts(trial)
        skipped = {title: part for title, part in parts.items() if isinstance(part, str)}
        found = {t: self.run(t, part) for t, part in parts.items() if not isinstance(part, str)}
        if not found:
            raise ToughenError(" ".join(dict.fromkeys(skipped.values())))
        worst = min(found.values(), key=lambda e: (not has_budget(e.threat), _standing(e)))
        every = sorted((w for e in found.values() for w in e.warnings), key=lambda w: w.doubt)
        warnings = {warning.code: warning for warning in every}
        return replace(worst, parts=found, skipped=skipped, warnings=list(warnings.values()))


def _standing(result: Evaluation) -> float:
    return standing(result.task, as_json(result.robust))


def has_one_step(batch: Batch) -> bool:
    """As a row of a table has, whose columns are its channels."""
    return batch.axes in ("T", "CT") and batch.x.shape[-1] == 1
