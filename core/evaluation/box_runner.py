"""Takes one chunk of samples through the attacks that a black box allows."""

import hashlib
import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor

from ..attacks.base import Attack
from ..attacks.cgba import CGBA
from ..attacks.exhaustive import RandomEdits
from ..attacks.objectives import margin
from ..attacks.problem import Problem
from ..attacks.rays import RayS
from ..batch import Batch
from ..runtime.files import read_tensors, write_tensors
from ..runtime.rng import Noise
from ..tasks.views import is_narrowed
from ..threats.regions import Region
from .probing.box_under_test import BoxUnderTest
from .probing.oracles import GuardedOracle
from .queries import CountedOracle, QueryRecheck, curve_counts
from .runner import Outcomes, Runner
from .suites.by_queries import Sight, stages

# What a sample's search leaves of its queries: for its label, its rechecks and its line search.
RESERVED = 8
PROBES = 4


class BoxRunner(Runner):
    """Each attack gets a share of the queries that are left. Each that ends is saved.

    Attributes:
        spare: The queries that each sample had left after the search at the threat's own budget.
    """

    tested: BoxUnderTest
    recheck: QueryRecheck
    spare: Tensor
    begun: Batch | None = None

    def so_far(self) -> Outcomes | None:
        """What the chunk's attacks had found when the box failed."""
        if self.begun is not self.chunk or self.searches > 1:
            return None
        recheck, found = self.recheck, self.recheck.broken & (self.level <= self.job.threat.level)
        right = recheck.predicted == self.batch.y
        sizes = recheck.region.least_level(recheck.delta, self.level)
        breaking = (sizes * right).masked_fill(~recheck.broken, torch.inf)
        attacked = torch.where(found, recheck.attacked, recheck.predicted)
        worst = self.job.threat.bind(self.batch)
        inputs = worst.apply(worst.project(recheck.delta))
        return Outcomes(self.batch.y, recheck.predicted, attacked, breaking, inputs)

    def run(self, batch: Batch, levels: Sequence[float] = ()) -> Iterator[Outcomes]:
        for outcomes in super().run(batch, levels):
            yield outcomes
        if self.job.threat.level and not is_narrowed(batch):
            self._try_fewer_queries(outcomes.breaking_eps)

    def _try_fewer_queries(self, breaking: Tensor) -> None:
        """Attacks anew at each count of the curve, the samples that took more queries to break.

        An attacker with fewer queries shares them out otherwise, and spends none on other budgets.
        These searches use what each sample has left of its own limit, and change no verdict.
        """
        account, batch, level = self.tested.account, self.batch, self.job.threat.level
        broken, spare = (breaking > 0) & (breaking <= level), self.spare
        seen, self.level = set(self.tested.seen), level
        for count in curve_counts(self.tested.box.queries):
            slow = broken & (account.broke_at(batch) > count) & (spare >= count)
            if not len(rows := slow.nonzero()[:, 0]):
                continue
            some, before = batch[rows], account.spent(batch[rows])
            again = replace(self, job=replace(self.job, scratch=None), records={})
            again.begin(self.chunk, lambda _: None)
            again.batch, again.noise = some, Noise.keyed(self.job.seed, some)
            again.level, again.runs, again.fallbacks = level, Counter(), self.fallbacks
            with self._recorded("fewer-queries", len(rows)):
                again.recheck = again._recheck(some, self.job.threat.bind(some))
                again.recheck.first, again.recheck.last = before, before + count - RESERVED
                again._search()
            spare[rows] -= account.spent(some) - before
        self.tested.seen &= seen  # What too few queries can't do says nothing of the figure.

    def _recheck(self, batch: Batch, region: Region) -> QueryRecheck:
        reference = self.tested.for_batch(self.tested.reference, batch)
        recheck = QueryRecheck(reference, batch, region, self.tested.classes)
        recheck.known, self.begun = self.chunk, batch
        return recheck

    def _attack(self, stretch: float | None) -> None:
        tested, recheck = self.tested, self.recheck
        self.runs.clear()
        recheck.scored.clear()  # Each budget has its own queries.
        before = tested.account.spent(self.batch) * bool(stretch or is_narrowed(self.batch))
        recheck.last = before + tested.box.queries // self.searches - RESERVED
        # What only a larger budget finds, and then shrinks, took more than this one's queries.
        recheck.first = before - tested.box.queries * (self.level > self.job.threat.level)
        smaller, last = recheck.delta.clone(), recheck.last
        suited = self._search()
        # It comes last, or the curve would credit one query with all that the smaller budget took.
        recheck.last = tested.account.spent(self.batch) + 1
        self._carry_over(stretch, smaller)
        if self.level == self.job.threat.level:
            self.spare = last - tested.account.spent(self.batch)
        if not suited and not recheck.broken.all():
            tested.seen.add("no-decision-attack")
        if recheck.refused:
            tested.seen.add("over-budget")

    def _search(self) -> bool:
        """Runs the attacks. Returns whether any of them can work with what the box gives."""
        tested, recheck = self.tested, self.recheck
        done, sight = self._restore() or (0, None)
        if sight is None:
            sight = self._sight()
            if self.source is not None:
                self._transfer(self.source)
        coarse = sight == "coarse" or (sight == "labels") != (tested.box.gives == "labels")
        if coarse and not recheck.endless:
            tested.seen.add("coarse-scores")
        ran = []
        for number, (attack, share) in enumerate(self._attacks(sight, done), start=done + 1):
            ran.append(attack)
            self._try(attack)
            self._save(number, sight)
            self.advance_level(min(share, 0.99))
        decided = done or any(isinstance(attack, RayS | CGBA | RandomEdits) for attack in ran)
        return sight == "scores" or bool(decided) or recheck.endless

    def _attacks(self, sight: Sight, done: int) -> Iterator[tuple[Attack, float]]:
        """Each with the share of the queries that is spent once it ends."""
        recheck, limit = self.recheck, self.tested.box.queries // self.searches
        for stage in stages(self.suite, self.job.threat, self.batch, sight, self.tested.seen)[
            done:
        ]:
            left = recheck.left(self.batch)[~recheck.broken]
            if len(left) and (queries := int(left.min())) > 0:
                attack = stage(queries)
                yield attack, 1 - (queries - getattr(attack, "queries", 0)) / limit

    def _sight(self) -> Sight:
        """Scores that random perturbations leave as they are say little more than labels."""
        if self.tested.box.gives == "labels" or not (survivors := self._survivors()):
            return "labels" if self.tested.box.gives == "labels" else "scores"
        region, y = survivors.region, survivors.batch.y
        with self._recorded("diagnostics", len(survivors)):
            noises = (survivors.noise.fork("sight", n) for n in range(PROBES))
            far = (
                region.extreme(noise.normal(region.x)) if region.continuous else region.start(noise)
                for noise in noises
            )
            found = [margin(survivors.logits(delta), y) for delta in far]
        margins = torch.stack([margin(survivors.clean_logits(), y), *found])
        if len(margins.abs().unique()) == 1 and len(survivors) > 1:
            return "labels"
        if not region.continuous:  # Many an edit leaves a model's scores as they are.
            return "scores"
        return "coarse" if (margins[1:] == margins[0]).float().mean() > 0.4 else "scores"

    def _survivors(self, oracle: GuardedOracle | None = None) -> Problem:
        problem = super()._survivors(oracle)
        assert isinstance(problem.oracle, CountedOracle)
        return replace(problem, oracle=replace(problem.oracle, within=self.recheck))

    def _file(self) -> Path | None:
        if self.job.scratch is None:
            return None
        assert self.batch.index is not None
        work = [self.suite.name, self.job.described, self.level, self.batch.index.tolist()]
        work += self.batch.truth["column"][:1].tolist() if is_narrowed(self.batch) else []
        return self.job.scratch / hashlib.sha256(json.dumps(work).encode()).hexdigest()[:16]

    def _save(self, done: int, sight: Sight) -> None:
        if (file := self._file()) is not None:
            recheck, account = self.recheck, self.tested.account
            state = {"delta": recheck.delta, "broken": recheck.broken, "last": recheck.last}
            state |= {"spent": account.spent(self.batch), "broke_at": account.broke_at(self.batch)}
            state |= {} if recheck.lead is None else {"lead": recheck.lead}
            file.parent.mkdir(parents=True, exist_ok=True)
            write_tensors(file, state, {"done": done, "sight": sight})

    def _restore(self) -> tuple[int, Sight] | None:
        """What was broken is checked again, and the attack that was cut short starts anew."""
        if (file := self._file()) is None or not file.exists():
            return None
        (stored, facts), recheck = read_tensors(file), self.recheck
        state = {name: tensor.to(self.batch.x.device) for name, tensor in stored.items()}
        earlier = state["spent"] - self.tested.account.spent(self.batch)
        with self._recorded("resumed", int((~recheck.broken).sum())):
            recheck.delta, recheck.last, recheck.lead = (
                state["delta"],
                state["last"],
                state.get("lead"),
            )
            recheck.check(state["broken"] & ~recheck.broken)
            self.tested.passes.forward += int(earlier.clamp_min(0).sum())
        self.tested.account.enter(self.batch, state["spent"], state["broke_at"])
        return facts["done"], facts["sight"]
