"""The stage that attacks with gradients: a suite, the diagnostics, and what those call for."""

from dataclasses import replace

import torch

from ...attacks.base import Attack
from ...attacks.fab import FAB
from ...attacks.jitter import Jitter
from ...attacks.problem import Convergence, Problem
from ...attacks.square import Square
from ...batch import Batch
from ...models.access import Access
from ...tasks.views import is_maximised, is_narrowed
from ...threats.regions import Ball
from ...threats.rows import RowRegion
from ...threats.sparse import SparseRegion
from ..probing.bpda import BPDA
from ..probing.diagnostics import gradient_faults, still_ascending
from ..probing.findings import CHANCE, MASKING, UNSTEADY
from ..probing.jumps import has_jumps
from ..probing.model_under_test import DRAWS
from ..probing.oracles import GuardedOracle, unless_refused
from ..probing.steering import Steering
from ..probing.wrappers import Reversed
from ..recheck import Recheck
from .search import AttackStage, Search, listed_attacks
from .worst_cases import Share

LINES = 16
# A chunk of fewer samples may spend as much as one of so many.
FEWEST_PAID = 16


class GradientStage(AttackStage):
    needs = Access.GRADIENTS

    def planned(self, findings: frozenset[str] = frozenset()) -> list[Attack]:
        return listed_attacks(self.suite, self.suite.attacks(self.job.threat, findings))

    def search(self, batch: Batch, share: Share) -> Search:
        return GradientSearch(self, batch, share)


