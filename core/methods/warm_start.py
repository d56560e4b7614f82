"""The base of the single-step methods that start each sample where its last epoch ended."""

from ..attacks.base import require_positive
from ..threats.base import Threat
from .base import Method, Stage
from .memory import Memory


class WarmStart(Method):
    """Each sample starts from where its last epoch left it, and afresh every few epochs."""

    single_step = True

    def __init__(self, threat: Threat | None, reset: int, side: int) -> None:
        super().__init__(threat)
        require_positive(reset=reset, side=side)
        self.reset, self.starts = reset, Memory(side)

    def resets(self, stage: Stage) -> bool:
        return stage.epoch % self.reset == 1 % self.reset
