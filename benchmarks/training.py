"""Times PGD-10 training beside a plain float32 loop, on the same network and generated series.

    python benchmarks/training.py

The contenders take turns, and the median of their rounds is reported.
"""

import statistics
import time
from collections.abc import Callable
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn

from toughen.adapters.timeseries import ResNet
from toughen.core import LInf, fit
from toughen.core.precision import has_bf16

EPS, STEPS, BATCH_SIZE, ROUNDS = 0.1, 10, 64, 3
# name: (widths, stride, series)
NETWORKS = {"forda-small": ((32, 64, 64), 2, 512), "forda": ((64, 128, 128), 1, 64)}


class PlainBlock(nn.Module):
    """The same block as one would write it with Conv1d."""

    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()

        def layer(inputs: int, size: int, stride: int) -> list[nn.Module]:
            convolution = nn.Conv1d(inputs, width, size, stride, (size - 1) // 2, bias=False)
            return [convolution, nn.BatchNorm1d(width)]

        first, second, third = layer(inputs, 8, stride), layer(width, 5, 1), layer(width, 3, 1)
        pad = nn.ConstantPad1d((0, 1), 0)
        self.path = nn.Sequential(pad, *first, nn.ReLU(), *second, nn.ReLU(), *third)
        self.shortcut = nn.Sequential(*layer(inputs, 1, stride))

    def forward(self, x: Tensor) -> Tensor:
        return (self.path(x) + self.shortcut(x)).relu()


def plain_loop(widths: tuple[int, ...], stride: int, x: Tensor, y: Tensor) -> None:
    blocks = [PlainBlock(*pair, stride) for pair in pairwise((1, *widths))]
    model = nn.Sequential(*blocks, nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(widths[-1], 2))
    optimizer = torch.optim.AdamW(model.parameters())
    for inputs, labels in zip(x.split(BATCH_SIZE), y.split(BATCH_SIZE), strict=True):
        delta = torch.empty_like(inputs).uniform_(-EPS, EPS)
        for _ in range(STEPS):
            loss = nn.functional.cross_entropy(model(inputs + delta.requires_grad_()), labels)
            (gradient,) = torch.autograd.grad(loss, delta)
            delta = (delta.detach() + EPS / 4 * gradient.sign()).clamp(-EPS, EPS)
        optimizer.zero_grad()
        nn.functional.cross_entropy(model(inputs + delta), labels).backward()
        optimizer.step()


def tuned(precision: str, widths: tuple[int, ...], stride: int, x: Tensor, y: Tensor) -> None:
    fit(
        ResNet(1, 2, widths=widths, stride=stride),
        (x, y),
        method={"name": "pgd-at", "steps": STEPS},
        threat=LInf(EPS),
        epochs=1,
        batch_size=BATCH_SIZE,
        validation=0,
        precision=precision,
    )


def main() -> None:
    contenders: dict[str, Callable[..., None]] = {
        "plain loop": plain_loop,
        "toughen, float32": partial(tuned, "float32"),
    }
    if has_bf16(torch.device("cpu")):
        contenders["toughen, bf16"] = partial(tuned, "bf16")
    print(f"{torch.get_num_threads()} threads\nnetwork | contender | series a second | speed-up")
    for network, (widths, stride, n) in NETWORKS.items():
        x, y = torch.randn(n, 1, 500), torch.arange(n) % 2
        times: dict[str, list[float]] = {name: [] for name in contenders}
        for _ in range(ROUNDS + 1):
            for name, train in contenders.items():
                began = time.perf_counter()
                train(widths, stride, x, y)
                times[name].append(time.perf_counter() - began)
        # The first round only warms the kernels up.
        medians = {name: statistics.median(rounds[1:]) for name, rounds in times.items()}
        for name, seconds in medians.items():
            print(
                f"{network} | {name} | {n / seconds:.0f} | {medians['plain loop'] / seconds:.2f}×"
            )


if __name__ == "__main__":
    main()
