"""Takes one chunk of samples through a suite, at each budget from the smallest up."""

import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from ..attacks.base import Attack
from ..attacks.problem import Ledger, Problem
from ..attacks.square import Square
from ..batch import Batch
from ..errors import is_out_of_memory
from ..runtime.rng import Noise
from ..threats.base import Threat
from ..threats.regions import Ball
from ..threats.sparse import Supports
from .line_search import shrink
from .probing.bpda import StraightThrough
from .probing.diagnostics import gradient_faults, still_climbing
from .probing.findings import CHANCE, MASKING
from .probing.model_under_test import DRAWS, Subject
from .probing.oracles import WaryOracle
from .probing.wrappers import Reversed
from .recheck import Verdicts
from .results import AttackRecord
from .suites.standard import Reserves, reserves

Records = dict[tuple[float, str], AttackRecord]


class Outcomes(NamedTuple):
    """Per-sample results, as `Evaluation` describes them."""

    labels: Tensor
    predicted: Tensor
    attacked: Tensor
    breaking_eps: Tensor
    adversarial: Tensor


class Examination:
    """Runs a suite, then the diagnostics, then whatever attacks those call for.

    Args:
        source: A second model, whose adversarial inputs are tried on the subject too.
        records: Where each attack's counts are added up, over all chunks.
        published: Whether the attacks are left as they are, and get no longer one after them.
    """

    def __init__(
        self,
        subject: Subject,
        source: Subject | None,
        batch: Batch,
        seed: int,
        records: Records,
        published: bool = False,
    ) -> None:
        self.subject, self.source, self.batch, self.records = subject, source, batch, records
        self.noise, self.published = Noise.keyed(seed, batch), published
        self.verdicts: Verdicts
        self.reserves: Reserves
        self.level, self.runs = 0.0, Counter[str]()

    def run(
        self, threat: Threat, levels: Sequence[float], attacks: list[Attack]
    ) -> Iterator[Outcomes]:
        """Yields after each level. The last outcomes are the final ones, for `threat`'s budget."""
        batch, judge = self.batch, self.subject.seated(self.subject.judge, self.batch)
        verdicts = self.verdicts = Verdicts(judge, batch, threat.bind(batch))
        self.reserves = reserves(threat)
        breaking = torch.where(verdicts.broken, 0, torch.inf).double()
        worst, attacked = batch.x.clone(), verdicts.predicted.clone()
        for level in levels:
            before, earlier = verdicts.broken.clone(), self.level
            verdicts.region, self.level = threat.at(level).bind(batch), level
            if level > 0:
                self._attack(attacks, stretch=level / earlier if earlier else None)
            if level == threat.level:
                worst, attacked = verdicts.region.apply(verdicts.delta), verdicts.attacked.clone()
            rows = (verdicts.broken & ~before).nonzero()[:, 0]
            if len(rows):
                with self._recorded("line-search", len(rows)):
                    delta, wrong = shrink(verdicts, rows)
                breaking[rows] = level * verdicts.region[rows].size(delta).double().clamp(1e-12, 1)
                # What a larger budget found may shrink to within the threat's own.
                late = (breaking[rows] <= threat.level) & (level > threat.level)
                worst[rows[late]] = verdicts.region[rows].apply(delta)[late]
                attacked[rows[late]] = wrong[late]
            yield Outcomes(batch.y, verdicts.predicted, attacked, breaking, worst)

    def _attack(self, attacks: list[Attack], stretch: float | None) -> None:
        subject, verdicts = self.subject, self.verdicts
        self.runs.clear()
        if stretch and (survivors := self._survivors()):
            with self._recorded("carried-over", len(survivors)):
                survivors.logits(survivors.region.project(stretch * verdicts.delta[survivors.rows]))
        for number, attack in enumerate(attacks):
            broken = self._try(attack)
            if isinstance(attack, Square) and number:
                subject.tally["gradient-free-stronger", self.level] += broken
        climbing = (
            0 if self.published or "random-model" in subject.seen else still_climbing(verdicts)
        )
        if climbing > CHANCE["not-converged"] * len(self.batch):
            subject.tally["not-converged", self.level] += climbing
            self._try(self.reserves.longer, "longer")
            subject.tally["still-not-converged", self.level] += still_climbing(verdicts)
        if self.source is not None:
            self._transfer(self.source)
        if "limited-attacker" not in subject.seen:
            self._diagnose(attacks)
        if unjudged := int((verdicts.unjudged & ~verdicts.broken).sum()):
            with self._recorded("recheck", unjudged):
                verdicts.judge(verdicts.unjudged & ~verdicts.broken)
        if verdicts.refused:
            subject.seen.add("over-budget")

    def _diagnose(self, attacks: list[Attack]) -> None:
        subject = self.subject
        if survivors := self._survivors():
            with self._recorded("diagnostics", len(survivors)):
                subject.seen |= gradient_faults(survivors, "random-model" in subject.seen)
        # A step that hides only a part of the gradient shows in no probe, but the attack tells.
        suspect = subject.steps or subject.seen & MASKING
        if suspect and self._straight_through() and not subject.seen & MASKING:
            subject.seen.add("zero-gradient")
        if subject.seen & MASKING:
            self._unmask(attacks)

    def _straight_through(self) -> int:
        subject = self.subject
        through = replace(subject.oracle(StraightThrough(subject.model)), draws=subject.exact.draws)
        try:
            return self._try(self.reserves.usual, "straight-through", through)
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            name = f"{self.reserves.usual.name} (straight-through)"
            self.records[self.level, name].adapted = ["the model refused it"]
            return 0

    def _unmask(self, attacks: list[Attack]) -> None:
        """The further attacks that fit a model whose gradients can't be relied on."""
        subject = self.subject
        if "misleading-gradient" in subject.seen:
            self._try(
                self.reserves.usual,
                "reversed",
                replace(subject.exact, model=Reversed(subject.exact.model)),
            )
            self._try(self.reserves.longer, "averaged", replace(subject.exact, draws=DRAWS))
        searchable = isinstance(self.verdicts.region, Ball | Supports)
        search = self.reserves.gradient_free
        if searchable and not any(attack.name == search.name for attack in attacks):
            self._try(search, oracle=subject.judge)

    def _transfer(self, source: Subject) -> None:
        """Climb the source's loss to the end: the first input that fools it rarely carries."""
        if not (survivors := self._survivors()):
            return
        with self._recorded("transfer", len(survivors)):
            ledger = Ledger(survivors.batch)
            oracle = replace(source.seated(source.exact, self.batch), passes=self.subject.passes)
            self.reserves.transfer.search(
                Problem.of(oracle, survivors.batch, survivors.region, survivors.noise, ledger)
            )
            survivors.logits(ledger.delta)

    def _try(self, attack: Attack, variant: str = "", oracle: WaryOracle | None = None) -> int:
        """Run an attack on the survivors. Returns how many it broke."""
        if not (survivors := self._survivors(oracle)):
            return 0
        name = f"{attack.name} ({variant})" if variant else attack.name
        self.verdicts.trail.clear()
        with self._recorded(name, len(survivors)) as record:
            record.adapted = attack.adaptations(self.batch, self.verdicts.clean.shape[1])
            if survivors.oracle.draws > 1:
                record.adapted.append(f"each query is the mean of {DRAWS} passes")
            attack.search(survivors.fork(name, self.runs[name]))
        self.runs[name] += 1
        return len(survivors) - int((~self.verdicts.broken).sum())

    def _survivors(self, oracle: WaryOracle | None = None) -> Problem:
        subject, verdicts = self.subject, self.verdicts
        seated = subject.seated(oracle or subject.exact, self.batch)
        problem = Problem.of(seated, self.batch, verdicts.region, self.noise, verdicts)
        return replace(problem, rough=None if oracle else subject.rough)[
            (~verdicts.broken).nonzero()[:, 0]
        ]

    @contextmanager
    def _recorded(self, name: str, attacked: int) -> Iterator[AttackRecord]:
        record = self.records.setdefault((self.level, name), AttackRecord(name, self.level))
        passes, began = replace(self.subject.passes), time.perf_counter()
        broken = int(self.verdicts.broken.sum())
        yield record
        record.attacked += attacked
        record.broken += int(self.verdicts.settled().sum()) - broken
        record.forward += self.subject.passes.forward - passes.forward
        record.backward += self.subject.passes.backward - passes.backward
        record.seconds += time.perf_counter() - began
