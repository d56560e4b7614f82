"""The smallest perturbations that adv-lib finds on the zoo, in each norm.

    pip install --no-deps adv-lib
    python benchmarks/norms_reference.py DATA [NAME ...]

Each attack takes 1,000 steps. Distances and CPU seconds on one thread are kept in runs/zoo.
"""

import json
import sys
import time
from functools import partial
from pathlib import Path
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from zoo_members import FOLDER, REPORTED, TUNING, Member, member
from zoo_reference import AsImages

STEPS, SAMPLES = 1000, 40
# adv-lib takes no padding and no tokens.
NAMES = [name for name in TUNING | REPORTED if not name.startswith(("sst2", "vowels"))]
ORDERS = {"l0": 0, "l1": 1, "l2": 2, "linf": torch.inf}


def peers(norm: str) -> dict[str, Any]:
    """The leaders of AttackBench (Cinà et al., 2025) among those that minimise the norm."""
    sys.modules.setdefault("visdom", ModuleType("visdom"))  # adv-lib imports it, for plots.
    from adv_lib.attacks import ddn, fmn, pdpgd, sigma_zero

    proximal = partial(pdpgd, norm=ORDERS[norm], num_steps=STEPS)
    projected = partial(fmn, norm=ORDERS[norm], steps=STEPS)
    return {
        "l0": {"σ-zero": partial(sigma_zero, num_steps=STEPS)},
        "l1": {"PDPGD": proximal, "FMN": projected},
        "l2": {"PDPGD": proximal, "DDN": partial(ddn, steps=STEPS, levels=None)},
        "linf": {"PDPGD": proximal, "FMN": partial(projected, α_init=10.0)},
    }[norm]


def attacked(name: str, data: Path) -> Member:
    """The first samples that it gets right. Without bounds of its own, it has the data's range."""
    model, test, threat = member(name, data)
    threat.bounds = threat.bounds or (test.x.min().item(), test.x.max().item())
    right = (model(test.x).argmax(1) == test.y).nonzero()[:, 0]
    return Member(model, test[right[:SAMPLES]], threat)


def sizes(case: Member, delta: Tensor, norm: str) -> Tensor:
    """L0 counts positions, whichever of their channels changed."""
    if norm == "l0" and "C" in case.test.axes:
        delta = delta.abs().amax(1 + case.test.axes.index("C"))
    return delta.flatten(1).norm(ORDERS[norm], 1)


def distances(case: Member, norm: str, attack: Any) -> dict[str, Any]:
    (low, high), x, y = case.threat.bounds, case.test.x, case.test.y
    model, scaled = AsImages(case.model, x.shape[1:], low, high - low), (x - low) / (high - low)
    torch.manual_seed(0)
    began = time.process_time()
    found = attack(model, scaled.clamp(0, 1), y).detach()
    seconds = time.process_time() - began
    size = sizes(case, (found - scaled.clamp(0, 1)) * (high - low), norm)
    # They end so near the boundary that another batch can round them back across it.
    scores = model(found)
    held = scores.gather(1, y[:, None])[:, 0] - scores.scatter(1, y[:, None], -torch.inf).amax(1)
    return {"distances": size.masked_fill(held > 1e-4, torch.inf).tolist(), "seconds": seconds}


def reference(name: str, norm: str, data: Path) -> dict[str, Any]:
    """By attack."""
    path = FOLDER / f"{name}.{norm}.json"
    if not path.exists():
        case = attacked(name, data)
        found = {title: distances(case, norm, attack) for title, attack in peers(norm).items()}
        path.write_text(json.dumps(found))
    return json.loads(path.read_text())


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name in sys.argv[2:] or NAMES:
        for norm in ORDERS:
            for title, found in reference(name, norm, Path(sys.argv[1])).items():
                median = torch.tensor(found["distances"]).median()
                print(name, norm, title, f"{median:.4g} in {found['seconds']:.0f} s", flush=True)
