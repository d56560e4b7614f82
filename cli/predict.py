"""`toughen predict`."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from toughen.core.evaluation.recheck import predictions as top_class
from toughen.core.runs.folder import RunFolder
from toughen.core.runs.loading import Trained
from toughen.core.runs.spreadsheet import answer_columns, as_csv
from toughen.core.task import Task, is_classification

from .display import printable


def predictions(run: Path, files: Sequence[Path], trust: bool, device: torch.device) -> str:
    """A row for each sample: its file, its index there, its answer and any probabilities."""
    trained = Trained.open(RunFolder(run), trust)
    adapter, rows = trained.recipe.adapter(), list[dict[str, object]]()
    for file in files:
        new = adapter.read_new(file, trained.classes, trained.facts)
        for note in new.notes:
            print(printable(note), file=sys.stderr)
        answers = _answers(trained.logits(new.samples, device), trained.task, trained.classes)
        columns = {**answers, **new.places}
        for index in range(len(new.samples)):
            cells = {name: column[index] for name, column in columns.items()}
            rows.append({"file": str(file), "index": index, **cells})
    header = list(dict.fromkeys(name for row in rows for name in row))
    return as_csv([header, *([row.get(name, "") for name in header] for row in rows)])


def _answers(outputs: Tensor, task: Task, names: Sequence[str]) -> dict[str, Any]:
    if is_classification(task):
        labels = [names[n] if 0 <= n < len(names) else "" for n in top_class(outputs).tolist()]
        found, chances = {"label": labels}, outputs.softmax(1)
    elif task.target_kind == "sets":
        found, chances = (
            answer_columns("labels", task.predict(outputs), names, True),
            outputs.sigmoid(),
        )
    else:
        return answer_columns("predicted", task.predict(outputs), names, False)
    columns = zip(names, chances.T.tolist(), strict=False)
    return found | {f"p({name})": [f"{p:.6g}" for p in column] for name, column in columns}
