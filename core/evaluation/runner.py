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
from ..attacks.problem import BestSoFar, Problem
from ..attacks.square import Square
from ..batch import Batch
from ..errors import is_out_of_memory
from ..runtime.rng import Noise
from ..threats.base import Threat
from ..threats.regions import Ball
from ..threats.sparse import SparseRegion
from .line_search import shrink
from .probing.bpda import BPDA
from .probing.diagnostics import gradient_faults, still_ascending
from .probing.findings import CHANCE, MASKING
from .probing.model_under_test import DRAWS, ModelUnderTest
from .probing.oracles import GuardedOracle
from .probing.wrappers import Reversed
from .recheck import Recheck
from .results import AttackRecord
from .suites.standard import Fallbacks, fallbacks

Records = dict[tuple[float, str], AttackRecord]


class Outcomes(NamedTuple):
    """Per-sample results, as `Evaluation` describes them."""

    labels: Tensor
    predicted: Tensor
    attacked: Tensor
    breaking_eps: Tensor
    adversarial: Tensor


class Runner:
    """Runs a suite, then the diagnostics, then whatever attacks those call for.

    Args:
        source: A second model, whose adversarial inputs are tried on `tested` too.
        records: Where each attack's counts are added up, over all chunks.
        published: Whether the attacks are left as they are, and get no longer one after them.
    """

    def __init__(
        self,
        tested: ModelUnderTest,
        source: ModelUnderTest | None,
        batch: Batch,
        seed: int,
        records: Records,
        published: bool = False,
    ) -> None:
        self.tested, self.source, self.batch, self.records = tested, source, batch, records
        self.noise, self.published = Noise.keyed(seed, batch), published
        self.recheck: Recheck
        self.fallbacks: Fallbacks
        self.level, self.runs = 0.0, Counter[str]()

    def run(
        self, threat: Threat, levels: Sequence[float], attacks: list[Attack]
    ) -> Iterator[Outcomes]:
        """Yields after each level. The last outcomes are the final ones, for `threat`'s budget."""
        batch, reference = self.batch, self.tested.for_batch(self.tested.reference, self.batch)
        recheck = self.recheck = Recheck(reference, batch, threat.bind(batch))
        self.fallbacks = fallbacks(threat)
        breaking = torch.where(recheck.broken, 0, torch.inf).double()
        worst, attacked = batch.x.clone(), recheck.predicted.clone()
        for level in levels:
            before, earlier = recheck.broken.clone(), self.level
            recheck.region, self.level = threat.at(level).bind(batch), level
            if level > 0:
                self._attack(attacks, stretch=level / earlier if earlier else None)
            if level == threat.level:
                worst, attacked = recheck.region.apply(recheck.delta), recheck.attacked.clone()
            rows = (recheck.broken & ~before).nonzero()[:, 0]
            if len(rows):
                with self._recorded("line-search", len(rows)):
                    delta, wrong = shrink(recheck, rows)
                breaking[rows] = level * recheck.region[rows].size(delta).double().clamp(1e-12, 1)
                # What a larger budget found may shrink to within the threat's own.
                late = (breaking[rows] <= threat.level) & (level > threat.level)
                worst[rows[late]] = recheck.region[rows].apply(delta)[late]
                attacked[rows[late]] = wrong[late]
            yield Outcomes(batch.y, recheck.predicted, attacked, breaking, worst)

    def _attack(self, attacks: list[Attack], stretch: float | None) -> None:
        tested, recheck = self.tested, self.recheck
        self.runs.clear()
        if stretch and (survivors := self._survivors()):
            with self._recorded("carried-over", len(survivors)):
                survivors.logits(survivors.region.project(stretch * recheck.delta[survivors.rows]))
        for number, attack in enumerate(attacks):
            broken = self._try(attack)
            if isinstance(attack, Square) and number:
                tested.tally["gradient-free-stronger", self.level] += broken
        ascending = (
            0 if self.published or "random-model" in tested.seen else still_ascending(recheck)
        )
        if ascending > CHANCE["not-converged"] * len(self.batch):
            tested.tally["not-converged", self.level] += ascending
            self._try(self.fallbacks.longer, "longer")
            tested.tally["still-not-converged", self.level] += still_ascending(recheck)
        if self.source is not None:
            self._transfer(self.source)
        if "limited-attacker" not in tested.seen:
            self._diagnose(attacks)
        if unchecked := int((recheck.unchecked & ~recheck.broken).sum()):
            with self._recorded("recheck", unchecked):
                recheck.check(recheck.unchecked & ~recheck.broken)
        if recheck.refused:
            tested.seen.add("over-budget")

    def _diagnose(self, attacks: list[Attack]) -> None:
        tested = self.tested
        if survivors := self._survivors():
            with self._recorded("diagnostics", len(survivors)):
                tested.seen |= gradient_faults(survivors, "random-model" in tested.seen)
        # A step that hides only a part of the gradient shows in no probe, but the attack tells.
        suspect = tested.steps or tested.seen & MASKING
        if suspect and self._bpda() and not tested.seen & MASKING:
            tested.seen.add("zero-gradient")
        if tested.seen & MASKING:
            self._unmask(attacks)

    def _bpda(self) -> int:
        tested = self.tested
        through = replace(tested.oracle(BPDA(tested.model)), draws=tested.exact.draws)
        try:
            return self._try(self.fallbacks.usual, "BPDA", through)
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            name = f"{self.fallbacks.usual.name} (BPDA)"
            self.records[self.level, name].adapted = ["the model refused it"]
            return 0

    def _unmask(self, attacks: list[Attack]) -> None:
        """The further attacks that fit a model whose gradients can't be relied on."""
        tested = self.tested
        if "misleading-gradient" in tested.seen:
            self._try(
                self.fallbacks.usual,
                "reversed",
                replace(tested.exact, model=Reversed(tested.exact.model)),
            )
            self._try(self.fallbacks.longer, "EOT", replace(tested.exact, draws=DRAWS))
        searchable = isinstance(self.recheck.region, Ball | SparseRegion)
        search = self.fallbacks.gradient_free
        if searchable and not any(attack.name == search.name for attack in attacks):
            self._try(search, oracle=tested.reference)

    def _transfer(self, source: ModelUnderTest) -> None:
        """Ascend the source's loss to the end: the first input that fools it rarely carries."""
        if not (survivors := self._survivors()):
            return
        with self._recorded("transfer", len(survivors)):
            best = BestSoFar(survivors.batch)
            oracle = replace(source.for_batch(source.exact, self.batch), passes=self.tested.passes)
            self.fallbacks.transfer.search(
                Problem.of(oracle, survivors.batch, survivors.region, survivors.noise, best)
            )
            survivors.logits(best.delta)

    def _try(self, attack: Attack, variant: str = "", oracle: GuardedOracle | None = None) -> int:
        """Run an attack on the survivors. Returns how many it broke."""
        if not (survivors := self._survivors(oracle)):
            return 0
        name = f"{attack.name} ({variant})" if variant else attack.name
        self.recheck.trail.clear()
        with self._recorded(name, len(survivors)) as record:
            record.adapted = attack.adaptations(self.batch, self.recheck.clean.shape[1])
            if survivors.oracle.draws > 1:
                record.adapted.append(f"EOT: each query is the mean of {DRAWS} passes")
            attack.search(survivors.fork(name, self.runs[name]))
        self.runs[name] += 1
        return len(survivors) - int((~self.recheck.broken).sum())

    def _survivors(self, oracle: GuardedOracle | None = None) -> Problem:
        tested, recheck = self.tested, self.recheck
        for_batch = tested.for_batch(oracle or tested.exact, self.batch)
        problem = Problem.of(for_batch, self.batch, recheck.region, self.noise, recheck)
        return replace(problem, rough=None if oracle else tested.bf16)[
            (~recheck.broken).nonzero()[:, 0]
        ]

    @contextmanager
    def _recorded(self, name: str, attacked: int) -> Iterator[AttackRecord]:
        record = self.records.setdefault((self.level, name), AttackRecord(name, self.level))
        passes, began = replace(self.tested.passes), time.perf_counter()
        broken = int(self.recheck.broken.sum())
        yield record
        record.attacked += attacked
        record.broken += int(self.recheck.settled().sum()) - broken
        record.forward += self.tested.passes.forward - passes.forward
        record.backward += self.tested.passes.backward - passes.backward
        record.seconds += time.perf_counter() - began
