"""`timeseries/folder` on the 18 sets of the UCR and UEA archives that its defaults were chosen on.

    python benchmarks/series.py DATA validation|test [KEY=VALUE ...]

`validation` trains on 70% of each training part and attacks the rest. `test` attacks up to 1,000
test series. Both use the suite `fast` and one thread, and count the processor time of training. The
environment's SETS may list fewer sets, and its COLUMN names the column of the docs' table to record
in. To measure a release, put its code first on PYTHONPATH.
"""

import os
import statistics
import sys
import time
from dataclasses import replace
from pathlib import Path

import torch
from tables import record

from toughen.core import Progress, evaluate
from toughen.core.runs.workflow import checked_trainer, read_plan


def measured(folder: Path, part: str, keys: list[str]) -> tuple[float, float, float, str]:
    keys = [f"data.path={folder}", "eval.limit=1000", *keys]
    plan = read_plan("timeseries/folder", keys, Progress())
    if part == "validation":
        from toughen.core.data.samples import split  # Releases keep it elsewhere.

        train, held_out = split(plan.train, 0.3, plan.recipe.seed)
        plan = replace(plan, train=train, test=held_out)
    trainer, began = checked_trainer(plan), time.process_time()
    outcome = trainer.run(plan.train)
    seconds = time.process_time() - began
    test = plan.attacked() if callable(plan.attacked) else plan.attacked  # So in release 0.1.
    result = evaluate(trainer.model, test, plan.recipe.threat())
    notes = [caution.code for caution in (*outcome.warnings, *result.warnings)]
    if trials := outcome.history[0].get("trials"):
        notes.insert(0, list(trials["scores"])[trials["chosen"]])
    if networks := outcome.history[0].get("networks"):
        notes.append(networks["chosen"])
    return 100 * result.clean.accuracy, 100 * result.robust.accuracy, seconds, ", ".join(notes)


def chosen(notes: str) -> dict[str, str]:
    filters = "short" if "cosines=1" in notes else "long"
    return {"Filters": filters, "Augmentations": notes.split(",")[0]}


def main(data: str, part: str, *keys: str) -> None:
    torch.set_num_threads(1)
    folders, rows = sorted(Path(data).glob("ucr*/*"), key=lambda folder: folder.name), []
    for folder in (f for f in folders if f.name in os.getenv("SETS", f.name).split(",")):
        rows.append(row := measured(folder, part, list(keys)))
        print(folder.name, *(f"{value:.1f}" for value in row[:3]), row[3], sep=" | ", flush=True)
    means = [f"{statistics.mean(row[at] for row in rows):.1f}" for at in range(3)]
    print("mean", *means, " ".join(keys), sep=" | ")
    if part == "test" and (column := os.getenv("COLUMN")) and len(rows) == len(folders):
        for folder, row in zip(folders, rows, strict=True):
            record("series", {"Data set": folder.name}, {column: f"{row[0]:.1f} / {row[1]:.1f}"})
            if column == "The default":
                record("series", {"Data set": folder.name}, chosen(row[3]))
        record("series", {"Data set": "**Mean**"}, {column: f"{means[0]} / {means[1]}"})
        record("series", {"Data set": "Seconds of training, mean"}, {column: means[2]})


if __name__ == "__main__":
    main(*sys.argv[1:])
