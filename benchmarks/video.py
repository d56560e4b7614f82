"""What video costs beside the network: augmentation in a step, and memory as clips are added.

    python benchmarks/video.py CLIP

CLIP is any video file. Links to it stand in for data sets of two sizes.
"""

import multiprocessing
import resource
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import torch

from toughen.adapters.video import ResNet3D, Video
from toughen.core import VFATS, VFATWS, LInf, Samples, evaluate, fit
from toughen.core.runtime.precision import autocast, has_bf16
from toughen.core.speedups.layout import channels_last

THREAT, BATCH_SIZE, CPU = LInf(8 / 255, (0, 1)), 4, torch.device("cpu")


def clips(clip: Path, count: int, folder: Path) -> Samples:
    for number in range(count):
        link = folder / str(count) / str(number % 2) / f"v_a_g{number}_c1{clip.suffix}"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.symlink_to(clip.resolve())
    return Video(folder / str(count), cache=folder / "cache").read().train


def seconds(work: Callable[[], object]) -> float:
    times = []
    for _ in range(4):
        began = time.perf_counter()
        work()
        times.append(time.perf_counter() - began)
    return statistics.median(times[1:])


def augmentation_share(samples: Samples, kind: type[VFATS | VFATWS]) -> None:
    model, method, rows = ResNet3D(101), kind(THREAT), torch.arange(BATCH_SIZE)
    optimizer = torch.optim.SGD(model.parameters(), 1e-3, momentum=0.9)

    def step() -> None:
        with autocast(CPU, has_bf16(CPU)):
            loss = method(model, samples.training_batch(rows)).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    with channels_last(model, samples.batch(rows[:1])):
        whole = seconds(step)
    part = seconds(lambda: method._viewed(samples.training_batch(rows)))
    print(
        f"{kind.__name__}: loading, crops and views take {part:.3f} s of {whole:.2f} s: "
        f"{part / whole:.1%}"
    )


def peak_memory(clip: Path, count: int, folder: Path) -> None:
    samples, model = clips(clip, count, folder), ResNet3D(2, width=2, blocks=[1], stem=(1, 3, 3))
    fit(model, samples, method="standard", epochs=1, batch_size=8, validation=0)
    evaluate(model, samples, LInf(0, (0, 1)), batch_size=8)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    print(f"{count} clips: {peak:.0f} MiB at the peak of reading, training and evaluating")


def main(clip: Path) -> None:
    print(f"{torch.get_num_threads()} threads, clips of 16 × 112 × 112", flush=True)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for count in (100, 1000):
            fresh = multiprocessing.get_context("spawn").Process(
                target=peak_memory, args=(clip, count, folder)
            )
            fresh.start()
            fresh.join()
        samples = clips(clip, BATCH_SIZE, folder)
        for kind in (VFATS, VFATWS):
            augmentation_share(samples, kind)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
