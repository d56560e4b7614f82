"""Clean, proved and attacked accuracy of `ibp`, `mtl-ibp` and `auto` on the shallow networks.

    python benchmarks/proofs.py DATA train|verify|attack [ROW ...]

`train` and `verify` keep their runs in runs/proofs. `attack` then gives the full AutoAttack the
proved samples of each with the smallest margins, or with ATTACKED=0 all of them.
"""

import os
import sys
import time
from pathlib import Path

import torch
from safetensors.torch import load_file
from tables import record

from toughen.core import Batch, Progress, Threat, evaluate, load
from toughen.core.attacks.objectives import margin
from toughen.core.runs import workflow
from toughen.core.runs.folder import RunFolder

SERIES, IMAGES = "timeseries/forda-verified", "image/cifar10-verified-small"
SETS = {
    "forda": (SERIES, "ucr/FordA", []),
    "cifar-2": (IMAGES, "cifar10", ["threat.eps=2/255"]),
    "cifar-8": (IMAGES, "cifar10", ["threat.eps=8/255"]),
    "ecg5000": (SERIES, "ucr/ECG5000", ["eval.limit=1000"]),
}
TITLES = ["FordA, 0.1", "CIFAR-10, 2/255", "CIFAR-10, 8/255", "ECG5000, 0.1"]
STAGES = {"intervals": "Intervals", "linear": "Linear bounds", "branching": "Branching"}
ROWS = [f"{name}/{method}" for name in SETS for method in ("ibp", "mtl-ibp", "auto")]
ATTACKED = int(os.getenv("ATTACKED", "50"))


def recipe(data: Path, row: str) -> tuple[str, list[str]]:
    name, method = row.split("/")
    source, path, keys = SETS[name]
    return source, [f"data.path={data / path}", f"method={method}", *keys]


def train(data: Path, row: str, folder: RunFolder) -> str:
    source, keys = recipe(data, row)
    workflow.run(source, [*keys, "eval.suite=fgsm"], folder.path, Progress(), trust=False)
    return f"{folder.results()['cost']['train_seconds']:.0f} s"


def verify(data: Path, row: str, folder: RunFolder) -> str:
    if "verified" not in folder.evaluations()[-1]:
        keys = ["eval.suite=verify", "eval.suite.workers=1", "eval.eps=[]"]
        workflow.evaluate_run(folder, keys, None, Progress(), False)
    found = folder.evaluations()[-1]
    own = [stage for stage in found["stages"] if stage["eps"] == found["threat"]["eps"]]
    figures = {"Clean": "clean", "Proved": "verified", "Attacked": "robust"}
    cells = {title: f"{100 * found[key]['accuracy']:.1f}" for title, key in figures.items()}
    cells["Training"] = f"{folder.results()['cost']['train_seconds']:.0f} s"
    cells["Attacks"] = f"{sum(attack['seconds'] for attack in found['attacks']):.0f} s"
    for stage in own:
        idle = "left out" if stage["skipped"] else "not needed"
        cells[STAGES[stage["name"]]] = f"{stage['seconds']:.0f} s" if stage["tried"] else idle
    name, method = row.split("/")
    record("proofs", {"Data, L∞": TITLES[[*SETS].index(name)], "Method": f"`{method}`"}, cells)
    return f"branching broke {sum(stage['broken'] for stage in own)}"


def attack(data: Path, row: str, folder: RunFolder) -> str:
    plan = workflow.read_plan(*recipe(data, row), Progress())
    proved = load_file(folder.outcomes_file(len(folder.evaluations())))["proved"]
    if not proved.any():
        return "nothing was proved"
    return attack_proved(
        load(folder.path), plan.attacked().batch(proved.nonzero()[:, 0]), plan.recipe.threat()
    )


def attack_proved(model: torch.nn.Module, proved: Batch, threat: Threat) -> str:
    x, y = proved.x, proved.y
    worst = evaluate(model, (x, y), threat, suite="fgsm", keep_adversarial=True).adversarial
    with torch.no_grad():
        nearest = margin(model(worst), y).argsort(descending=True)[: ATTACKED or None]
    left = evaluate(model, (x[nearest], y[nearest]), threat, suite="autoattack").robust
    return f"AutoAttack broke {left.n - left.correct} of {left.n}, of {len(y)} proved"


if __name__ == "__main__":
    step = {"train": train, "verify": verify, "attack": attack}[sys.argv[2]]
    for row in sys.argv[3:] or ROWS:
        began = time.process_time()
        line = step(Path(sys.argv[1]), row, RunFolder(Path("runs/proofs") / row))
        print(f"{row} | {line} | {time.process_time() - began:.0f} CPU s", flush=True)
