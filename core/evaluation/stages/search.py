"""What the stages that attack have in common, whether by gradients or by queries."""

import time
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import torch
from torch import Tensor

from ...attacks.base import Attack
from ...attacks.problem import BestSoFar, Convergence, Problem, SearchCache
from ...attacks.surrogate import transferred
from ...batch import Batch
from ...errors import ToughenError
from ...models.calling import placement
from ...runtime.rng import Noise
from ...tasks.views import is_maximised, is_narrowed
from ..line_search import shrink
from ..outcomes import Outcomes
from ..probing.model_under_test import DRAWS
from ..probing.oracles import GuardedOracle
from ..probing.setup_checks import is_between_values, setup_counts
from ..recheck import Recheck
from ..results import AttackRecord
from .base import EvalContext, EvalStage
from .fallbacks import fallbacks
from .views import view_of
from .worst_cases import Share

if TYPE_CHECKING:
    from ..suites.base import AttackSuite


class AttackStage(EvalStage):
    """Runs a suite's attacks on every sample, in the searches that the evaluation's view asks for.

    Attributes:
        affords_each_output: Whether each output of a task can get a search of its own.
    """

    affords_each_output: ClassVar[bool] = True

    def __init__(self, context: EvalContext, suite: "AttackSuite") -> None:
        super().__init__(context)
        self.suite = suite
        if not context.level:
            self.tested.seen.add("zero-budget")

    @abstractmethod
    def search(self, batch: Batch, share: Share) -> "Search":
        """A search of the batch that hasn't begun."""

    @abstractmethod
    def planned(self) -> Sequence[Attack]:
        """The suite's attacks, before anything is known of the model."""

    def run(self, chunk: Batch, found: Outcomes) -> Outcomes:
        return found.merge(view_of(self.context).search(self, chunk), level=self.context.level)

    def counter(self, level: float) -> Counter[str]:
        return self.tested.log.counter(f"{self.number} {level}")

    def try_out(self) -> None:
        few = self.context.first
        region = self.job.threat.bind(few)
        for attack in self.planned():
            with suppress(_OutOfPasses):
                oracle = _BriefOracle(self.tested.exact.model, self.job.batch_size)
                best = BestSoFar(few, region=region)
                attack.search(Problem.of(oracle, few, region, Noise.keyed(0, few), best))


def listed_attacks(suite: "AttackSuite", given: Any, or_functions: bool = False) -> list[Any]:
    """What a suite gave as its attacks, checked."""
    found = list(given) if isinstance(given, Iterable) else []
    fit = (isinstance(item, Attack) or (or_functions and callable(item)) for item in found)
    if not found or not all(fit):
        raise ToughenError(
            f"The suite {suite.name} must give a list of one or more attacks, such as [PGD(20)]."
        )
    return found


class _OutOfPasses(BaseException):
    pass


class _BriefOracle(GuardedOracle):
    def _forward(self, batch: Batch) -> Tensor:
        if self.passes.forward >= 8:
            raise _OutOfPasses
        return super()._forward(batch)


