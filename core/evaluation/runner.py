"""Takes one chunk of samples through a suite, at each budget from the smallest up."""

import time
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import torch
from torch import Tensor

from ..attacks.base import Attack
from ..attacks.fab import FAB
from ..attacks.jitter import Jitter
from ..attacks.problem import Convergence, Problem
from ..attacks.square import Square
from ..attacks.surrogate import transferred
from ..batch import Batch
from ..models.calling import placement
from ..runtime.rng import Noise
from ..tasks.views import is_endless, is_narrowed
from ..threats.regions import Ball, Region
from ..threats.sparse import SparseRegion
from .job import EvalJob
from .line_search import shrink
from .probing.bpda import BPDA
from .probing.diagnostics import gradient_faults, still_ascending
from .probing.findings import CHANCE, MASKING, UNSTEADY
from .probing.jumps import has_jumps
from .probing.model_under_test import DRAWS, ModelUnderTest
from .probing.oracles import GuardedOracle, unless_refused
from .probing.setup_checks import is_between_values, setup_counts
from .probing.steering import Steering
from .probing.wrappers import Reversed
from .recheck import Recheck
from .results import AttackRecord
from .suites.base import AttackSuite, attacks_of
from .suites.standard import fallbacks

LINES = 16
# A chunk of fewer samples may spend as much as one of so many.
FEWEST_PAID = 16

Records = dict[tuple[float, str], AttackRecord]


class Outcomes(NamedTuple):
    """Per-sample results, as `Evaluation` describes them."""

    labels: Tensor
    predicted: Tensor
    attacked: Tensor
    breaking_eps: Tensor
    adversarial: Tensor


