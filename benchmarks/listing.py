"""Processor time and peak memory of listing 100,000 and a million files or rows as a manifest.

    python benchmarks/listing.py [NAME ...]

All data is generated, and each case runs in a process of its own. It needs Linux.
"""

import multiprocessing
import pkgutil
import re
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas
import torch
from tables import record

from toughen.core import Batch, InMemory, Manifest, Row
from toughen.core.runs import manifests

SIZES, CLASSES = (100_000, 1_000_000), 99
DRAWS = np.random.default_rng(0)

Work = Callable[[], object]


class Undecoded:
    """Leaves out each step of an adapter that decodes."""

    def survey(self, rows, reading):
        return {}

    def usable(self, sides, facts, reading):
        return sides

    def decode(self, rows, labels, facts, reading):
        return InMemory(Batch(torch.zeros(len(rows), 1), torch.tensor(labels)))

    def completed(self, splits, sides, reading):
        return splits


def listing(name: str, path: Path, **keys: object) -> Work:
    """Only this adapter is imported, as in a run."""
    adapter = pkgutil.resolve_name(f"toughen.adapters.{name}")
    return partial(listed, adapter, path=path, **keys)


def listed(adapter: type, **keys: object) -> object:
    return type(adapter.__name__, (Undecoded, adapter), {})(**keys).read()


def described(n: int) -> pandas.DataFrame:
    """Ten samples of each patient, of whom every fifth is tested on."""
    patient = pandas.Series(np.arange(n) // 10)
    return pandas.DataFrame(
        {
            "label": [f"class {k % CLASSES}" for k in range(n)],
            "split": np.where(patient % 5, "train", "test"),
            "patient_id": "p" + patient.astype(str),
        }
    )


def empty_files(folder: Path, names: list[str]) -> None:
    """Hard links, which are quick to make. A file may have only so many."""
    for parent in {name.rpartition("/")[0] for name in names}:
        (folder / parent).mkdir(parents=True)
    for number, name in enumerate(names):
        if number % 10_000 == 0:
            (original := folder.parent / f"empty{number}").touch()
        (folder / name).hardlink_to(original)


def folders(folder: Path, n: int) -> Work:
    rows = enumerate(described(n).itertuples())
    empty_files(folder, [f"{row.split}/{row.label}/img_{k:07}.png" for k, row in rows])
    return listing("image.Image", folder)


def paths(folder: Path, n: int) -> Work:
    empty_files(folder, names := [f"images/img_{k:07}.png" for k in range(n)])
    described(n).assign(path=names).to_csv(folder / "metadata.csv", index=False)
    return listing("image.Image", folder)


def texts(folder: Path, n: int) -> Work:
    words = DRAWS.integers(0, 5000, (n, 12)).tolist()
    sentences = [" ".join(f"w{word}" for word in row) for row in words]
    described(n).assign(text=sentences).to_csv(folder / "texts.csv", index=False)
    return listing("text.Text", folder)


def series(folder: Path, n: int) -> Work:
    steps = pandas.DataFrame(DRAWS.normal(size=(n, 16)).round(3)).add_prefix("t")
    described(n).join(steps).to_csv(folder / "series.csv", index=False)
    return listing("timeseries.TimeSeries", folder)


def log(n: int) -> pandas.DataFrame:
    channels = pandas.DataFrame(DRAWS.normal(size=(n, 3)).round(3), columns=["a", "b", "c"])
    return channels.assign(time=pandas.date_range("2024-01-01", periods=n, freq="s"))


def windows(folder: Path, n: int) -> Work:
    labels = np.where(np.arange(n) // 5000 % 2, "worn", "ok")
    log(n).assign(label=labels).to_csv(folder / "log.csv", index=False)
    return listing("timeseries.TimeSeries", folder, window=100, stride=10)


def forecasts(folder: Path, n: int) -> Work:
    log(n).to_csv(folder / "log.csv", index=False)
    return listing("timeseries.TimeSeries", folder, window=96, horizon=24)


def store(path: Path, n: int) -> float:
    """Gives the time at which the rows had been made."""
    labels, groups = [f"class {k}" for k in range(CLASSES)], [f"p{k}" for k in range(n // 10)]
    rows = [
        Row(f"images/img_{k:07}.png", labels[k % CLASSES], "train", group=groups[k // 10])
        for k in range(n)
    ]
    began = time.process_time()
    manifests.store(Manifest(rows, "file-table"), path)
    return began


def storing(folder: Path, n: int) -> Work:
    return partial(store, folder / "manifest.parquet", n)


def loading(folder: Path, n: int) -> Work:
    store(folder / "manifest.parquet", n)
    return partial(manifests.load, folder / "manifest.parquet")


CASES = {
    folders: "Images in class folders",
    paths: "Images under a table of labels, splits and patients",
    texts: "A table of texts of 12 words",
    series: "A table of series of 16 steps",
    windows: "A recording, with a window at every tenth row",
    forecasts: "A recording, with a forecast at every row",
    storing: "Storing `manifest.parquet`",
    loading: "Loading `manifest.parquet`",
}


def megabytes(field: str) -> float:
    status = Path("/proc/self/status").read_text("ascii")
    return int(re.findall(rf"{field}:\s*(\d+)", status)[0]) * 1024 / 1e6


def measured(work: Work) -> tuple[float, float, float]:
    """Processor seconds, the peak in MB, and how much of that lies above the imports."""
    imports, began = megabytes("VmRSS"), time.process_time()
    result = work()
    seconds = time.process_time() - (result if isinstance(result, float) else began)
    return seconds, megabytes("VmHWM"), megabytes("VmHWM") - imports


def main(names: list[str]) -> None:
    for make, title in CASES.items():
        if names and make.__name__ not in names:
            continue
        found = []
        for n in SIZES:
            fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"))
            with tempfile.TemporaryDirectory() as name, fresh:
                (folder := Path(name) / "data").mkdir()
                found.append(fresh.submit(measured, make(folder, n)).result())
        (few, small, _), (many, peak, above) = found
        cells = {"Seconds, 100,000": f"{few:.1f}", "Seconds, a million": f"{many:.1f}"}
        cells |= {"Peak MB, 100,000": f"{small:,.0f}", "Peak MB, a million": f"{peak:,.0f}"}
        record("listing", {"Data": title}, cells | {"Of that, above the imports": f"{above:,.0f}"})


if __name__ == "__main__":
    main(sys.argv[1:])
