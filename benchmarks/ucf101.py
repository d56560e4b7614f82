"""Trains `video/ucf101-small` with each method on all three folds, and pools the results.

    python benchmarks/ucf101.py DATA LISTS [METHOD ...]

Runs go to runs/ucf101, and finished ones are reused.
"""

import csv
import json
import statistics
import subprocess
import sys
from pathlib import Path

from scipy.stats import binomtest

from toughen.core.evaluation.results import wilson

METHODS = ["standard", "fast-at", "pgd-at", "vfat-w", "vfat-s", "vfat-ws"]


def run(data: str, lists: str, method: str, fold: int) -> Path:
    out = Path("runs/ucf101") / f"{method}-{fold}"
    if not (out / "report.html").exists():
        keys = [f"data.path={data}", f"data.lists={lists}", f"data.fold={fold}", f"method={method}"]
        command = [sys.executable, "-m", "toughen.cli", "run", "video/ucf101-small", *keys]
        subprocess.run([*command, "--out", out], check=True, stdout=sys.stderr)
    return out


def column(folders: list[Path], name: str) -> list[bool]:
    tables = [(folder / "samples.csv").read_text("utf-8").splitlines() for folder in folders]
    return [row[name] == "1" for table in tables for row in csv.DictReader(table)]


def pooled(outcomes: list[bool]) -> str:
    low, high = wilson(sum(outcomes), len(outcomes))
    return f"{100 * statistics.mean(outcomes):.1f} ({100 * low:.1f}–{100 * high:.1f})"


def main(data: str, lists: str, methods: list[str]) -> None:
    runs = {method: [run(data, lists, method, fold) for fold in (1, 2, 3)] for method in methods}
    print("method | clean | robust | robust by fold | training seconds")
    for method, folders in runs.items():
        results = [json.loads((folder / "results.json").read_text("utf-8")) for folder in folders]
        by_fold = ", ".join(f"{100 * result['robust']['accuracy']:.1f}" for result in results)
        seconds = statistics.mean(result["cost"]["train_seconds"] for result in results)
        figures = " | ".join(pooled(column(folders, name)) for name in ("correct", "survived"))
        print(f"{method} | {figures} | {by_fold} | {seconds:.0f}")
    for name in ("correct", "survived") if {"vfat-ws", "fast-at"} <= set(runs) else ():
        pairs = list(zip(column(runs["vfat-ws"], name), column(runs["fast-at"], name), strict=True))
        wins, losses = pairs.count((True, False)), pairs.count((False, True))
        chance = binomtest(wins, wins + losses).pvalue
        print(
            f"{name}: only vfat-ws {wins}, only fast-at {losses}; McNemar's exact p = {chance:.2f}"
        )


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], sys.argv[3:] or METHODS)
