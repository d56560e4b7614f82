"""A step of VFAT-WS and of PGD-AT at the size of Wang et al., beside a plain PyTorch loop.

    python benchmarks/paper_step.py [small]

That is the 3D ResNet-18 under SGD, on 60 generated clips of 16 × 112 × 112. All contenders use
bfloat16 where the device has it. `small` is for trying the script on a CPU.
"""

import sys
from collections.abc import Callable
from itertools import pairwise
from statistics import median

import torch
from contenders import DEVICE, EPS, clock
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

from toughen.adapters.video import ResNet3D
from toughen.core import Batch, LInf, Progress, STFAug, TFAug, fit, jsd
from toughen.core.runtime.precision import autocast, has_bf16

CLASSES, STEPS = 101, 10
# The first steps prepare kernels, and capture and check the graph.
UNTIMED = 4

PlainLoss = Callable[[nn.Module, Tensor, Tensor], Tensor]


def attacked(model: nn.Module, x: Tensor, y: Tensor, steps: int, size: float) -> Tensor:
    delta = torch.empty_like(x).uniform_(-EPS, EPS)
    for _ in range(steps):
        moved = (x + delta).clamp(0, 1).requires_grad_()
        (gradient,) = torch.autograd.grad(cross_entropy(model(moved), y), moved)
        delta = (delta + size * EPS * gradient.sign()).clamp(-EPS, EPS)
    return (x + delta).clamp(0, 1)


def pgd_at(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    return cross_entropy(model(attacked(model, x, y, 10, 0.25)), y)


def vfat_ws(model: nn.Module, x: Tensor, y: Tensor) -> Tensor:
    views = [view(Batch(x, y, axes="CTHW")).x.clamp(0, 1) for view in (TFAug(), STFAug())]
    weak, strong = (attacked(model, view, y, 1, 1.25) for view in views)
    both = model(torch.cat([views[0], weak]))
    anchor, moved = both.chunk(2)
    drift = jsd(anchor, moved).mean() + 0.8 * jsd(anchor, model(strong)).mean()
    return 0.8 * drift + 0.2 * cross_entropy(both, y.repeat(2))


def plain(model: nn.Module, x: Tensor, y: Tensor, loss_of: PlainLoss) -> list[float]:
    optimizer, moments = torch.optim.SGD(model.parameters(), 0.01, momentum=0.9), []
    for batch in zip(x.chunk(STEPS), y.chunk(STEPS), strict=True):
        with autocast(DEVICE, has_bf16(DEVICE)):
            loss = loss_of(model, *batch)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        moments.append(clock())
    return moments


def ours(model: nn.Module, x: Tensor, y: Tensor, method: str, graph: bool) -> list[float]:
    moments = []

    class Watch(Progress):
        def advance(self, amount: float) -> None:
            moments.append(clock())

        def say(self, text: str) -> None:
            if "graph" in text:
                print(text)

    keys = {"epochs": 1, "batch_size": len(x) // STEPS, "validation": 0, "precision": "bf16"}
    keys |= {"optimizer": "sgd", "lr": 0.01, "graph": graph, "axes": "CTHW", "device": DEVICE}
    fit(model, (x, y), method=method, threat=LInf(EPS, (0, 1)), progress=Watch(), **keys)
    return moments


def main(small: bool) -> None:
    batch_size, frames, side, width = (4, 4, 32, 4) if small else (60, 16, 112, 64)
    x = torch.rand(STEPS * batch_size, 3, frames, side, side, device=DEVICE)
    y = torch.arange(len(x), device=DEVICE) % CLASSES
    print(torch.cuda.get_device_name() if DEVICE.type == "cuda" else "CPU", "| ms a step")
    for method, loss_of in {"vfat-ws": vfat_ws, "pgd-at": pgd_at}.items():
        contenders = {
            "toughen": (ours, method, False),
            "a plain loop": (plain, loss_of),
            "toughen, with a CUDA graph": (ours, method, True),
        }
        for name, (train, *arguments) in contenders.items():
            moments = train(ResNet3D(CLASSES, width=width).to(DEVICE), x, y, *arguments)
            step = median(later - earlier for earlier, later in pairwise(moments[UNTIMED:]))
            print(f"{method} | {name} | {1000 * step:.0f}", flush=True)
            torch.cuda.empty_cache()


if __name__ == "__main__":
    main("small" in sys.argv[1:])
