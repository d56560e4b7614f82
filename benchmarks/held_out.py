"""Runs a study's cells without their test splits, which is how settings are chosen.

    python benchmarks/held_out.py STUDY [key=value ...]

Each cell trains on 70% of its training data and is attacked on the rest, under the suite `fast` and
on one thread. Outcomes are kept in runs/held-out, so several of these commands can share the work.
"""

import hashlib
import json
import statistics
import sys
from dataclasses import replace
from itertools import groupby
from pathlib import Path

import torch

from toughen.core import Progress, evaluate
from toughen.core.data.samples import split
from toughen.core.runs.plan import Held, Plan
from toughen.core.runs.workflow import checked_trainer
from toughen.core.studies.grid import StudyGrid

FOLDER = Path("runs/held-out")
SHARE = 0.3


def measured(plan: Plan) -> dict[str, float]:
    path = FOLDER / hashlib.sha256(json.dumps(plan.recipe.values).encode()).hexdigest()[:16]
    if not path.exists():
        train, held_out = split(plan.train, SHARE, plan.recipe.seed)
        trainer = checked_trainer(replace(plan, train=train, test=held_out))
        history = trainer.run(train).history
        result = evaluate(trainer.model, held_out, plan.recipe.threat())
        figures = {
            "clean": 100 * result.clean.accuracy,
            "robust": 100 * result.robust.accuracy,
            "seconds": sum(epoch["seconds"] for epoch in history),
            "samples": len(held_out),
        }
        FOLDER.mkdir(parents=True, exist_ok=True)
        path.write_text(json.dumps(figures))
    return dict(json.loads(path.read_text()))


def main(study: str, *overrides: str) -> None:
    torch.set_num_threads(1)
    grid, held = StudyGrid.read(study, overrides), Held()
    for row, cells in groupby(grid.cells, key=lambda cell: cell[:2]):
        runs = [measured(Plan.of(grid.cells[cell], Progress(), held=held)) for cell in cells]
        means = [f"{key} {statistics.mean(run[key] for run in runs):.1f}" for key in runs[0]]
        print(*row, *means, sep=" | ", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
