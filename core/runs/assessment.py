"""Evaluates the model that a run folder holds, and stores what was found."""

import hashlib
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils.flop_counter import FlopCounterMode

from ..data.classes import ClassNames
from ..data.samples import Samples, sample_across_classes
from ..errors import ToughenError, did_you_mean, listing
from ..evaluation.driver import try_out
from ..evaluation.job import EvalJob
from ..evaluation.records import EvalRecord
from ..evaluation.results import Evaluation
from ..evaluation.robust_accuracy import attack, attack_schedule
from ..evaluation.suites.base import AttackSuite, Suite
from ..evaluation.suites.composite import CompositeSuite, Part
from ..evaluation.suites.standard import AutoAttack, Distance, Fast
from ..models.access import Access, access_of
from ..models.calling import logits
from ..models.devices import move
from ..models.hooks import Hooks
from ..models.modes import evaluating
from ..models.own_precision import as_it_runs
from ..progress import Progress
from ..runtime.distributed import is_first, on_first
from ..runtime.files import write_tensors
from ..speedups.sizing import batch_size_for
from ..threats.base import Threat
from ..threats.constrained import constraints_in
from ..threats.conversions import other_norms
from . import changed_rows, examples, explanations, leakage, results_file
from .fingerprint import Candidate
from .folder import RunFolder
from .identity import request_in
from .loading import Trained
from .merging import merged
from .pairing import record_before
from .plan import Plan

Keys = dict[str, Any]

# Of one sample's forward pass. A ResNet-18 takes 3.6e9 at a side of 224.
MANY_FLOPS, MOST_FLOPS = 2e8, 5e9
FEW_EXPLAINED = 4
# The samples that a hardened model is attacked on in the other norms, and the effort.
COMPARED, COMPARED_EFFORT = 32, 0.4
SAME_MODEL = "the model's weights, code and answers are the same."


def assess(
    folder: RunFolder,
    trained: Trained,
    candidate: Candidate,
    progress: Progress,
    trust: bool,
    since: int = 0,
) -> None:
    """Run the plan's suites, but for those stored after the first `since` evaluations.

    The caller has made sure that the folder's results are the candidate's.
    """
    plan, assessment = (
        candidate.plan,
        Assessment(folder, trained, candidate, progress, trust, since),
    )
    composites = _composites(plan, assessment.job)
    suites = [(s, keys) for s, keys in plan.recipe.suites() if isinstance(s, AttackSuite)]
    # The first evaluation is the headline, so it has to be under the recipe's own threat.
    assessment.attack(suites or ([] if assessment.stored else [(Fast(), {})]))
    if is_first() and not folder.explanations_file.exists():
        assessment.compare_norms()
        _explain(folder, plan, replace(assessment.job, shard=False))
    for composite in composites:
        assessment.composite(*composite)
    on_first(lambda: record_before(folder))


def check_suites(plan: Plan, model: nn.Module) -> None:
    """Refuse suites that couldn't run, before any time is spent on training."""
    job = _job(plan, model, Progress())
    _composites(plan, job)
    # An audit names what it has to leave out, and goes on.
    for threat in (job.threat, *(() if plan.audited else plan.recipe.further_threats())):
        if (
            threat.attack_family == "discrete"
            or job.lexicon is not None
            or threat is not job.threat
        ):
            threat.bind(replace(job, threat=threat).example)
    for suite, _ in plan.recipe.suites():
        if isinstance(suite, AttackSuite) and suite.needs_preflight:
            for each in (replace(job, threat=member) for member in job.threat.members):
                try_out(each, attack_schedule(each, suite))


def _job(plan: Plan, model: nn.Module, progress: Progress) -> EvalJob:
    settings, threat = plan.recipe.eval_config, plan.recipe.threat()
    job = EvalJob(
        model,
        plan.attacked(),
        threat,
        settings.fixed_batch_size,
        precision=settings.precision,
        seed=plan.recipe.seed,
        progress=progress,
        keep_adversarial=settings.save_adversarial or bool(constraints_in(threat)),
        shard=True,
        adapter=plan.recipe.adapter(),
        target=plan.target,
        effort=settings.effort,
        labelled=plan.labelled,
    )
    if settings.batch_size == "auto" and Access.GRADIENTS in access_of(model):
        return replace(job, batch_size=batch_size_for(model, job.example))
    return job


def _with_own_scratch(job: EvalJob, suite: Suite, *settings: Any) -> EvalJob:
    """Two evaluations of one request must never resume each other's work."""
    digest = hashlib.sha256(repr([suite.name, job.described, *settings]).encode()).hexdigest()
    return replace(job, scratch=job.scratch and job.scratch / digest[:16])