@dataclass
class Runner:
    """Runs a suite, then the diagnostics, then whatever attacks those call for.

    Attributes:
        source: A second model, whose adversarial inputs are tried on `tested` too.
        records: Where each attack's counts are added up, over all chunks.
        sweeps: Likewise how far the suite's cascade got, at the threat's own budget.
        published: Whether the attacks are left as they are, and get no longer one after them.
        searches: How many runs each chunk gets, which share its progress and its queries.
        outputs: How many outputs get a further run each.
    """

    tested: ModelUnderTest
    source: ModelUnderTest | None
    job: EvalJob
    suite: AttackSuite
    levels: Sequence[float]
    published: bool = False
    records: Records = field(default_factory=dict)
    sweeps: list[Convergence] = field(default_factory=list)
    searches: int = 1
    outputs: int = 1

    def begin(self, chunk: Batch, advance: Callable[[float], None]) -> None:
        """A chunk is next. Under a target, `run` then gets only a part of it."""
        self.chunk, self._advance, self._shown = chunk, advance, 0.0

    def advance_level(self, share: float = 1.0) -> None:
        """Report that this share of a budget's work on the chunk is done."""
        self._advance((share - self._shown) * len(self.chunk) / len(self.levels) / self.searches)
        self._shown = share % 1

    @property
    def inputs(self) -> Tensor:
        """Each sample's worst input so far, at the budget that was attacked last."""
        return self.recheck.region.apply(self.recheck.delta)

    def run(self, batch: Batch, levels: Sequence[float] = ()) -> Iterator[Outcomes]:
        """Yields after each level. The last outcomes are final, and for the threat's budget."""
        threat, tested = self.job.threat, self.tested
        self.batch, self.noise = batch, Noise.keyed(self.job.seed, batch)
        self.level, self.runs = 0.0, Counter[str]()
        recheck = self._recheck(batch, threat.bind(batch))
        self.recheck = recheck
        checked = threat.level and recheck.region.continuous and not is_narrowed(batch)
        if checked:
            for code, count in setup_counts(threat, batch, placement(tested.deployed)[1]).items():
                tested.tally[code, threat.level] += count
        self.fallbacks = fallbacks(threat)
        breaking = torch.where(recheck.broken, 0, torch.inf).double()
        worst, attacked = recheck.region.x.clone(), recheck.predicted.clone()
        for level in levels or self.levels:
            before, earlier = recheck.broken.clone(), self.level
            recheck.region, self.level = threat.at(level).bind(batch), level
            if level > 0:
                self._attack(stretch=level / earlier if earlier else None)
            if level == threat.level:
                worst, attacked = recheck.region.apply(recheck.delta), recheck.attacked.clone()
                if checked and self._is_rounded_away():
                    tested.tally["budget-between-values", level] += len(batch)
            rows = (recheck.broken & ~before).nonzero()[:, 0]
            if len(rows):
                with self._recorded("line-search", len(rows)):
                    delta, wrong = shrink(recheck, rows)
                breaking[rows] = recheck.region[rows].least_level(delta, level)
                # What a larger budget found may shrink to within the threat's own.
                late = (breaking[rows] <= threat.level) & (level > threat.level)
                worst[rows[late]] = recheck.region[rows].apply(delta)[late]
                attacked[rows[late]] = wrong[late]
            yield Outcomes(batch.y, recheck.predicted, attacked, breaking, worst)

    def _is_rounded_away(self) -> bool:
        """Whether nothing broke on a grid of values, and the budget's edge changes no output."""
        recheck, batch = self.recheck, self.batch
        right = recheck.predicted == batch.y
        if (recheck.broken & right).any() or not is_between_values(self.job.threat, batch):
            return False
        edge = recheck.region.extreme(self.noise.fork("edge").normal(batch.x))
        outputs = recheck.oracle.logits(batch.with_inputs(recheck.region.apply(edge)))
        return outputs.equal(recheck.clean)

    def _recheck(self, batch: Batch, region: Region) -> Recheck:
        self.attacks = attacks_of(self.suite, self.job.threat, self.tested.seen)
        if is_endless(batch):  # FAB looks for a boundary, and there is none.
            self.attacks = [attack for attack in self.attacks if not isinstance(attack, FAB)]
        return Recheck(self.tested.for_batch(self.tested.reference, batch), batch, region)

    def _attack(self, stretch: float | None) -> None:
        tested, recheck, attacks = self.tested, self.recheck, self.attacks
        self.runs.clear()
        # The searches for each output share one search's effort, and add no attacks of their own.
        single = is_narrowed(self.batch) and not is_endless(self.batch)
        recheck.convergence = None
        recheck.gradient_free = self.level == self.job.threat.level and not single
        recheck.effort = self.job.effort / (self.outputs if single else 1)
        allowed = self.suite.cap * self.job.effort * max(len(self.batch), FEWEST_PAID)
        recheck.limit = tested.passes.total + allowed
        self._carry_over(stretch, recheck.delta)
        for number, attack in enumerate(attacks):
            broken = self._try(attack)
            if isinstance(attack, Square) and number:
                tested.tally["gradient-free-stronger", self.level] += broken
        swept = recheck.convergence is not None
        if recheck.convergence is not None and self.level == self.job.threat.level:
            self.sweeps += [] if is_narrowed(self.batch) else [recheck.convergence]
        elif not swept and not self.published and recheck.region.continuous:
            self._lengthen()
        if self.source is not None:
            self._transfer(self.source)
        if single and tested.seen & MASKING and recheck.region.continuous:
            self._bpda()
        elif not single and "limited-attacker" not in tested.seen:
            self._diagnose(attacks, swept)
        if recheck.exhausted:
            tested.seen.add("effort-exhausted")
        if tested.deployed is not tested.model and "limited-attacker" not in tested.seen:
            self._try(Jitter(tested.for_batch(tested.exact, self.batch)), oracle=tested.reference)
        if unchecked := int((recheck.unchecked & ~recheck.broken).sum()):
            with self._recorded("recheck", unchecked):
                recheck.check(recheck.unchecked & ~recheck.broken)
        if recheck.refused:
            tested.seen.add("over-budget")

    def _carry_over(self, stretch: float | None, smaller: Tensor) -> None:
        """Tries the worst perturbations of the next smaller budget, stretched to this one."""
        if stretch and self.recheck.region.continuous and (survivors := self._survivors()):
            with self._recorded("carried-over", len(survivors)):
                survivors.logits(survivors.region.project(stretch * smaller[survivors.rows]))

    def _lengthen(self) -> None:
        """Follow an attack that was still gaining when it stopped with a longer one."""
        tested = self.tested
        gaining = 0 if "random-model" in tested.seen else still_ascending(self.recheck)
        if gaining > CHANCE["not-converged"] * len(self.batch):
            tested.tally["not-converged", self.level] += gaining
            self._try(self.fallbacks.longer, "longer")
            tested.tally["still-not-converged", self.level] += still_ascending(self.recheck)

    def _diagnose(self, attacks: list[Attack], swept: bool) -> None:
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
        if not continuous and seen & MASKING:
            seen -= MASKING
            seen.add("unguided-swaps")
            self._try(self.fallbacks.gradient_free, oracle=tested.reference)
        if seen & MASKING or (swept and (tested.flow.steps or tested.flow.leaves)):
            # Jumps too small for any probe may add up. The same attack with BPDA then tells.
            by_chance = 0 if seen & MASKING else max(1, len(survivors) / 50)
            if self._bpda() > by_chance and not seen & (MASKING - {"discontinuous"}):
                seen.add("zero-gradient")
        if seen & MASKING:
            self._unmask(attacks)

    def _jumps(self) -> bool:
        """Probes lines to the worst inputs so far, where steps likely flip, and to random ones."""
        tested, recheck = self.tested, self.recheck
        if tested.probed[self.level] >= 2 * LINES:
            return False
        rows = torch.linspace(0, len(self.batch) - 1, LINES).long().to(self.batch.y.device)
        lines = Problem.of(tested.raw, self.batch, recheck.region, self.noise)[rows]
        ends = lines.region.extreme(lines.noise.salted(rows.argsort()).normal(lines.region.x))
        ends[::2] = recheck.delta[rows[::2]]
        if tested.opaque:
            # No attack can steer what it can't see, so any jump between two samples counts.
            ends[1::4] = (lines.batch.x.roll(LINES // 2, 0) - lines.batch.x)[1::4]
        tested.probed[self.level] += LINES
        return has_jumps(lines, ends, tested.follow if tested.flow.steps else None)

    def _bpda(self) -> int:
        """The attacks that see through discrete steps. Returns how many samples they broke."""
        tested, before = self.tested, int(self.recheck.broken.sum())
        relaxed = BPDA(tested.model, {step.name for step in tested.flow.steps})
        # What goes wrong with this gradient is no fault of the model's own.
        oracle = replace(tested.oracle(relaxed), draws=tested.exact.draws, seen=set())
        with unless_refused():
            self._try(self.fallbacks.usual, "BPDA", oracle)
            if relaxed.switches:
                self._try(Steering(relaxed), oracle=oracle)
            return int(self.recheck.broken.sum()) - before
        name = f"{self.fallbacks.usual.name} (BPDA)"
        self.records[self.level, self._titled(name)].adapted = ["the model refused it"]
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
        if not (survivors := self._survivors()):
            return
        with self._recorded("transfer", len(survivors)):
            oracle = replace(source.for_batch(source.exact, self.batch), passes=self.tested.passes)
            transferred(self.fallbacks.transfer, oracle, survivors)

    def _try(self, attack: Attack, variant: str = "", oracle: GuardedOracle | None = None) -> int:
        """Run an attack on the survivors. Returns how many it broke."""
        if not (survivors := self._survivors(oracle)):
            return 0
        self.recheck.convergence = None
        name = f"{attack.name} ({variant})" if variant else attack.name
        self.recheck.trail.clear()
        with self._recorded(name, len(survivors)) as record:
            record.adapted = attack.adaptations(self.batch, self.recheck.clean.shape[1])
            if survivors.oracle.draws > 1:
                record.adapted.append(f"EOT: each query is the mean of {DRAWS} passes")
            attack.search(survivors.fork(name, self.runs[name]))
        self.runs[name] += 1
        convergence, whole = self.recheck.convergence, self.recheck.effort == self.job.effort
        if convergence is not None and not convergence.converged and whole:
            self.tested.seen.add("effort-exhausted")
        return len(survivors) - int((~self.recheck.broken).sum())

    def _survivors(self, oracle: GuardedOracle | None = None) -> Problem:
        tested, recheck = self.tested, self.recheck
        for_batch = tested.for_batch(oracle or tested.exact, self.batch)
        problem = Problem.of(for_batch, self.batch, recheck.region, self.noise, recheck)
        low = None if oracle or not tested.bf16 else tested.for_batch(tested.bf16, self.batch)
        rows = (~recheck.broken).nonzero()[:, 0]
        return replace(problem, rough=low)[rows[:0] if recheck.exhausted else rows]

    def _titled(self, name: str) -> str:
        if not is_narrowed(self.batch):
            return name
        return f"{name}, for {'the worst case' if is_endless(self.batch) else 'each output'}"

    @contextmanager
    def _recorded(self, name: str, attacked: int) -> Iterator[AttackRecord]:
        name = self._titled(name)
        record = self.records.setdefault((self.level, name), AttackRecord(name, self.level))
        passes, began = replace(self.tested.passes), time.perf_counter()
        broken = int(self.recheck.broken.sum())
        yield record
        record.attacked += attacked
        self.recheck.settled()
        record.broken += int(self.recheck.broken.sum()) - broken
        record.forward += self.tested.passes.forward - passes.forward
        record.backward += self.tested.passes.backward - passes.backward
        record.seconds += time.perf_counter() - began
