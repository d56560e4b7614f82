"""The `eval` keys of a recipe."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import Field

from ..models.access import Access, access_of
from ..runtime.precision import Precision
from ..task import is_classification
from .job import EvalJob
from .suites.base import AttackSuite


@dataclass(frozen=True, kw_only=True)
class EvalConfig:
    """How to evaluate.

    Attributes:
        suite: Suites or attacks, each a name or a mapping of `name` and its own keys.
        eps: Further budgets, for a curve. By default it comes from each sample's distance.
        limit: Attack only this many test samples, drawn across the classes.
        batch_size: The most samples in one pass. "auto" sizes it to the model and the device.
        swaps: For sentences, also measure the accuracy when up to this many words are swapped.
        threats: Further threats to attack under, each a name or a mapping with its own keys.
        transfer: A run folder whose model's adversarial inputs are tried too.
        save_adversarial: Whether to store each sample's worst input.
        only: Of the suites `unseen` and `corruptions`, run only the parts with these titles.
        sigma, draws, alpha: Those of the suite `certify`. `sigma` is by default the method's own.
        effort: Scales the passes that the cascade may spend on the survivors.
        target: The class that the attacker wants, by its name or else its number.
        classes: For a model that was trained elsewhere: a mapping from labels to its outputs, a
            list of its outputs' names, a file of either, or `none` to ignore the labels.
    """

    suite: tuple[str | dict[str, Any], ...] = ("fast",)
    eps: tuple[Annotated[float, Field(ge=0, allow_inf_nan=False)], ...] | None = None
    limit: Annotated[int, Field(ge=1)] | None = None
    batch_size: Annotated[int, Field(ge=1)] | Literal["auto"] = 128
    precision: Precision = "auto"
    swaps: Annotated[int, Field(ge=0)] | None = None
    transfer: Path | None = None
    save_adversarial: bool = False
    only: tuple[str, ...] | None = None
    sigma: Annotated[float, Field(gt=0, allow_inf_nan=False)] | None = None
    draws: Annotated[int, Field(ge=1)] = 1000
    alpha: Annotated[float, Field(gt=0, lt=0.5)] = 0.001
    effort: Annotated[float, Field(gt=0, le=10_000)] = 1.0
    target: str | None = None
    classes: Literal["none"] | dict[str, Any] | tuple[str, ...] | Path | None = None
    threats: tuple[str | dict[str, Any], ...] = ()

    @property
    def fixed_batch_size(self) -> int:
        """For passes without gradients, and until a batch has been sized."""
        return 32 if self.batch_size == "auto" else self.batch_size

    def has_whole_curve(self, suite: AttackSuite, job: EvalJob) -> bool:
        """Whether the curve comes from each sample's distance, and needs no further budgets.

        Another task's figures need each sample's worst case at every budget.
        """
        possible = job.threat.is_norm and Access.GRADIENTS in access_of(job.model)
        wanted = self.eps is None and suite.finds_distances and bool(job.threat.level)
        return wanted and possible and is_classification(job.task)

    def budgets(self, suite: AttackSuite, job: EvalJob) -> tuple[float, ...]:
        """The further budgets of a curve."""
        if job.whole_curve:
            return ()
        threat = job.threat
        if threat.eps_unit == "count" and not 0 < threat.level < 1:
            return tuple(range(1, int(threat.level)))
        if self.eps is not None:
            return tuple(self.eps)
        budgets = (round(share * threat.level, 12) for share in suite.curve)
        return tuple(
            {int(eps) for eps in budgets} - {0} if threat.eps_unit == "positions" else budgets
        )
