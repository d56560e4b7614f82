"""The suite `verify`: attacks, and then proofs for the samples that they leave."""

from collections.abc import Collection

from ...attacks.base import Attack, require_positive
from ...errors import ToughenError
from ...threats.base import Threat
from ..stages.base import EvalContext, EvalStage
from ..stages.proofs import ProofStage
from ..stages.trees import tree_stages
from .base import AttackSuite
from .standard import Fast


class Verify(AttackSuite):
    """The attacks of `fast`, then intervals, linear bounds, and branch and bound.

    Each sample ends as proved, broken or open. The result's `robust` counts those that are not
    broken, so it merges with other attacks', and its `verified` counts those that are proved.

    Args:
        seconds: The time limit of branch and bound for each sample; 0 leaves that stage out.
        steps: Those that optimise the slopes of the linear bounds.
        work: Scales what bounds may spend on a sample, and each stage on failures before it stops.
        workers: Threads; by default as many as torch has, up to 16.
        minutes: The time limit of the proofs on all samples together. The attacks come before it.
    """

    curve, cap = Fast.curve, Fast.cap

    def __init__(
        self,
        seconds: float = 60.0,
        steps: int = 20,
        work: float = 1.0,
        workers: int | None = None,
        minutes: float = 10.0,
    ) -> None:
        require_positive(work=work, workers=workers, minutes=minutes)
        if not (0 <= seconds <= 1e6 and steps >= 0):
            raise ToughenError(
                f"seconds must be from 0 to a million and steps 0 or more, not {seconds} and "
                f"{steps}."
            )
        self.seconds, self.steps, self.work, self.workers = seconds, steps, work, workers
        self.minutes = minutes

    def attacks(self, threat: Threat, findings: Collection[str]) -> list[Attack]:
        return Fast().attacks(threat, findings)

    def stages(self, context: EvalContext) -> list[EvalStage]:
        exact = tree_stages(context, self, seconds=self.seconds)
        return [*exact] or [*super().stages(context), ProofStage(context, self)]
