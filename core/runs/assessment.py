"""Evaluates the model that a run folder holds, and stores what was found."""

from dataclasses import replace
from pathlib import Path

from torch import nn

from ..data.samples import Samples, sample_across_classes
from ..errors import ToughenError, did_you_mean, listing
from ..evaluation.job import EvalJob
from ..evaluation.results import Evaluation
from ..evaluation.robust_accuracy import attack
from ..evaluation.suites.certify import Certify
from ..evaluation.suites.composite import CompositeSuite, Part
from ..evaluation.suites.corruptions import Corruptions
from ..evaluation.suites.standard import SUITES
from ..evaluation.suites.unseen import Unseen
from ..progress import Progress
from ..runtime.distributed import is_first, on_first
from ..threats.words import WordSwaps
from . import examples, explanations, leakage, results_file
from .folder import RunFolder
from .loading import Trained, best_device
from .plan import Plan

# A certificate costs a thousand passes, so unless `eval.limit` says otherwise, few samples get one.
CERTIFIED = 100


def assess(folder: RunFolder, plan: Plan, progress: Progress, trust: bool, since: int = 0) -> None:
    """Run the plan's suites, but for those stored after the first `since` evaluations."""
    assessment = Assessment(folder, plan, progress, trust, since)
    surveys = surveys_of(plan, assessment.job)
    suites = [suite for suite in dict.fromkeys(plan.recipe.eval_config.suite) if suite in SUITES]
    # The first evaluation is the headline, so it has to be under the recipe's own threat.
    assessment.attack(suites or ([] if assessment.stored else ["fast"]))
    if is_first() and not folder.explanations_file.exists():
        explanations.store(folder, replace(assessment.job, shard=False))
    for survey, job, parts in surveys:
        assessment.survey(survey, job, parts)


def job_of(plan: Plan, model: nn.Module, progress: Progress) -> EvalJob:
    settings = plan.recipe.eval_config
    return EvalJob(
        model,
        plan.attacked,
        plan.recipe.threat(),
        settings.batch_size,
        precision=settings.precision,
        seed=plan.recipe.seed,
        progress=progress,
        keep_adversarial=settings.save_adversarial,
        shard=True,
    )


def surveys_of(plan: Plan, job: EvalJob) -> list[tuple[CompositeSuite, EvalJob, dict[str, Part]]]:
    """The suites that have parts, checked but not yet run."""
    settings, method = plan.recipe.eval_config, plan.recipe.values["method"]
    found: list[tuple[CompositeSuite, EvalJob]] = []
    for name in dict.fromkeys(settings.suite):
        survey: CompositeSuite
        if name == "certify":
            own = method["sigma"] if method["name"] == "smoothing" else None
            survey = Certify(settings.sigma or own, settings.draws, settings.alpha)
            few = sample_across_classes(plan.test, settings.limit or CERTIFIED, plan.recipe.seed)
            found.append((survey, replace(job, data=few)))
        elif name == "corruptions":
            found.append((Corruptions(plan.recipe.adapter().corruptions(job.lexicon)), job))
        elif name == "unseen":
            found.append((Unseen(), job))
    surveys = [(survey, job, survey.parts(job)) for survey, job in found]
    if not (only := settings.only):
        return surveys
    titles = [title for _, _, parts in surveys for title in parts]
    for title in (title for title in only if title not in titles):
        raise ToughenError(
            f"eval.only names {title}, which eval.suite lacks.{did_you_mean(title, titles)} "
            + (f"Choose from {listing(titles, 50)}." if titles else "Add unseen or corruptions.")
        )
    return [
        (survey, job, {t: p for t, p in parts.items() if t in only or survey.name == "certify"})
        for survey, job, parts in surveys
    ]


class Assessment:
    """All processes share each evaluation, and the first stores it as soon as it ends."""

    def __init__(
        self, folder: RunFolder, plan: Plan, progress: Progress, trust: bool, since: int
    ) -> None:
        self.folder, self.plan, self.trust = folder, plan, trust
        self.trained = Trained.open(folder, trust, plan.recipe)
        self.job = job_of(plan, self.trained.model.to(best_device()), progress)
        self.stored = on_first(folder.evaluations)
        self.done = [e for e in self.stored[since:] if e["request"] == plan.request]

    def attack(self, suites: list[str]) -> None:
        settings, job = self.plan.recipe.eval_config, self.job
        source = _transfer_source(settings.transfer, self.trained, self.trust)
        attackers = {None: None} | getattr(job.model, "attackers", dict)()
        own = job.threat.describe()["name"]
        done = [(e["suite"], e["attacker"]) for e in self.done if e["threat"]["name"] == own]
        work = [(s, job.threat, who) for s in suites for who in attackers if (s, who) not in done]
        # A budget of zero asks for clean accuracy alone.
        if suites and settings.swaps and job.threat.level:
            swaps, suite = WordSwaps(settings.swaps), "auto" if "auto" in suites else "fast"
            key = (suite, swaps.describe(), self.plan.data["test_sha256"])
            sizes = [
                e["clean"]["n"]
                for e in self.stored
                if (e["suite"], e["threat"], e["test_sha256"]) == key
            ]
            lacking = max(sizes, default=0) < len(self.plan.attacked)
            work += [(suite, swaps, None)] * (lacking and not isinstance(job.threat, WordSwaps))
        for suite, threat, attacker in work:
            kept = job.keep_adversarial or isinstance(threat, WordSwaps)
            result = attack(
                replace(job, threat=threat, keep_adversarial=kept),
                suite,
                settings.budgets(suite, threat),
                transfer=None if attacker else source,
                attacker=attackers[attacker],
            )
            if not is_first():
                continue
            if not self.folder.results_file.exists():
                examples.store(self.folder, job.model, self.plan, result)
            if result.sentences is not None:
                examples.store_sentences(self.folder, self.plan.attacked, result)
            self._add(job, result, attacker)

    def survey(self, survey: CompositeSuite, job: EvalJob, parts: dict[str, Part]) -> None:
        skipped = {title: part for title, part in parts.items() if isinstance(part, str)}
        if is_first():
            results_file.note_skipped(self.folder, survey.name, skipped)
        done = [e["title"] for e in self.done if e["suite"] == survey.name]
        for title, part in parts.items():
            if not isinstance(part, str) and title not in done:
                result = survey.run(title, part)
                if is_first():
                    self._add(job, result, None)

    def _add(self, job: EvalJob, result: Evaluation, attacker: str | None) -> None:
        assert isinstance(job.data, Samples)
        result.warnings.extend(leakage.overlap(self.folder, job.data))
        results_file.add(self.folder, self.trained, self.plan, job.data, result, attacker)


def _transfer_source(run: Path | None, trained: Trained, trust: bool) -> nn.Module | None:
    if run is None:
        return None
    source = Trained.open(RunFolder(run), trust)
    trained.require_fit(source.classes, source.facts, "eval.transfer")
    source.require_fit(trained.classes, trained.facts, "This run")
    return source.model.to(best_device())
