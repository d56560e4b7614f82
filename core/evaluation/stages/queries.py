"""The stage that attacks a black box, within each sample's limit of queries."""

import hashlib
import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Literal

import torch

from ...attacks.base import Attack
from ...attacks.objectives import margin
from ...attacks.problem import Problem, SearchCache
from ...batch import Batch
from ...models.access import Access
from ...runtime.files import read_tensors, write_tensors
from ...tasks.views import is_narrowed
from ...warnings import Caution
from ..log import EvalLog
from ..outcomes import Outcomes, Scoring
from ..probing.box_under_test import BoxUnderTest
from ..probing.findings import FINDINGS
from ..probing.oracles import GuardedOracle
from ..queries import CountedOracle, QueryRecheck, curve_counts
from ..results import Evaluation, Queries
from .search import AttackStage, Search, listed_attacks
from .views import view_of
from .worst_cases import Share

# What the answers show. Coarse scores are flat around most samples.
Answers = Literal["scores", "coarse", "labels"]
# An attack, or what makes one from the queries that each sample has left.
QueryAttack = Attack | Callable[[int], Attack]

# What a sample's search leaves of its queries: for its label, its rechecks and its line search.
RESERVED = 8
PROBES = 4
# With fewer queries than this for each element, not even a linear model gives up its worst case.
QUERIES_PER_ELEMENT = {"scores": 1, "labels": 10}
# Queries follow whichever output is nearest to failing, so each other takes several tries to find.
RESTARTS = 10
# The share of the samples that may break in the second half of the queries, without a doubt.
LATE = 0.03


class QueryStage(AttackStage):
    """`latest` is the search that was begun last."""

    needs = Access.LABELS
    affords_each_output = False
    tested: BoxUnderTest
    latest: "QuerySearch | None" = None

    def attacks(self, answers: Answers, batch: Batch) -> list[QueryAttack]:
        threat, seen = self.job.threat, frozenset(self.tested.seen)
        given = self.suite.black_box_attacks(threat, seen, answers, batch)
        return listed_attacks(self.suite, given, or_functions=True)

    def planned(self) -> list[Attack]:
        box = self.tested.box
        answers: Answers = "labels" if box.gives == "labels" else "scores"
        return [_made(item, box.queries) for item in self.attacks(answers, self.context.first)]

    def search(self, batch: Batch, share: Share) -> Search:
        self.latest = QuerySearch(self, batch, share)
        return self.latest

    def run(self, chunk: Batch, found: Outcomes) -> Outcomes:
        self.latest = None
        return self._merged(chunk, found, view_of(self.context).search(self, chunk))

    def interrupted(self, chunk: Batch, found: Outcomes) -> Outcomes:
        search = self.latest
        if search is None or search.batch is not chunk or search.share.searches > 1:
            return found
        return self._merged(chunk, found, search.so_far())

    def _merged(self, chunk: Batch, found: Outcomes, own: Outcomes) -> Outcomes:
        """With the queries that each break took. The next suite of a list counts anew."""
        account, limit = self.tested.account, self.tested.box.queries
        queries = account.broke_at(chunk).clamp_max(limit).double()
        queries[queries == 0] = limit  # The search for its worst case broke it.
        queries = queries.masked_fill(~own.correct, 0).masked_fill(own.survived, torch.inf)
        account.enter(chunk, torch.zeros_like(chunk.y), torch.zeros_like(chunk.y))
        return found.merge(replace(own, queries=queries), level=self.context.level)

    def conclude(self, result: Evaluation, scoring: Scoring) -> Evaluation:
        tested, found = self.tested, scoring.outcomes
        limit, gives = tested.box.queries, tested.box.gives or "scores"
        assert found.queries is not None
        curve = [(n, scoring.share(found.queries > n)) for n in (0, *curve_counts(limit), limit)]
        late = int((~found.survived & (found.queries > limit / 2)).sum()) > max(
            1, LATE * len(found)
        )
        message = (
            f"This figure stands for an attacker who sees only the model's {gives}, in up to "
            f"{limit:,} queries a sample and budget. One who has the model can do better."
        )
        added = [Caution("black-box", message)]
        if self.context.level and found.survived.any() and (late or "few-queries" in tested.seen):
            added.append(FINDINGS["queries-exhausted"])
        total = tested.passes.forward + tested.box._prepared
        total += 0 if self.job.labelled else len(found) + tested.probes
        queries = Queries(gives, limit, total, curve)
        return replace(result, queries=queries, warnings=[*result.warnings, *added])


