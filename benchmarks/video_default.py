"""`video/folder` on the three folds of a part of UCF-101, pooled, and on generated motion.

    python benchmarks/video_default.py DATA [default] [pretrained] [motion]

Each run goes through the command line, from an empty cache, on the threads that the environment
allows. Seconds are means over the folds.
"""

import sys
import tempfile
import time
from pathlib import Path
from statistics import mean

import av
import numpy as np
from runs import pooled, results, run, warned
from tables import record

RUNS = {
    "default": ("UCF-101", "The defaults"),
    "pretrained": ("UCF-101", "`model=timm/resnet18.a1_in1k threat.eps=2/255 eval.eps=[]`"),
    "motion": ("Motion", "The defaults"),
}
DIRECTIONS = {"left": (0, -1), "right": (0, 1), "up": (-1, 0), "down": (1, 0)}


def write_motion(folder: Path, each: int = 60, side: int = 64) -> None:
    """A square crosses a noisy ground and wraps around, so no single frame tells its class."""
    draws = np.random.default_rng(0)
    for name, direction in DIRECTIONS.items():
        (folder / name).mkdir(parents=True)
        for number in range(each):
            ground = draws.integers(0, 110, 3) + draws.integers(0, 30, (side, side, 3))
            square, size = np.zeros((side, side, 1), bool), draws.integers(12, 24)
            square[:size, :size] = True
            start, speed = draws.integers(side, size=2), draws.integers(1, 4)
            colour = draws.integers(150, 255, 3)
            with av.open(folder / name / f"{number}.mp4", "w") as container:
                stream = container.add_stream("libx264", 25, width=side, height=side)
                for frame in range(draws.integers(16, 48)):
                    at = np.roll(square, start + speed * frame * np.array(direction), (0, 1))
                    picture = np.where(at, colour, ground).astype(np.uint8)
                    container.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
                container.mux(stream.encode())


def main(data: str, names: list[str], scratch: Path) -> None:
    for name in names:
        title, shown = RUNS[name]
        keys = shown.strip("`").split() if "=" in shown else []
        folds = [
            [f"data.path={data}/ucf101", "data.lists=ucfTrainTestlist_subset", f"data.fold={fold}"]
            for fold in (1, 2, 3)
        ]
        if name == "motion":
            write_motion(scratch / "motion")
            folds = [[f"data.path={scratch / 'motion'}"]]
        folders, began = [], time.perf_counter()
        for number, fold in enumerate(folds, 1):
            fold.append(f"data.cache={scratch / f'{name}-{number}'}")
            folders.append(run(f"video/{name}-{number}", "video/folder", *fold, *keys))
        training = mean(results(folder)["cost"]["train_seconds"] for folder in folders)
        cells = {"Clean": pooled(folders, "correct"), "Robust": pooled(folders, "survived")}
        cells |= {"Training": f"{training:.0f} s"}
        cells |= {"The whole command": f"{(time.perf_counter() - began) / len(folds):.0f} s"}
        record("video", {"Data": title, "Keys": shown}, cells)
        print("Warnings:", warned(folders))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary:
        main(sys.argv[1], sys.argv[2:] or list(RUNS), Path(temporary))
