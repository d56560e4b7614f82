"""How far training has come: by its steps or, under `train.minutes`, by the time."""

import math
import time
from dataclasses import dataclass, field

from ..runtime.distributed import on_first
from .settings import TrainConfig

# The rest is left for the last validation.
SHARE_OF_THE_TIME = 0.95


@dataclass
class Clock:
    """Every process goes by the first one's time.

    Attributes:
        spent: The seconds that were used before it was made.
        done: The share of training that was done at the last look.
    """

    settings: TrainConfig
    spent: float = 0.0
    done: float = 0.0
    began: float = field(default_factory=lambda: time.perf_counter())

    def at(self, step: int, steps: int) -> float:
        """The share that is done midway through `step`, from 0, of all `steps`."""
        self.done = max((step + 0.5) / steps, min(1.0, self._by_time()))
        return self.done

    @property
    def is_up(self) -> bool:
        return self.done >= 1

    def epochs(self, finished: int) -> int:
        """How many there will be in all, at the speed so far."""
        share, most = self._by_time(), self.settings.epochs
        if not (finished and share):
            return most
        return min(most, max(finished + 1, math.ceil(finished / share)))

    def _by_time(self) -> float:
        if not (minutes := self.settings.minutes):
            return 0.0
        seconds = on_first(lambda: self.spent + time.perf_counter() - self.began)
        return seconds / (SHARE_OF_THE_TIME * 60 * minutes)