class GradientSearch(Search):
    def __init__(self, stage: GradientStage, batch: Batch, share: Share) -> None:
        tested = stage.tested
        self.attacks = stage.planned(frozenset(tested.seen))
        if is_maximised(batch):  # FAB looks for a boundary, and there is none.
            self.attacks = [attack for attack in self.attacks if not isinstance(attack, FAB)]
        reference, region = tested.for_batch(tested.reference, batch), stage.job.threat.bind(batch)
        super().__init__(stage, batch, share, Recheck(reference, batch, region))

    def _attack(self, stretch: float | None) -> None:
        tested, recheck, effort = self.tested, self.recheck, self.job.effort
        # The searches for each output share one search's effort, and add no attacks of their own.
        self.thorough = self.level == self.job.threat.level and not self.is_one_output
        self.effort = effort / self.share.outputs if self.is_one_output else effort
        allowed = self.stage.suite.cap * effort * max(len(self.batch), FEWEST_PAID)
        recheck.limit = tested.passes.total + allowed
        self._carry_over(stretch, recheck.delta)
        swept = self._run_suite()
        self._transfer()
        whole_model = "limited-attacker" not in tested.seen
        if self.is_one_output and tested.seen & MASKING and recheck.region.continuous:
            self._bpda()
        elif not self.is_one_output and whole_model:
            self._diagnose(swept)
        if recheck.exhausted:
            tested.seen.add("effort-exhausted")
        if tested.deployed is not tested.model and whole_model:
            self._try(Jitter(tested.for_batch(tested.exact, self.batch)), oracle=tested.reference)
        if unchecked := int((recheck.unchecked & ~recheck.broken).sum()):
            with self._recorded("recheck", unchecked):
                recheck.check(recheck.unchecked & ~recheck.broken)

    def _run_suite(self) -> bool:
        """Returns whether its last attack swept the survivors, which leaves no need for more."""
        self.convergence = None
        for number, attack in enumerate(self.attacks):
            broken = self._try(attack)
            if isinstance(attack, Square) and number:
                self.stage.counter(self.level)["gradient-free-stronger"] += broken
        if self.convergence is not None:
            if self.level == self.job.threat.level and not is_narrowed(self.batch):
                self.log.add_convergence(self.convergence)
            return True
        if not self.stage.suite.as_published and self.recheck.region.continuous:
            self._lengthen()
        return False

    def _report(self, convergence: Convergence) -> None:
        super()._report(convergence)
        if not convergence.converged and self.effort == self.job.effort:
            self.tested.seen.add("effort-exhausted")

    def _lengthen(self) -> None:
        """Follow an attack that was still gaining when it stopped with a longer one."""
        counter = self.stage.counter(self.level)
        gaining = 0 if "random-model" in self.tested.seen else still_ascending(self.recheck)
        if gaining > CHANCE["not-converged"] * len(self.batch):
            counter["not-converged"] += gaining
            self._try(self.fallbacks.longer, "longer")
            counter["still-not-converged"] += still_ascending(self.recheck)

    def _diagnose(self, swept: bool) -> None:
        tested, seen = self.tested, self.tested.seen
        if "squashed-output" in seen:
            # Saturation makes ties, which the scores before it don't show.
            self._try(self.fallbacks.usual, "squashed", tested.raw)
        continuous = self.recheck.region.continuous
        if not (survivors := self._survivors()) or not (continuous or self.batch.embed):
            return
        with self._recorded("diagnostics", len(survivors)):
            # A target's gradient is smoothed on purpose, so the model's own is probed.
            plain = replace(survivors, oracle=replace(survivors.oracle, target=None))
            seen |= gradient_faults(plain, "random-model" in seen, tested.opaque)
            if continuous and not seen & (UNSTEADY | {"discontinuous"}) and self._jumps():
                seen.add("discontinuous")
        self._answer_masking(swept, len(survivors))

    def _answer_masking(self, swept: bool, survivors: int) -> None:
        tested, seen = self.tested, self.tested.seen
        if not self.recheck.region.continuous and seen & MASKING:
            seen -= MASKING
            seen.add("unguided-swaps")
            self._try(self.fallbacks.gradient_free, oracle=tested.reference)
        if seen & MASKING or (swept and (tested.flow.steps or tested.flow.leaves)):
            # Jumps too small for any probe may add up. The same attack with BPDA then tells.
            by_chance = 0 if seen & MASKING else max(1, survivors / 50)
            if self._bpda() > by_chance and not seen & (MASKING - {"discontinuous"}):
                seen.add("zero-gradient")
        if seen & MASKING:
            self._unmask()

    def _jumps(self) -> bool:
        """Probes lines to the worst inputs so far, where steps likely flip, and to random ones."""
        tested, recheck = self.tested, self.recheck
        counter = self.stage.counter(self.level)
        if counter["lines"] >= 2 * LINES:
            return False
        rows = torch.linspace(0, len(self.batch) - 1, LINES).long().to(self.batch.y.device)
        lines = Problem.of(tested.raw, self.batch, recheck.region.smooth(), self.noise)[rows]
        ends = lines.region.extreme(lines.noise.salted(rows.argsort()).normal(lines.region.x))
        ends[::2] = lines.region.project(recheck.delta[rows])[::2]
        if tested.opaque:
            # No attack can steer what it can't see, so any jump between two samples counts.
            ends[1::4] = (lines.batch.x.roll(LINES // 2, 0) - lines.batch.x)[1::4]
        counter["lines"] += LINES
        return has_jumps(lines, ends, tested.follow if tested.flow.steps else None)

    def _bpda(self) -> int:
        """The attacks that see through discrete steps. Returns how many samples they broke."""
        before = int(self.recheck.broken.sum())
        relaxed, oracle = self._relaxed()
        with unless_refused():
            self._try(self.fallbacks.usual, "BPDA", oracle)
            if relaxed.switches:
                self._try(Steering(relaxed), oracle=oracle)
            return int(self.recheck.broken.sum()) - before
        self._record(f"{self.fallbacks.usual.name} (BPDA)").adapted = ["the model refused it"]
        return 0

    def _relaxed(self) -> tuple[BPDA, GuardedOracle]:
        tested = self.tested
        relaxed = BPDA(tested.model, {step.name for step in tested.flow.steps})
        # What goes wrong with this gradient is no fault of the model's own.
        return relaxed, replace(tested.oracle(relaxed), draws=tested.exact.draws, seen=set())

    def _unmask(self) -> None:
        """The further attacks that fit a model whose gradients can't be relied on."""
        tested = self.tested
        if "misleading-gradient" in tested.seen:
            self._try(
                self.fallbacks.usual,
                "reversed",
                replace(tested.exact, model=Reversed(tested.exact.model)),
            )
            self._try(self.fallbacks.longer, "EOT", replace(tested.exact, draws=DRAWS))
        searchable = isinstance(self.recheck.region, Ball | SparseRegion | RowRegion)
        search = self.fallbacks.gradient_free
        if searchable and not any(attack.name == search.name for attack in self.attacks):
            self._try(search, oracle=tested.reference)
