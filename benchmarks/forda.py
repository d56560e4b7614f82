"""Trains `timeseries/forda-small` with each method, and sets `auto` beside `fast` on 200 series.

python benchmarks/forda.py DATA [ROW ...]
"""

import sys
from pathlib import Path

from runs import paired, percent, results, run, toughen, warned

ROWS = {
    **{name: [f"method={name}"] for name in ("standard", "fast-at", "pgd-at", "trades", "vat")},
    "fdcr": ["method=fdcr"],
    "fdcr-ce": ["method=fdcr", "method.adversarial_ce=1"],
}


def measured(data: str, row: str) -> Path:
    folder = run(f"forda/{row}", "timeseries/forda-small", f"data.path={data}", *ROWS[row])
    if len(results(folder)["evaluations"]) == 1:
        toughen("eval", folder, "eval.suite=[fast,auto]", "eval.limit=200", "eval.eps=[]")
    return folder


def main(data: str, rows: list[str]) -> None:
    runs = {row: [measured(data, row)] for row in rows}
    print("method | clean | robust | fast on 200 | auto on 200 | seconds | warnings")
    for row, (folder,) in runs.items():
        found = results(folder)
        whole, fast, auto = found["evaluations"]
        low, high = whole["robust"]["interval"]
        robust = f"{percent(whole['robust'])} ({100 * low:.1f}–{100 * high:.1f})"
        subset = f"{percent(fast['robust'])} | {percent(auto['robust'])}"
        seconds = found["cost"]["train_seconds"] + whole["seconds"]
        cells = [row, percent(whole["clean"]), robust, subset, f"{seconds:.0f}", warned([folder])]
        print(" | ".join(cells))
    paired(runs, "fdcr", "pgd-at")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:] or list(ROWS))
