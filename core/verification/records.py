"""The record of a stage of the proofs."""

from dataclasses import dataclass, field


@dataclass
class StageRecord:
    """What one stage of the proofs did at one budget.

    Attributes:
        skipped: The samples that it was given but didn't try, by the reason.
    """

    name: str
    eps: float
    tried: int = 0
    proved: int = 0
    broken: int = 0
    seconds: float = 0.0
    skipped: dict[str, int] = field(default_factory=dict)

    def skip(self, reason: str, samples: int) -> None:
        if samples:
            self.skipped[reason] = self.skipped.get(reason, 0) + samples

    def add(self, other: "StageRecord") -> None:
        for count in ("tried", "proved", "broken", "seconds"):
            setattr(self, count, getattr(self, count) + getattr(other, count))
        for reason, samples in other.skipped.items():
            self.skip(reason, samples)
