"""How far training has come: by its steps, or by the time or the passes that it may take."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from ..errors import ToughenError
from ..runtime.distributed import on_first
from .passes import WAYS
from .settings import TrainConfig
from .validation import Epoch

# The rest is left for the last validation.
SHARE_OF_THE_TIME = 0.95


@dataclass
class Clock:
    """Every process goes by the first one's time and passes.

    Attributes:
        samples: How many are trained on.
        spent: The seconds that were used before it was made.
        passes: Those of all processes so far.
        done: The share of training that was done at the last look.
    """

    settings: TrainConfig
    samples: int
    spent: float = 0.0
    passes: float = 0.0
    done: float = 0.0
    began: float = field(default_factory=lambda: time.perf_counter())

    @classmethod
    def after(cls, earlier: Sequence[Epoch], settings: TrainConfig, samples: int) -> "Clock":
        seconds = sum(epoch.get("seconds", 0) for epoch in earlier)
        passes = sum(epoch.get(way, 0) for epoch in earlier for way in WAYS)
        if settings.passes and "epoch" not in earlier[0] and passes > settings.passes * samples / 2:
            raise ToughenError(
                f"The trials before training took {passes / samples:.0f} passes a sample, which is "
                f"over half of train.passes={settings.passes:g}. Raise that, or state train.lr, "
                "train.augment and the model's keys, so that no trials are needed."
            )
        return cls(settings, samples, seconds, passes)

    def at(self, step: int, steps: int) -> float:
        """The share that is done midway through `step`, from 0, of all `steps`."""
        self.done = max((step + 0.5) / steps, min(1.0, self._used()))
        return self.done

    @property
    def is_up(self) -> bool:
        return self.done >= 1

    def epochs(self, finished: int) -> int:
        """How many there will be in all, at the speed so far."""
        share, most = self._used(), self.settings.epochs
        if not (finished and share):
            return most
        return min(most, max(finished + 1, math.ceil(finished / share)))

    def _used(self) -> float:
        minutes, passes = self.settings.minutes, self.settings.passes
        if not (minutes or passes):
            return 0.0
        seconds, taken = on_first(lambda: (time.perf_counter() - self.began, self.passes))
        by_time = (self.spent + seconds) / (SHARE_OF_THE_TIME * 60 * minutes) if minutes else 0.0
        return max(by_time, taken / (passes * self.samples) if passes else 0.0)
