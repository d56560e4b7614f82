"""`toughen predict`."""

import sys
from collections.abc import Sequence
from pathlib import Path

from toughen.core.evaluation.recheck import predictions as top_class
from toughen.core.runs.folder import RunFolder
from toughen.core.runs.loading import Trained
from toughen.core.runs.spreadsheet import as_csv

from .display import printable


def predictions(run: Path, files: Sequence[Path], trust: bool) -> str:
    """A row for each sample: its file, its index there, its label and each class's probability."""
    trained = Trained.open(RunFolder(run), trust)
    adapter, classes = trained.recipe.adapter(), trained.classes
    rows: list[dict[str, object]] = []
    chances = [f"p({name})" for name in classes]
    for file in files:
        new = adapter.read_new(file, classes, trained.facts)
        for note in new.notes:
            print(printable(note), file=sys.stderr)
        logits = trained.logits(new.samples)
        answers = zip(top_class(logits).tolist(), logits.softmax(1).tolist(), strict=True)
        for index, (number, shares) in enumerate(answers):
            label = classes[number] if 0 <= number < len(classes) else ""
            rows.append(
                {"file": str(file), "index": index, "label": label}
                | {name: f"{p:.6g}" for name, p in zip(chances, shares, strict=False)}
                | {name: cells[index] for name, cells in new.places.items()}
            )
    header = list(dict.fromkeys(name for row in rows for name in row))
    return as_csv([header, *([row.get(name, "") for name in header] for row in rows)])
