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
    """The attacks of `fast`, then intervals, linear bounds and an exact search.

    Each sample ends as proved, broken or open. The result's `robust` counts those that are not
    broken, so it merges with other attacks', and its `verified` counts those that are proved.

    Args:
        seconds: The exact search's time limit for each sample; 0 leaves that stage out.
        steps: Those that optimise the slopes of the linear bounds.
        work: Scales what each stage may spend on a sample, and on failures before it gives up.
        workers: The solver's processes; by default one for each core.
    """

    curve, cap = Fast.curve, Fast.cap

    def __init__(
        self, seconds: float = 20.0, steps: int = 20, work: float = 1.0, workers: int | None = None
    ) -> None:
        require_positive(work=work, workers=workers)
        if not (0 <= seconds <= 1e6 and steps >= 0):
            raise ToughenError(
                f"seconds must be from 0 to a million and steps 0 or more, not {seconds} and "
                f"{steps}."
            )
        self.seconds, self.steps, self.work, self.workers = seconds, steps, work, workers

    def attacks(self, threat: Threat, findings: Collection[str]) -> list[Attack]:
        return Fast().attacks(threat, findings)

    def stages(self, context: EvalContext) -> list[EvalStage]:
        exact = tree_stages(context, self, seconds=self.seconds)
        return [*exact] or [*super().stages(context), ProofStage(context, self)]
