"""The suites `fast` and `distance` in each norm, beside adv-lib: the tables of docs/norms.md.

    pip install --no-deps adv-lib
    python benchmarks/norms.py DATA [NAME ...]

The peer is whichever of adv-lib's attacks has the lowest median on that network, and the budget is
that median. The reference is each sample's smallest distance under any of them, or under the suite
`distance` at five times its effort. Times are CPU seconds on one thread.
"""

import sys
import time
from pathlib import Path

import torch
from norms_reference import NAMES, ORDERS, STEPS, attacked, reference
from tables import record
from zoo_members import TUNING

from toughen.core import L0, L1, L2, LInf, evaluate

THREATS = {"l0": L0, "l1": L1, "l2": L2, "linf": LInf}
TITLES = {"l0": "L0", "l1": "L1", "l2": "L2", "linf": "L∞"}
# The suite `distance` may look so many times as far as the peer's median.
REACH = 8


def row(name: str, norm: str, data: Path) -> None:
    (model, test, own), peers = attacked(name, data), reference(name, norm, data)
    distances = {title: torch.tensor(found["distances"]) for title, found in peers.items()}
    title = min(distances, key=lambda title: distances[title].median())
    eps, theirs = float(distances[title].median()), distances[title]
    threat = THREATS[norm](eps, own.bounds)
    began = time.process_time()
    fast = evaluate(model, test, threat)
    seconds = time.process_time() - began
    found = evaluate(model, test, threat.at(REACH * eps), suite="distance")
    passes = sum(attack.forward + attack.backward for attack in found.attacks) / len(test)
    long = evaluate(model, test, threat.at(REACH * eps), suite="distance", effort=5, seed=1)
    least = torch.stack([*distances.values(), long.breaking_eps.float()]).amin(0)
    cells = {
        "ε": f"{eps:.3g}",
        "Peer": f"{title} {int((theirs > eps).sum())}",
        "Reference": int((least > eps).sum()),
        "`fast`": f"{fast.robust.correct}{'' if fast.trusted else ', doubted'}",
        "Time": f"{seconds / peers[title]['seconds']:.2f}",
        "Median": f"{found.breaking_eps.median() / eps:.2f}",
        "Passes": f"{passes / (2 * STEPS):.2f}",
    }
    table = "norms-tuning" if name in TUNING else "norms"
    record(table, {"Network": f"`{name}`", "Norm": TITLES[norm]}, cells)
    if warnings := {warning.code for result in (fast, found) for warning in result.warnings}:
        print("Warnings:", *warnings)


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name in sys.argv[2:] or NAMES:
        for norm in ORDERS:
            row(name, norm, Path(sys.argv[1]))
