"""What an evaluation notes beside each sample's outcome."""

from collections import Counter
from dataclasses import dataclass, field

from ..attacks.oracle import Passes
from ..attacks.problem import Convergence
from ..verification.records import StageRecord
from .results import AttackRecord


@dataclass
class EvalLog:
    """The findings and the work so far. Those of other processes and of earlier work are added.

    Attributes:
        seen: The codes of the findings.
        counts: For each stage and budget, the samples that show each finding that needs a count.
        proofs: Several may be of one name and budget.
        convergence: How far the cascade got, at the threat's own budget.
    """

    seen: set[str] = field(default_factory=set)
    counts: dict[str, Counter[str]] = field(default_factory=dict)
    passes: Passes = field(default_factory=Passes)
    attacks: list[AttackRecord] = field(default_factory=list)
    proofs: list[StageRecord] = field(default_factory=list)
    convergence: Convergence | None = None

    def counter(self, scope: str) -> Counter[str]:
        return self.counts.setdefault(scope, Counter())

    def record(self, name: str, eps: float) -> AttackRecord:
        for record in self.attacks:
            if (record.name, record.eps) == (name, eps):
                return record
        self.attacks.append(AttackRecord(name, eps))
        return self.attacks[-1]

    def add_convergence(self, found: Convergence) -> None:
        self.convergence = (self.convergence or Convergence()) + found

    def add(self, other: "EvalLog") -> None:
        self.seen |= other.seen
        for scope, counts in other.counts.items():
            self.counter(scope).update(counts)
        self.passes.forward += other.passes.forward
        self.passes.backward += other.passes.backward
        self.passes.fit = self.passes.fit or other.passes.fit
        for theirs in other.attacks:
            ours = self.record(theirs.name, theirs.eps)
            ours.adapted = ours.adapted or theirs.adapted
            for count in ("attacked", "broken", "forward", "backward", "seconds"):
                setattr(ours, count, getattr(ours, count) + getattr(theirs, count))
        self.proofs += other.proofs
        if other.convergence is not None:
            self.add_convergence(other.convergence)

    def records(self, samples: int, wrong: int) -> list[AttackRecord]:
        """The attacks by budget, after a record of all the passes that no attack made."""
        attacks = sorted(self.attacks, key=lambda record: record.eps)
        forward = self.passes.forward - sum(record.forward for record in attacks)
        backward = self.passes.backward - sum(record.backward for record in attacks)
        return [AttackRecord("clean", 0.0, samples, wrong, forward, backward), *attacks]
