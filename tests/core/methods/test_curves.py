"""Each method's loss over a few epochs stays as it was recorded.

    PYTHONPATH=tests python tests/core/methods/test_curves.py

adds the curves that fixtures/curves.json lacks. It never changes one: remove the entry of a method
that is meant to change.
"""

import json
from pathlib import Path

import pytest

from helpers import METHODS, small_cnn, waves
from toughen.core import ABNN, L2, Burst, LInf, Progress, fit

FILE = Path(__file__).parents[2] / "fixtures" / "curves.json"
CASES = {name: {"method": name} for name in METHODS} | {
    "fdcr": {"method": {"name": "fdcr", "weight": 1, "layer": "5", "weighting": "learned"}},
    "atas": {"method": {"name": "atas", "warmup": 1}},
    "awp": {"method": "fast-at", "awp": 0.01},
    "elle": {"method": "fast-at", "elle": 100},
    "sgd": {"method": "pgd-at", "optimizer": "sgd", "accumulate": 2, "clip": 1, "eps_warmup": 0.5},
    "l2": {"method": "pgd-at", "threat": L2(1.0)},
    "burst": {"method": "pgd-at", "threat": Burst(0.2, height=1.0)},
}


class Losses(Progress):
    def __init__(self):
        self.curve = []

    def epoch(self, metrics):
        self.curve.append([metrics["loss"], metrics["forward"], metrics["backward"]])


def curve(name):
    """In float64, where no processor's rounding turns the sign of a gradient."""
    (x, y), losses = waves(32), Losses()
    settings = {"threat": LInf(0.2), "epochs": 3, "batch_size": 8, "validation": 0} | CASES[name]
    if name == "abnn":
        settings["method"] = ABNN(substitute=small_cnn(seed=1))
    fit(small_cnn().double(), (x.double(), y), axes="CT", progress=losses, **settings)
    return losses.curve


@pytest.mark.parametrize("name", CASES)
def test_the_loss_and_the_passes_of_each_epoch_are_as_recorded(name):
    recorded = json.loads(FILE.read_text("utf-8"))[name]
    assert curve(name) == [pytest.approx(epoch, rel=1e-5) for epoch in recorded]


if __name__ == "__main__":
    recorded = json.loads(FILE.read_text("utf-8")) if FILE.exists() else {}
    rows = (f'"{name}": {json.dumps(recorded.get(name) or curve(name))}' for name in CASES)
    FILE.write_text("{\n" + ",\n".join(rows) + "\n}\n", "utf-8")
