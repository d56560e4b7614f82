"""A run's report: one page that needs no other file."""

from pathlib import Path

from toughen.core.errors import ToughenError
from toughen.core.runs.folder import RunFolder
from toughen.core.runs.results_file import on_own_data, own
from toughen.core.runtime.files import write_text

from . import curves, digest, wording
from .drawing import styled
from .examples import examples
from .explanations import explanations
from .rendering import render
from .sentences import word_swaps


def write_report(run: str | Path) -> Path:
    """Write `report.html` in a run folder, from the files there, and return its path."""
    folder = RunFolder(run)
    if (results := folder.results()) is None:
        raise ToughenError(f"{folder.path} holds no results; finish it with `toughen run`.")
    history, training = folder.history(), results["training"]
    with styled():
        page = render(
            "run.html",
            name=folder.path.resolve().name,
            results=results,
            recipe=folder.identity()["recipe"],
            recipe_text=folder.recipe_file.read_text("utf-8"),
            verdict=wording.verdict(results),
            warnings=wording.warnings(training, on_own_data(results)),
            curve=curves.accuracy_against_eps(results),
            history=history,
            loss=curves.training_loss(history) if history else None,
            accuracy=curves.training_accuracy(history, training["kept_epoch"]) if history else None,
            examples=examples(folder, results["data"]["classes"]),
            swaps=word_swaps(folder, results),
            explained=explanations(folder),
            digest=digest,
            wording=wording,
            own=own(results),
        )
    with folder.locked():
        write_text(folder.report_file, page)
    return folder.report_file
