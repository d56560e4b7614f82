"""The report of a run or a result: one page that needs no other file."""

from os import PathLike
from os.path import expanduser
from pathlib import Path
from typing import Any

import torch

from toughen.core.errors import ToughenError
from toughen.core.evaluation.results import Evaluation
from toughen.core.runs.examples import sentences_in
from toughen.core.runs.folder import RunFolder
from toughen.core.runs.results_file import Outcomes, on_own_data, own, worst_case
from toughen.core.runtime.files import write_text
from toughen.core.studies.comparison import gain_of

from . import curves, digest, wording
from .advice import Adviser
from .answers import against_targets
from .budget import budget
from .drawing import styled
from .examples import examples, examples_of
from .explanations import explanations
from .rendering import render
from .results import as_results
from .sentences import edited
from .signals import Shown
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
        results = as_results(run)
        with styled():
            shown = examples_of(run, results["data"]["classes"])
            words = edited(
                results, sentences_in(run, range(run.clean.n), results["data"]["classes"])
            )
            scatter = _scatter(run.task, vars(run))
            worst = _as_outcomes(run)
            page = _page(
                file.stem,
                results,
                examples=shown,
                scatter=scatter,
                edited=words,
                fragile=fragile(worst, results["data"]["classes"]),
                budget=budget(results, worst, None),
            )
    else:
        page = _of_run(folder := RunFolder(run))
        if path is None:
            with folder.locked():
                write_text(folder.report_file, page)
            return folder.report_file
    file.parent.mkdir(parents=True, exist_ok=True)
    write_text(file, page)
    return file


def _of_run(folder: RunFolder) -> str:
    if (results := folder.results()) is None:
        raise ToughenError(f"{folder.path} holds no results; finish it with `toughen run`.")
    history, training = folder.history(), results["training"]
    task = results["evaluations"][0].get("task")
    recipe, classes = folder.identity()["recipe"], results["data"]["classes"]
    worst, gain = worst_case(folder, results["evaluations"], 1), gain_of(folder)
    with styled():
        spots, explained = weak_spots(folder, results), explanations(folder)
        channel = spots.channels[0].number if spots.channels else None
        return _page(
            folder.path.resolve().name,
            results,
            recipe=recipe,
            gain=gain and wording.gain(results, gain[0].results, gain[1]),
            steps=Adviser(folder, results, recipe, spots).steps(),
            spots=spots,
            fragile=fragile(worst, classes),
            budget=budget(results, worst, explained["axes"] if explained else None),
            recipe_text=folder.recipe_file.read_text("utf-8"),
            history=history,
            loss=curves.training_loss(history) if history else None,
            accuracy=curves.training_accuracy(history, training["kept_epoch"]) if history else None,
            examples=examples(folder, classes, task, Shown(results["channels"], channel)),
            scatter=task and _scatter(task, worst),
            edited=edited(results, folder.sentences()),
            explained=explained,
        )


def _as_outcomes(result: Evaluation) -> Outcomes:
    found = {"index": torch.arange(result.clean.n), "correct": result.correct, "places": {}}
    return vars(result) | found | ({"measured": None} if result.task else {})


def _scatter(task: wording.Json | None, found: wording.Json) -> str | None:
    if not task or "tolerance" not in task["settings"]:
        return None
    answers = (found[key] for key in ("labels", "predicted", "attacked"))
    return against_targets(*answers, tolerance=task["settings"]["tolerance"])  # type: ignore[misc]


def _page(name: str, results: wording.Json, **parts: Any) -> str:
    return render(
        "run.html",
        name=name,
        results=results,
        verdict=wording.verdict(results),
        terms=wording.terms(results["evaluations"][0]),
        warnings=wording.warnings(results["training"], on_own_data(results)),
        digest=digest,
        wording=wording,
        own=own(results),
        **dict.fromkeys(("recipe", "history", "explained", "gain", "steps", "spots")) | parts,
    )
