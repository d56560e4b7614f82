"""Instances of the verification competition, at 10 seconds each on one core.

    python benchmarks/vnncomp.py DATA

DATA/vnncomp/instances.csv lists them, with their verdicts and the competition's wall times.
"""

import csv
import sys
from collections import defaultdict
from pathlib import Path
from statistics import median

import torch
from tables import record

from toughen.core import verify

SECONDS = 10
TRUTHS = {"unsat": "holds", "sat": "violated"}
PEERS = {"α,β-CROWN": "abcrown_wall_s", "VeriNet": "verinet_wall_s", "nnenum": "nnenum_wall_s"}


def cell(times: list[float]) -> str:
    """How many were settled, and their median time."""
    return f"{len(times)}, {median(times):.{1 if median(times) >= 1 else 2}f} s" if times else "0"


def main(folder: Path) -> None:
    torch.set_num_threads(1)
    families = defaultdict(list)
    for row in csv.DictReader((folder / "instances.csv").read_text("utf-8").splitlines()):
        found = verify(folder / row["onnx"], folder / row["vnnlib"], SECONDS)
        print(row["onnx"], row["vnnlib"], repr(found), flush=True)
        assert TRUTHS.get(found.status, row["truth"]) == row["truth"]
        row["ours"] = found.seconds if found.status in TRUTHS else ""
        families[f"`{row['family']}`"].append(row)
    families["All"] = [row for rows in families.values() for row in rows]
    for family, rows in families.items():
        columns = {"toughen": "ours", **PEERS}.items()
        cells = {name: cell([float(r[key]) for r in rows if r[key] != ""]) for name, key in columns}
        record("vnncomp", {"Family": family}, {"Instances": len(rows), **cells})


if __name__ == "__main__":
    main(Path(sys.argv[1]) / "vnncomp")