def cpu_cost(model: nn.Module, plan: Plan) -> int:
    """The operations of one sample's forward pass in torch, if a CPU has to do them."""
    if plan.recipe.device.type != "cpu" or Access.GRADIENTS not in access_of(model):
        return 0
    with torch.no_grad(), evaluating(model), FlopCounterMode(display=False) as counter:
        logits(as_it_runs(model), plan.test.batch(torch.arange(1)))
    return int(counter.get_total_flops())


def _explain(folder: RunFolder, plan: Plan, job: EvalJob) -> None:
    """The figures take some 2,000 passes, which on a CPU would outlast a large network's audit."""
    if constraints_in(job.threat):
        changed_rows.explain(folder, plan, job)
        return
    if job.lexicon is not None and Hooks.of(job.model).embed is None:
        write_tensors(folder.explanations_file, {}, {})
        return
    cost = cpu_cost(job.model, plan) if plan.audited else 0
    if cost > MOST_FLOPS:
        job.progress.say("The report's explaining figures are left out, being too slow on a CPU.")
        write_tensors(folder.explanations_file, {}, {})
        return
    if cost > MANY_FLOPS:
        job = replace(job, data=sample_across_classes(plan.attacked(), FEW_EXPLAINED, job.seed))
    explanations.store(folder, job)


def _composites(plan: Plan, job: EvalJob) -> list[tuple[CompositeSuite, Keys, dict[str, Part]]]:
    """The suites that have parts, checked but not yet run. `eval.only` leaves proofs alone."""
    found = [
        (
            suite,
            keys,
            suite.parts(
                _with_own_scratch(replace(job, data=plan.attacked(suite.limit)), suite, keys)
            ),
        )
        for suite, keys in plan.recipe.suites()
        if isinstance(suite, CompositeSuite)
    ]
    if not (only := plan.recipe.eval_config.only):
        return found
    titles = [title for _, _, parts in found for title in parts]
    if unknown := [title for title in only if title not in titles]:
        title = unknown[0]
        raise ToughenError(
            f"eval.only names {title}, which eval.suite lacks.{did_you_mean(title, titles)} "
            + (f"Choose from {listing(titles, 50)}." if titles else "Add unseen or corruptions.")
        )
    return [
        (suite, keys, {t: part for t, part in parts.items() if t in only or suite.kind == "proof"})
        for suite, keys, parts in found
    ]


