"""Verifies Wong & Kolter's MNIST network at L∞ 0.1, where exactly 9,562 of 10,000 are robust.

python benchmarks/proofs_reference.py DATA [IMAGES]
"""

import os
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import torch
from safetensors.torch import load_file, save_file
from zoo_networks import cnn_a

from toughen.core import LInf, evaluate

THREAT, OUTCOMES = LInf(0.1, (0, 1)), Path("runs/proofs/wong-kolter.safetensors")


def reference(data: Path) -> tuple[torch.nn.Module, torch.Tensor, torch.Tensor]:
    model, digits = cnn_a(), np.load(data / "reference/mnist_test.npz")
    model.load_state_dict(load_file(data / "reference/mnist-wong-kolter.safetensors"))
    x = torch.from_numpy(digits["x"]).reshape(-1, 1, 28, 28) / 255
    return model.eval(), x, torch.from_numpy(digits["y"]).long()


def main(data: Path, images: int) -> None:
    (model, x, y), began = reference(data), time.perf_counter()
    result = evaluate(model, (x[:images], y[:images]), THREAT, suite="verify")
    seconds, cpu = time.perf_counter() - began, sum(os.times()[:4])
    print(f"clean {result.clean.correct}, unbroken {result.robust.correct}, ", end="")
    print(f"proved {result.verified.correct}, in {seconds:.0f} s and {cpu:.0f} CPU seconds")
    print(
        f"attacks: {sum(record.seconds for record in result.attacks):.0f} s",
        *result.stages,
        sep="\n",
    )
    print(
        f"{psutil.Process().memory_info().rss / 1e9:.2f} GB at the end", *result.warnings, sep="\n"
    )
    OUTCOMES.parent.mkdir(parents=True, exist_ok=True)
    save_file({"proved": result.proved, "survived": result.survived}, OUTCOMES)


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else 10_000)
