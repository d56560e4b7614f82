"""Runs recipes through the command line, and reads their figures for the tables of results."""

import csv
import json
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

from toughen.core.evaluation.scores import wilson


def toughen(*arguments: str | Path) -> None:
    command = [sys.executable, "-m", "toughen.cli", *arguments]
    subprocess.run(command, check=True, stdout=sys.stderr)


def run(name: str, recipe: str, *keys: str) -> Path:
    """The folder runs/`name`, which is reused if it holds a finished run."""
    out = Path("runs") / name
    if not (out / "report.html").exists():
        toughen("run", recipe, *keys, "--out", out)
    return out


def results(folder: Path) -> Any:
    return json.loads((folder / "results.json").read_text("utf-8"))


def percent(score: dict[str, Any]) -> str:
    return f"{100 * score['accuracy']:.1f}"


def warned(folders: list[Path]) -> str:
    stages = [stage for r in map(results, folders) for stage in (r["training"], *r["evaluations"])]
    return ", ".join(sorted({warning["code"] for stage in stages for warning in stage["warnings"]}))


def column(folders: list[Path], name: str) -> list[bool]:
    tables = [(folder / "samples.csv").read_text("utf-8").splitlines() for folder in folders]
    return [row[name] == "1" for table in tables for row in csv.DictReader(table)]


def pooled(folders: list[Path], name: str) -> str:
    """The share of samples that are `correct`, or that `survived`, with its 95% interval."""
    outcomes = column(folders, name)
    low, high = wilson(sum(outcomes), len(outcomes))
    return f"{100 * statistics.mean(outcomes):.1f} ({100 * low:.1f}–{100 * high:.1f})"


def first_fold(data: str, method: str) -> Path:
    """`video/ucf101-small` on fold 1 of the lists in `data`/ucfTrainTestlist_subset."""
    keys = [f"data.path={data}", "data.lists=ucfTrainTestlist_subset", "data.fold=1"]
    return run(f"ucf101/{method}-1", "video/ucf101-small", *keys, f"method={method}", "eval.eps=[]")