class Assessment:
    """All processes share each evaluation, and the first stores it as soon as it ends."""

    def __init__(
        self,
        folder: RunFolder,
        trained: Trained,
        candidate: Candidate,
        progress: Progress,
        trust: bool,
        since: int,
    ) -> None:
        plan, unknown = candidate.plan, on_first(lambda: candidate.record(folder))
        self.folder, self.plan, self.trust = folder, plan, trust
        self.trained, self.request = trained, on_first(lambda: request_in(folder, plan))
        self.job = _job(plan, move(self.trained.model, plan.recipe.device), progress)
        self.job = replace(
            self.job, scratch=folder.scratch / self.request, findings=folder.outcomes_file(1).parent
        )
        self.stored = list(map(EvalRecord.from_json, on_first(folder.evaluations)))
        self.reusable = self.stored[unknown:]
        self.done = [e for e in self.stored[max(since, unknown) :] if e.request == self.request]
        if self.done:
            suites = listing(dict.fromkeys(e.label for e in self.done))
            progress.say(f"Reusing the stored results of {suites}: {SAME_MODEL}")
        if (folder.scratch / self.request).exists():
            progress.say(f"Reusing what an unfinished evaluation had found: {SAME_MODEL}")

    def attack(self, suites: list[tuple[AttackSuite, Keys]]) -> None:
        settings, threat = self.plan.recipe.eval_config, self.job.threat
        source = _transfer_source(settings.transfer, self.trained, self.trust)
        attackers = [(None, None), *Hooks.of(self.job.model).attackers().items()]
        own = threat.describe()["name"]
        for suite, keys in suites:
            done = [e for e in self._done(suite, keys) if e.threat["name"] == own]
            for name, attacker in attackers:
                if all(evaluation.attacker != name for evaluation in done):
                    self._attack(suite, keys, threat, name, None if name else source, attacker)
        if suites and threat.level:  # A budget of zero asks for clean accuracy alone.
            thorough = any(suite.thorough for suite, _ in suites)
            for further in self.plan.recipe.further_threats():
                self._further(AutoAttack() if thorough else Fast(), further, source)

    def _further(self, suite: AttackSuite, threat: Threat, source: nn.Module | None) -> None:
        job = replace(self.job, threat=threat)
        key = (suite.name, job.described, self.plan.data["test_sha256"])
        same = [
            e
            for e in self.reusable
            if (e.suite, e.threat, e.test_sha256) == key
            and e.code == self._code(threat)
            and e.clean.n >= len(self.plan.attacked())
        ]
        if same:
            job.progress.say(f"Reusing the stored result of {job.described['name']}: {SAME_MODEL}")
            return
        try:
            threat.bind(job.example)
        except ToughenError as error:
            self.job.progress.say(f"The threat {job.described['name']} is left out. {error}")
            if is_first():
                results_file.note_skipped(
                    self.folder, "threats", {job.described["name"]: str(error)}
                )
            return
        self._attack(suite, {}, threat, None, source, None)

    def composite(self, suite: CompositeSuite, keys: Keys, parts: dict[str, Part]) -> None:
        skipped = {title: part for title, part in parts.items() if isinstance(part, str)}
        if is_first():
            results_file.note_skipped(self.folder, suite.name, skipped)
        done = [evaluation.title for evaluation in self._done(suite, keys)]
        for title, part in parts.items():
            if not isinstance(part, str) and title not in done:
                result = suite.run(title, part)
                if is_first():
                    self._add(self.plan.attacked(suite.limit), result, keys, None, self.job.threat)

    def _attack(
        self,
        suite: AttackSuite,
        keys: Keys,
        threat: Threat,
        name: str | None,
        source: nn.Module | None,
        attacker: nn.Module | None,
    ) -> None:
        samples = self.plan.attacked(suite.limit)
        job = replace(self.job, data=samples, threat=threat, transfer=source, attacker=attacker)
        job = _with_own_scratch(job, suite, keys, name, self._code(threat))
        own = threat is self.job.threat or threat.eps_unit == "count"
        settings = self.plan.recipe.eval_config
        job = replace(job, whole_curve=own and settings.has_whole_curve(suite, job))
        result = attack(job, suite, settings.budgets(suite, job) if own else ())
        if not is_first():
            return
        if not self.folder.results_file.exists():
            examples.store(self.folder, self.plan, samples, result)
        if result.sentences is not None:
            examples.store_sentences(self.folder, samples, result, self.trained.classes)
        for each in (result, *(replace(part, title=None) for part in result.parts.values())):
            self._add(samples, each, keys, name, threat)

    def compare_norms(self) -> None:
        """A model that was hardened in one norm may fall in another, which the report shows."""
        plan, job = self.plan, replace(self.job, shard=False, scratch=None, whole_curve=True)
        if not self.trained.training or not plan.recipe.method(self.trust).defends:
            return
        if not plan.recipe.eval_config.has_whole_curve(Distance(), job):
            return
        data = sample_across_classes(plan.attacked(), COMPARED, job.seed)
        job = replace(job, data=data, effort=COMPARED_EFFORT * job.effort, keep_adversarial=False)
        threats = other_norms(job.threat, job.example)
        found = [attack(replace(job, threat=threat), Distance()) for threat in threats]
        results_file.note_other_norms(self.folder, found)

    def _done(self, suite: Suite, keys: Keys) -> list[EvalRecord]:
        return [e for e in self.done if (e.suite, e.keys) == (suite.name, keys)]

    def _code(self, threat: Threat) -> list[str]:
        """The hashes of the user's code for the task and this threat, which decide the verdicts."""
        roles = ("task", "threat" if threat is self.job.threat else "eval.threats")
        sources = self.plan.recipe.sources().items()
        return [digest for role, files in sources if role.startswith(roles) for digest in files]

    def _add(
        self, samples: Samples, result: Evaluation, keys: Keys, attacker: str | None, threat: Threat
    ) -> None:
        result.warnings.extend([*leakage.overlap(self.folder, samples), *self.plan.warnings])
        result.warnings.extend(leakage.shared_groups(self.folder, self.plan))
        result.warnings.extend(leakage.held_out_late(self.trained.audited, self.plan))
        origin: Keys = {"keys": keys, "attacker": attacker}
        origin |= {"code": self._code(threat), "request": self.request}
        results_file.add(self.folder, self.trained, self.plan, samples, result, origin)
        if constraints_in(threat) and results_file.results_of(self.folder).evaluations[-1].headline:
            changed_rows.store(self.folder, self.plan, self.trained.classes)
        shutil.rmtree(self.folder.scratch, ignore_errors=True)


def _transfer_source(run: Path | None, trained: Trained, trust: bool) -> nn.Module | None:
    if run is None:
        return None
    source = Trained.open(RunFolder(run), trust)
    outputs = list(ClassNames(source.classes).named(trained.classes).values())
    if source.classes != trained.classes and len(set(outputs)) == len(trained.classes):
        trained.require_fit(trained.classes, source.facts, "eval.transfer")
        return merged(source.model, [[output] for output in outputs])
    trained.require_fit(source.classes, source.facts, "eval.transfer")
    source.require_fit(trained.classes, trained.facts, "This run")
    return source.model
