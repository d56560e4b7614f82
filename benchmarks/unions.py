"""Training against the union of L∞, L2 and L1: the table of docs/norms.md.

    python benchmarks/unions.py DATA [forda | cifar10] [TRAINING ...]

Every row trains the same network by the default method. Times are CPU seconds on one thread.
"""

import sys
import time
from pathlib import Path
from typing import Any

import cifar
import torch
from tables import record
from torch import nn
from zoo_members import UNIT, images, series

from toughen.adapters.timeseries import ResNet
from toughen.core import L1, L2, PGD, Auto, Batch, LInf, Union, evaluate, fit, logits
from toughen.core.runtime.patching import changed

SAMPLES = 500


class WorstOfAll(Auto):
    """Attacks every sample under each threat, and keeps its worst case (Tramèr & Boneh, 2019)."""

    def perturb(self, model: nn.Module, batch: Batch, attack: PGD, **keys: Any) -> Batch:
        inputs = []
        for member in self.threat.members:
            with changed([(self, "threat", member)]):
                inputs.append(super().perturb(model, batch, attack, **keys).x)
        with torch.no_grad():
            outputs = (logits(model, batch.with_inputs(x)) for x in inputs)
            worst = torch.stack([batch.task.loss(found, batch.y) for found in outputs]).argmax(0)
        return batch.with_inputs(torch.stack(inputs)[worst, torch.arange(len(batch))])


def workload(name: str, data: Path) -> tuple[nn.Module, Any, Batch, Union, dict[str, Any]]:
    """CIFAR-10 has its usual budgets. FordA's keep about their proportions, for its length."""
    if name == "forda":
        threat = Union(LInf(0.1), L2(0.7), L1(7.0))
        model, keys = ResNet(1, 2, widths=[16, 32, 32], stride=2), {"epochs": 12}
        return model, *series(data, "FordA", SAMPLES), threat, keys
    threat = Union(LInf(8 / 255, UNIT), L2(0.5, UNIT), L1(12.0, UNIT))
    return cifar.network(), *images(data, SAMPLES), threat, {"epochs": 12}


def row(name: str, training: str, data: Path) -> None:
    torch.manual_seed(0)
    model, train, test, union, keys = workload(name, data)
    threat = union.members[0] if training == "L∞ alone" else union
    method = WorstOfAll() if training == "Worst of the three" else Auto()
    began = time.process_time()
    fit(model, train, method=method, threat=threat, validation=0, precision="float32", **keys)
    seconds, result = time.process_time() - began, evaluate(model, test, union)
    figures = {"Clean": result.clean} | {
        title: part.robust
        for title, part in zip(("L∞", "L2", "L1"), result.parts.values(), strict=True)
    }
    cells = {k: f"{100 * s.accuracy:.1f}" for k, s in (figures | {"Union": result.robust}).items()}
    record("unions", {"Data": name, "Trained on": training}, cells | {"Seconds": f"{seconds:.0f}"})


if __name__ == "__main__":
    torch.set_num_threads(1)
    for name in sys.argv[2:3] or ("forda", "cifar10"):
        for training in sys.argv[3:] or ("L∞ alone", "Union", "Worst of the three"):
            row(name, training, Path(sys.argv[1]))