class Search(ABC):
    """Attacks one batch at each budget, from the smallest up.

    Attributes:
        level: The budget that is attacked now.
        runs: How often each attack has run at that budget, which keys its draws.
        effort, thorough: Those of `Problem`.
        convergence: What the last attack reported.
        breaking: Each sample's smallest breaking budget so far.
        worst, attacked: Its worst input within the threat's own budget, and the answer to that.
    """

    def __init__(self, stage: AttackStage, batch: Batch, share: Share, recheck: Recheck) -> None:
        self.stage, self.job, self.tested = stage, stage.job, stage.tested
        self.batch, self.share, self.recheck = batch, share, recheck
        self.noise, self.cache = Noise.keyed(self.job.seed, batch), SearchCache(batch)
        self.log, self.fallbacks = self.tested.log, fallbacks(self.job.threat)
        self.level, self.runs = 0.0, Counter[str]()
        self.effort, self.thorough = 1.0, True
        self.convergence: Convergence | None = None
        self.breaking = torch.where(recheck.broken, 0, torch.inf).double()
        self.worst, self.attacked = recheck.region.x.clone(), recheck.predicted.clone()
        self._reported = 0.0

    @abstractmethod
    def _attack(self, stretch: float | None) -> None:
        """Attack at `level`, which is `stretch` times the budget before it, if there was one."""

    @property
    def inputs(self) -> Tensor:
        """Each sample's worst input so far, at the budget that was attacked last."""
        return self.recheck.region.apply(self.recheck.delta)

    @property
    def is_one_output(self) -> bool:
        return is_narrowed(self.batch) and not is_maximised(self.batch)

    def run(self) -> Outcomes:
        for _ in self.by_level():
            pass
        return self.outcomes()

    def outcomes(self) -> Outcomes:
        answers = self.batch.y, self.recheck.predicted, self.attacked
        found = Outcomes.of(*answers, self.breaking, self.job.threat.level)
        return replace(found, adversarial=self.worst)

    def by_level(self, levels: Sequence[float] = ()) -> Iterator[float]:
        """Yields each budget once it has been attacked. By default they are the curve's."""
        threat, batch, recheck = self.job.threat, self.batch, self.recheck
        checked = threat.level and recheck.region.continuous and not is_narrowed(batch)
        if checked:
            dtype = placement(self.tested.deployed)[1]
            self.stage.counter(threat.level).update(setup_counts(threat, batch, dtype))
        for level in levels or self.stage.context.levels:
            before, earlier = recheck.broken.clone(), self.level
            recheck.region, self.level = threat.at(level).bind(batch), level
            if level > 0:
                self.runs.clear()
                self._attack(stretch=level / earlier if earlier else None)
            if recheck.refused:
                self.tested.seen.add("over-budget")
            if level == threat.level:
                self.worst, self.attacked = self.inputs, recheck.attacked.clone()
                if checked and self._is_rounded_away():
                    self.stage.counter(level)["budget-between-values"] += len(batch)
            self._shrink((recheck.broken & ~before).nonzero()[:, 0])
            self._advance(1)
            yield level

    def _shrink(self, rows: Tensor) -> None:
        if not len(rows):
            return
        with self._recorded("line-search", len(rows)):
            delta, wrong = shrink(self.recheck, rows)
        region, own = self.recheck.region[rows], self.job.threat.level
        self.breaking[rows] = region.least_level(delta, self.level)
        # What a larger budget found may shrink to within the threat's own.
        late = (self.breaking[rows] <= own) & (self.level > own)
        self.worst[rows[late]], self.attacked[rows[late]] = region.apply(delta)[late], wrong[late]

    def _advance(self, share: float) -> None:
        """Report that this share of the work at one budget is done."""
        context, done = self.stage.context, share - self._reported
        searches = len(context.levels) * self.share.searches
        context.meter.advance(0 if self.is_one_output else done / searches)
        self._reported = share % 1

    def _is_rounded_away(self) -> bool:
        """Whether nothing broke on a grid of values, and the budget's edge changes no output."""
        recheck, batch = self.recheck, self.batch
        right = recheck.predicted == batch.y
        if (recheck.broken & right).any() or not is_between_values(self.job.threat, batch):
            return False
        edge = recheck.region.extreme(self.noise.fork("edge").normal(batch.x))
        outputs = recheck.oracle.logits(batch.with_inputs(recheck.region.apply(edge)))
        return outputs.equal(recheck.clean)

    def _carry_over(self, stretch: float | None, smaller: Tensor) -> None:
        """Tries the worst perturbations of the next smaller budget, stretched to this one."""
        if stretch and self.recheck.region.continuous and (survivors := self._survivors()):
            with self._recorded("carried-over", len(survivors)):
                region = survivors.region
                survivors.logits(region.project(region.part(smaller[survivors.rows], stretch)))

    def _transfer(self) -> None:
        source = self.stage.context.source
        if source is None or not (survivors := self._survivors()):
            return
        with self._recorded("transfer", len(survivors)):
            oracle = replace(source.for_batch(source.exact, self.batch), passes=self.tested.passes)
            transferred(self.fallbacks.transfer, oracle, survivors)

    def _try(self, attack: Attack, variant: str = "", oracle: GuardedOracle | None = None) -> int:
        """Run an attack on the survivors. Returns how many it broke."""
        if not (survivors := self._survivors(oracle)):
            return 0
        self.convergence = None
        name = f"{attack.name} ({variant})" if variant else attack.name
        self.recheck.trail.clear()
        with self._recorded(name, len(survivors)) as record:
            record.adapted = attack.adaptations(self.batch, self.recheck.clean.shape[1])
            if survivors.oracle.draws > 1:
                record.adapted.append(f"EOT: each query is the mean of {DRAWS} passes")
            attack.search(survivors.fork(name, self.runs[name]))
        self.runs[name] += 1
        return len(survivors) - int((~self.recheck.broken).sum())

    def _report(self, convergence: Convergence) -> None:
        self.convergence = convergence

    def _survivors(self, oracle: GuardedOracle | None = None) -> Problem:
        tested, recheck = self.tested, self.recheck
        for_batch = tested.for_batch(oracle or tested.exact, self.batch)
        problem = replace(
            Problem.of(for_batch, self.batch, recheck.region, self.noise, recheck),
            cache=self.cache,
            bf16=None if oracle or not tested.bf16 else tested.for_batch(tested.bf16, self.batch),
            effort=self.effort,
            thorough=self.thorough,
            report=self._report,
        )
        rows = (~recheck.broken).nonzero()[:, 0]
        return problem[rows[:0] if recheck.exhausted else rows]

    def _record(self, name: str) -> AttackRecord:
        if is_narrowed(self.batch):
            name += ", for each output" if self.is_one_output else ", for the worst case"
        return self.log.record(name, self.level)

    @contextmanager
    def _recorded(self, name: str, attacked: int) -> Iterator[AttackRecord]:
        record, passes, began = self._record(name), replace(self.tested.passes), time.perf_counter()
        broken = int(self.recheck.broken.sum())
        yield record
        record.attacked += attacked
        self.recheck.settled()
        record.broken += int(self.recheck.broken.sum()) - broken
        record.forward += self.tested.passes.forward - passes.forward
        record.backward += self.tested.passes.backward - passes.backward
        record.seconds += time.perf_counter() - began
