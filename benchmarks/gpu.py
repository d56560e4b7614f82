"""The default's step with and without a CUDA graph, and `fast` beside pyautoattack.

    python benchmarks/gpu.py [SAMPLES]

The data is generated: ten patterns under noise, which a network learns in seconds.
"""

import sys

import torch
from contenders import DEVICE, clock
from evaluation import ours, peer
from torch import Tensor

from toughen.adapters.image import ResNet
from toughen.core import LInf, fit

THREAT = LInf(8 / 255, (0, 1))


def patterns(count: int) -> tuple[Tensor, Tensor]:
    coarse = torch.randn(10, 3, 4, 4, generator=torch.Generator().manual_seed(0))
    y, shapes = torch.arange(count) % 10, torch.nn.functional.interpolate(coarse, 32)
    return (0.5 + 0.04 * shapes[y] + 0.2 * torch.randn(count, 3, 32, 32)).clamp(0, 1), y


def main(samples: int) -> None:
    data = patterns(samples)
    # The first run also prepares the kernels, so only the others compare.
    for graph in (False, True, False):
        torch.manual_seed(0)
        model, began = ResNet(10, width=32, blocks=[1, 1, 1], stride=2, activation="silu"), clock()
        method = {"name": "auto", "steps": 2}
        fit(
            model,
            data,
            method=method,
            threat=THREAT,
            epochs=3,
            validation=0,
            graph=graph,
            device=DEVICE,
            progress=True,
        )
        print(f"auto, graph={graph} | {3 * samples / (clock() - began):,.0f} samples a second")
    x, y = (part.to(DEVICE) for part in patterns(max(2, samples // 40)))
    model.requires_grad_(False)
    ours(model, x[:2], y[:2], THREAT, "fast")  # Prepares the kernels.
    fast, theirs = ours(model, x, y, THREAT, "fast"), peer(model, x, y, THREAT)
    print(f"robust | seconds | passes a sample\nfast | {fast.cells()}\npeer | {theirs.cells()}")
    print(f"pyautoattack ÷ fast: {theirs.seconds / fast.seconds:.0f}×")


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 10_000)
