"""The report of a run or a result: one page that needs no other file."""

from dataclasses import replace
from os import PathLike
from os.path import expanduser
from pathlib import Path
from typing import Any

from toughen.core.errors import ToughenError
from toughen.core.evaluation.display import wording
from toughen.core.evaluation.display.remarks import by_output
from toughen.core.evaluation.display.style import styled
from toughen.core.evaluation.outcomes import Outcomes
from toughen.core.evaluation.records import Json, Results
from toughen.core.evaluation.results import Evaluation
from toughen.core.runs.examples import sentences_in
from toughen.core.runs.folder import RunFolder
from toughen.core.runs.pairing import gain_of
from toughen.core.runs.results_file import results_of, versions, worst_case
from toughen.core.runtime.files import write_text

from . import digest
from .advice import Adviser
from .answers import against_targets
from .budget import budget
from .examples import examples, examples_of
from .explanations import changed_columns, explanations
from .rendering import render
from .sentences import edited
from .signals import Shown
from .training import training_accuracy, training_loss
from .weak_spots import fragile, weak_spots


def write_report(run: str | Path | Evaluation, path: str | Path | None = None) -> Path:
    """Write the page of a run folder, or of what `evaluate` returned, and return its path.

    Args:
        path: By default `report.html`, in the run's folder or else in the working one.
    """
    if not isinstance(run, str | PathLike | Evaluation) or not isinstance(
        path, str | PathLike | None
    ):
        raise ToughenError('Call write_report(result, "report.html"), or give it a run folder.')
    file = Path(expanduser(path or "report.html"))
    file = file / "report.html" if file.is_dir() else file
    if isinstance(run, Evaluation):
        page = _of_result(run, file.stem)
    else:
        page = _of_run(folder := RunFolder(run))
        if path is None:
            with folder.locked():
                write_text(folder.report_file, page)
            return folder.report_file
    file.parent.mkdir(parents=True, exist_ok=True)
    write_text(file, page)
    return file


def _of_result(result: Evaluation, name: str) -> str:
    results, worst = replace(Results.of(result), versions=versions()), result._outcomes
    with styled():
        return _page(
            name,
            results,
            examples=examples_of(result, results.classes),
            scatter=_scatter(result.task, worst),
            edited=edited(results, sentences_in(result, range(len(worst)), results.classes)),
            fragile=fragile(worst, results.classes),
            budget=budget(results, worst, None),
        )


def _of_run(folder: RunFolder) -> str:
    results, history, recipe = results_of(folder), folder.history(), folder.identity()["recipe"]
    task, classes, kept = (
        results.first.task,
        results.classes,
        (results.training or {}).get("kept_epoch", 0),
    )
    worst, gain = worst_case(folder, results.evaluations, 1), gain_of(folder)
    with styled():
        spots, explained = weak_spots(folder, results), explanations(folder)
        channel = spots.channels[0].number if spots.channels else None
        return _page(
            folder.path.resolve().name,
            results,
            recipe=recipe,
            gain=gain and digest.gain(results, gain[0].results, gain[1]),
            steps=Adviser(folder, results, recipe, spots).steps(),
            spots=spots,
            fragile=fragile(worst, classes),
            budget=budget(results, worst, explained["axes"] if explained else None),
            recipe_text=folder.recipe_file.read_text("utf-8"),
            history=history,
            loss=training_loss(history) if history else None,
            accuracy=training_accuracy(history, kept) if history else None,
            examples=examples(folder, classes, task, Shown(results.channels, channel)),
            scatter=_scatter(task, worst),
            edited=edited(results, folder.sentences()),
            explained=explained,
            table=changed_columns(folder),
        )


def _scatter(task: Json | None, found: Outcomes) -> str | None:
    if not task or "tolerance" not in task["settings"]:
        return None
    return against_targets(
        found.labels, found.predicted, found.attacked, task["settings"]["tolerance"]
    )


def _page(name: str, results: Results, **parts: Any) -> str:
    return render(
        "run.html",
        name=name,
        results=results,
        verdict=wording.verdict(results),
        terms=wording.terms(results.first),
        warnings=wording.warnings(results.on_own_data, results.training_warnings),
        digest=digest,
        wording=wording,
        by_output=by_output,
        **dict.fromkeys(("recipe", "history", "explained", "gain", "steps", "spots", "table"))
        | parts,
    )
