"""The suite `fast` on the zoo, beside the reference: the tables of docs/speed.md.

    pip install -e ".[bench]"
    python benchmarks/zoo.py DATA [NAME ...]

Times are CPU seconds on one thread. What is missing in runs/zoo is made first.
"""

import sys
import time
from pathlib import Path
from statistics import geometric_mean, mean

import torch
from tables import record
from zoo_members import REPORTED, TUNING, member, mnist
from zoo_reference import reference

from toughen.core import evaluate
from toughen.core.evaluation.display import wording


def row(name: str, data: Path) -> tuple[float, float | None]:
    """Records it, and returns the points by which `fast` is too high, and its speed-up."""
    (model, test, threat), known = member(name, data), reference(name, data)
    began = time.process_time()
    result = evaluate(model, test, threat)
    seconds, n = time.process_time() - began, len(test)
    left = torch.tensor([found["survived"] for found in known.values() if found]).all(0)
    missed, peer = int((result.survived & ~left).sum()), known["peer"]
    speed = peer and peer["seconds"] / seconds
    passes = sum(attack.forward + attack.backward for attack in result.attacks)
    cells = {
        "Threat": wording.threat(threat.describe()),
        "Clean": f"{result.clean.correct} of {n}",
        "Peer": sum(peer["survived"]) if peer else "–",
        "Reference": int(left.sum()),
        "`fast`": result.robust.correct,
        "Missed": missed,
        "Passes": f"{passes / n:.0f}",
        "Seconds": f"{seconds:.1f}",
        "Speed-up": f"{speed:.0f}×" if speed else "–",
    }
    record("zoo-tuning" if name in TUNING else "zoo", {"Member": f"`{name}`"}, cells)
    print("Warnings:", *(warning.code for warning in result.warnings))
    return 100 * missed / n, speed


if __name__ == "__main__":
    torch.set_num_threads(1)
    if "wong-kolter" in (sys.argv[2:] or TUNING):
        model, _, threat = member("wong-kolter", data := Path(sys.argv[1]))
        whole = evaluate(model, mnist(data, slice(None)), threat)
        print(f"wong-kolter on all images: {whole.robust.correct}, in {whole.seconds:.0f} s")
    for half in (TUNING, REPORTED):
        rows = [row(name, Path(sys.argv[1])) for name in half if name in (sys.argv[2:] or half)]
        if speeds := [speed for _, speed in rows if speed]:
            gaps = [gap for gap, _ in rows]
            print(f"Missed: {mean(gaps):.2f} points on average, and {max(gaps):.2f} at most.")
            print(
                f"Speed: {geometric_mean(speeds):.0f}× typically, and {min(speeds):.0f}× at least."
            )