def _made(attack: QueryAttack, queries: int) -> Attack:
    return attack if isinstance(attack, Attack) else attack(queries)


class QuerySearch(Search):
    """Each attack gets a share of the queries that are left.

    Queries may cost money, so the search is saved after each attack, and not only with its chunk.

    Args:
        for_curve: Whether it only measures what fewer queries find. Nothing of it is then kept.

    Attributes:
        spare: The queries that each sample had left after the search at the threat's own budget.
    """

    stage: QueryStage
    tested: BoxUnderTest
    recheck: QueryRecheck

    def __init__(
        self, stage: QueryStage, batch: Batch, share: Share, for_curve: bool = False
    ) -> None:
        tested, region = stage.tested, stage.job.threat.bind(batch)
        reference = tested.for_batch(tested.reference, batch)
        super().__init__(
            stage, batch, share, QueryRecheck(reference, batch, region, tested.classes)
        )
        self.cache, self.spare = SearchCache(share.chunk), torch.zeros_like(batch.y)
        self.for_curve, self.limit = for_curve, tested.box.queries // share.searches
        if for_curve:
            self.log, self.level = EvalLog(), stage.context.level

    def so_far(self) -> Outcomes:
        """What the attacks had found when the box failed."""
        recheck, own = self.recheck, self.job.threat.level
        right = recheck.predicted == self.batch.y
        sizes = recheck.region.least_level(recheck.delta, self.level)
        self.breaking = (sizes * right).masked_fill(~recheck.broken, torch.inf)
        self.attacked = recheck.attacked.where(self.breaking <= own, recheck.predicted)
        region = self.job.threat.bind(self.batch)
        self.worst = region.apply(region.project(recheck.delta))
        return self.outcomes()

    def by_level(self, levels: Sequence[float] = ()) -> Iterator[float]:
        yield from super().by_level(levels)
        if self.job.threat.level and not is_narrowed(self.batch):
            self._try_fewer_queries()

    def _try_fewer_queries(self) -> None:
        """Attacks anew at each count of the curve, the samples that took more queries to break.

        An attacker with fewer queries shares them out otherwise, and spends none on other budgets.
        These searches use what each sample has left of its own limit, and change no verdict.
        """
        account, batch, level = self.tested.account, self.batch, self.job.threat.level
        broken = (self.breaking > 0) & (self.breaking <= level)
        seen, self.level = set(self.tested.seen), level
        for count in curve_counts(self.tested.box.queries):
            slow = broken & (account.broke_at(batch) > count) & (self.spare >= count)
            if not len(rows := slow.nonzero()[:, 0]):
                continue
            some, before = batch[rows], account.spent(batch[rows])
            with self._recorded("fewer-queries", len(rows)):
                again = QuerySearch(self.stage, some, self.share, for_curve=True)
                again.recheck.first, again.recheck.last = before, before + count - RESERVED
                again._run_suite()
            self.spare[rows] -= account.spent(some) - before
        self.tested.seen &= seen  # What too few queries can't do says nothing of the figure.

    def _attack(self, stretch: float | None) -> None:
        tested, recheck = self.tested, self.recheck
        self.cache.edit_scores.clear()  # Each budget has its own queries.
        before = tested.account.spent(self.batch)
        if not stretch and not is_narrowed(self.batch):
            before = torch.zeros_like(before)
        recheck.first, recheck.last = before, before + self.limit - RESERVED
        if self.level > self.job.threat.level:
            # An example found at a larger ε counts as over the query limit at the threat's own.
            recheck.first = before - tested.box.queries
        smaller, last = recheck.delta.clone(), recheck.last
        suited = self._run_suite()
        # It comes last, or the curve would credit one query with all that the smaller budget took.
        recheck.last = tested.account.spent(self.batch) + 1
        self._carry_over(stretch, smaller)
        if self.level == self.job.threat.level:
            self.spare = last - tested.account.spent(self.batch)
        if not suited and not recheck.broken.all():
            tested.seen.add("no-decision-attack")
        if tested.box.queries < self._needed():
            tested.seen.add("few-queries")

    def _needed(self) -> int:
        """The queries that each sample's worst case takes on a linear model."""
        hard = self.tested.box.gives == "labels" or "coarse-scores" in self.tested.seen
        tries = self.share.outputs * RESTARTS if self.share.outputs > 1 else 1
        elements = self.share.chunk.x[0].numel() * self.share.searches * tries
        return QUERIES_PER_ELEMENT["labels" if hard else "scores"] * elements

    def _run_suite(self) -> bool:
        """Returns whether any of its attacks can work with what the box gives."""
        tested, recheck = self.tested, self.recheck
        done, answers = self._restore() or (0, None)
        if answers is None:
            answers = self._answers()
            self._transfer()
        coarse = answers == "coarse" or (answers == "labels") != (tested.box.gives == "labels")
        if coarse and not recheck.maximised:
            tested.seen.add("coarse-scores")
        suited = answers == "scores" or done > 0 or recheck.maximised
        for number, item in enumerate(self.stage.attacks(answers, self.batch)[done:], done + 1):
            left = recheck.left(self.batch)[~recheck.broken]
            if not len(left) or (queries := int(left.min())) <= 0:
                continue
            self._try(attack := _made(item, queries))
            suited |= attack.decision_based
            if not self.for_curve:
                self._save(number, answers)
                self._advance(min(1 - (queries - getattr(attack, "queries", 0)) / self.limit, 0.99))
        return suited

    def _answers(self) -> Answers:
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
        if self.job.scratch is None or self.for_curve:
            return None
        assert self.batch.index is not None
        work = [self.stage.number, self.level, self.batch.index.tolist()]
        work += self.batch.truth["column"][:1].tolist() if is_narrowed(self.batch) else []
        return self.job.scratch / hashlib.sha256(json.dumps(work).encode()).hexdigest()[:16]

    def _save(self, done: int, answers: Answers) -> None:
        if (file := self._file()) is not None:
            recheck, account, lead = self.recheck, self.tested.account, self.cache.transferred
            state = {"delta": recheck.delta, "broken": recheck.broken, "last": recheck.last}
            state |= {"spent": account.spent(self.batch), "broke_at": account.broke_at(self.batch)}
            state |= {} if lead is None else {"transferred": lead}
            file.parent.mkdir(parents=True, exist_ok=True)
            write_tensors(file, state, {"done": done, "answers": answers})

    def _restore(self) -> tuple[int, Answers] | None:
        """What was broken is checked again, and the attack that was cut short starts anew."""
        if (file := self._file()) is None or not file.exists():
            return None
        (stored, facts), recheck = read_tensors(file), self.recheck
        state = {name: tensor.to(self.batch.x.device) for name, tensor in stored.items()}
        earlier = state["spent"] - self.tested.account.spent(self.batch)
        with self._recorded("resumed", int((~recheck.broken).sum())):
            recheck.delta, recheck.last = state["delta"], state["last"]
            self.cache.transferred = state.get("transferred")
            recheck.check(state["broken"] & ~recheck.broken)
            self.tested.passes.forward += int(earlier.clamp_min(0).sum())
        self.tested.account.enter(self.batch, state["spent"], state["broke_at"])
        return facts["done"], facts["answers"]
