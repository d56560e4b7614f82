"""Times PGD-10 training beside torchattacks, ART and the bare passes, on generated data.

    python benchmarks/training.py [--paper] [--also KEY=VALUE]... [WORKLOAD ...]

All get the same network, batches and attack steps. They take turns, and the median of their rounds
is reported. `--also` adds toughen with a `train` key changed, such as tuning=off.
"""

import argparse
import multiprocessing
import platform
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch
from contenders import DEVICE, art, floors, ours, plain_loop, torchattacks_loop
from workloads import PAPER, SMALL, Workload

from toughen.core.precision import has_bf16

Contender = Callable[[Workload], Callable[[], None]]


def contenders(workload: Workload, also: list[str]) -> dict[str, Contender]:
    found: dict[str, Contender] = {"toughen": ours}
    found |= {
        f"toughen, {key}": partial(ours, **dict([key.split("=")])) for key in also
    }
    if workload.tokens:
        return found | {"plain loop": plain_loop} | floors(workload)
    found["toughen, eval mode"] = partial(ours, eval_mode=True)
    return found | {"torchattacks": torchattacks_loop, "ART": art} | floors(workload)


def seconds(epoch: Callable[[], None]) -> float:
    began = time.perf_counter()
    epoch()
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter() - began


def peak_megabytes(contender: Contender, workload: Workload) -> float:
    """What an epoch adds to the peak of a fresh process."""

    def status(field: str) -> float:
        return int(Path("/proc/self/status").read_text().partition(field)[2].split()[0]) / 1024

    epoch = contender(workload)
    before = status("VmRSS:")
    epoch()
    cuda = DEVICE.type == "cuda"
    return torch.cuda.max_memory_allocated() / 2**20 if cuda else status("VmHWM:") - before


def measure(workload: Workload, options: argparse.Namespace) -> dict[str, float]:
    """Samples a second. The first round prepares kernels, and rules out the slower floors."""
    makers = contenders(workload, options.also)
    epochs = {name: make(workload) for name, make in makers.items()}
    warm = {name: seconds(epoch) for name, epoch in epochs.items()}
    bare = sorted((name for name in warm if name.startswith("floor")), key=warm.__getitem__)
    times: dict[str, list[float]] = {name: [] for name in epochs if name not in bare[2:]}
    for _ in range(options.rounds):
        for name, rounds in times.items():
            rounds.append(seconds(epochs[name]))
    medians = {name: statistics.median(rounds) for name, rounds in times.items()}
    if bare[1:]:
        del medians[max(bare[:2], key=medians.__getitem__)]
    for name, median in medians.items():
        peak = ""
        if options.memory:
            with multiprocessing.get_context("spawn").Pool(1) as fresh:
                peak = f"{fresh.apply(peak_megabytes, (makers[name], workload)):.0f}"
        cells = [f"{workload.samples / median:.3g}", f"{median / medians['toughen']:.2f}"]
        spread = f"{(max(times[name]) - min(times[name])) / median:.0%}"
        print(
            " | ".join([workload.name, name, *cells, spread, f"{warm[name]:.0f}", peak]), flush=True
        )
    return medians


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*")
    parser.add_argument("--paper", action="store_true", help="the papers' sizes, for a GPU")
    parser.add_argument("--also", action="append", default=[], metavar="KEY=VALUE")
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--no-memory", dest="memory", action="store_false")
    options = parser.parse_args()
    name = torch.cuda.get_device_name() if DEVICE.type == "cuda" else platform.machine()
    print(f"{name}, {torch.get_num_threads()} threads, bfloat16: {has_bf16(DEVICE)}")
    print(
        "workload | contender | samples a second | its time ÷ ours | spread | first round, s | MB"
    )
    ratios: dict[str, list[float]] = {"loop": [], "ART": []}
    for workload in PAPER if options.paper else SMALL:
        if not options.workloads or workload.name in options.workloads:
            found = measure(workload, options)
            ratios["loop"].append(
                found.get("torchattacks", found.get("plain loop", 0)) / found["toughen"]
            )
            ratios["ART"] += [found["ART"] / found["toughen"]] if "ART" in found else []
    for peer, values in ratios.items():
        if values:
            print(f"geometric mean against {peer}: {statistics.geometric_mean(values):.2f}")


if __name__ == "__main__":
    main()
