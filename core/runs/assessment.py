"""Evaluates the model that a run folder holds, and stores what was found."""

from pathlib import Path

from torch import nn

from ..evaluation.evaluate import evaluate
from ..progress import Progress
from ..threats import WordSwaps
from . import examples, scoreboard, seen
from .folder import RunFolder
from .loading import Trained, best_device
from .plan import Plan


def assess(folder: RunFolder, plan: Plan, progress: Progress, again: bool, trust: bool) -> None:
    """Run the plan's suites on the stored model: all `again`, or those that the run still lacks."""
    trained, settings = Trained.open(folder, trust=True), plan.recipe.evaluating
    model, threat, samples = trained.model.to(best_device()), plan.recipe.threat(), plan.attacked
    source = _transfer_source(settings.transfer, trained, trust) if settings.transfer else None
    attackers = {"": None} | getattr(model, "attackers", dict)()
    done = [
        (e["suite"], e["attacker"] or "")
        for e in folder.evaluations()
        if e["headline"] or e["attacker"]
    ]
    work = [
        (suite, threat, attacker)
        for suite in dict.fromkeys(settings.suite)
        for attacker in attackers
        if again or (suite, attacker) not in done
    ]
    # A budget of zero asks for clean accuracy alone.
    if settings.swaps and threat.level and not isinstance(threat, WordSwaps):
        swaps = WordSwaps(settings.swaps)
        suite = "auto" if "auto" in settings.suite else "fast"
        key = (suite, swaps.describe(), plan.data["test_sha256"])
        sizes = [
            e["clean"]["n"]
            for e in folder.evaluations()
            if (e["suite"], e["threat"], e["test_sha256"]) == key
        ]
        work += [(suite, swaps, "")] * (max(sizes, default=0) < len(samples))
    for suite, threat, attacker in work:
        result = evaluate(
            model,
            samples,
            threat,
            suite=suite,
            eps=settings.budgets(suite, threat),
            batch_size=settings.batch_size,
            transfer=None if attacker else source,
            attacker=attackers[attacker],
            keep_adversarial=settings.save_adversarial or isinstance(threat, WordSwaps),
            precision=settings.precision,
            seed=plan.recipe.seed,
            progress=progress,
        )
        result.warnings.extend(seen.overlap(folder, samples))
        if not folder.results_file.exists():
            examples.store(folder, model, plan, result)
        if result.sentences is not None:
            examples.store_sentences(folder, samples, result)
        scoreboard.add(folder, trained, plan, result, attacker or None)


def _transfer_source(run: Path, trained: Trained, trust: bool) -> nn.Module:
    source = Trained.open(RunFolder(run), trust)
    trained.require_fit(source.classes, source.facts, "eval.transfer")
    source.require_fit(trained.classes, trained.facts, "This run")
    return source.model.to(best_device())
