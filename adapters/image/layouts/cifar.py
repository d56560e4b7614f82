"""CIFAR-10's own files (Krizhevsky, 2009), in their binary and their Python version."""

import pickle
from pathlib import Path
from typing import Any

import numpy as np

from toughen.core import Row, ToughenError

from ...shared.manifest.reading import Layout, Reading

CLASSES = ["airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck"]
SIDE, PIXELS = 32, 3 * 32 * 32
BATCHES = {**{f"data_batch_{number}": "train" for number in range(1, 6)}, "test_batch": "test"}
FOLDERS = ("", "cifar-10-batches-bin/", "cifar-10-batches-py/")
SOURCE = "https://www.cs.toronto.edu/~kriz/cifar.html"


def batches(reading: Reading) -> dict[str, str]:
    """The file of each batch that is there."""
    for folder in FOLDERS:
        files = {f"{folder}{name}{suffix}": name for name in BATCHES for suffix in ("", ".bin")}
        if found := {name: file for file, name in files.items() if (reading.path / file).is_file()}:
            return found
    return {}


def rows(reading: Reading) -> list[Row]:
    files, found = batches(reading), []
    if reading.needs_labels and (missing := [name for name in BATCHES if name not in files]):
        raise ToughenError(
            f"{reading.path} lacks {', '.join(missing)}; get CIFAR-10 from {SOURCE}."
        )
    reading.kind, reading.order = reading.kind or "classes", CLASSES
    for name, file in files.items():
        stored = _rows(reading.path / file)
        images = stored[:, 1:].reshape(-1, 3, SIDE, SIDE).transpose(0, 2, 3, 1)
        for number, (y, image) in enumerate(zip(stored[:, 0].tolist(), images, strict=True), 1):
            found.append(Row(file, CLASSES[y], BATCHES[name], first=number, content=image))
    return found


def _rows(file: Path) -> np.ndarray:
    """A row for each image: its label, and then its three planes."""
    try:
        if file.suffix == ".bin":
            rows = np.fromfile(file, np.uint8).reshape(-1, 1 + PIXELS)
        else:
            with file.open("rb") as stream:
                batch = _ArraysOnly(stream, encoding="latin1").load()
            rows = np.column_stack([np.uint8(batch["labels"]), batch["data"]])
        if rows.dtype != np.uint8 or rows.shape[1] != 1 + PIXELS or rows[:, 0].max() > 9:
            raise ValueError("it holds other values")
    except (ValueError, TypeError, KeyError, OverflowError, EOFError, pickle.PickleError) as error:
        raise ToughenError(
            f"{file} isn't a whole batch of CIFAR-10 ({error}); get it again from {SOURCE}."
        ) from error
    return rows


class _ArraysOnly(pickle.Unpickler):
    """The Python version is pickled. This builds its arrays, and can call nothing else."""

    def find_class(self, module: str, name: str) -> Any:
        if module == "numpy" and name in ("ndarray", "dtype"):
            return getattr(np, name)
        if module in ("numpy.core.multiarray", "numpy._core.multiarray") and name == "_reconstruct":
            return np.empty(0).__reduce__()[0]
        raise pickle.UnpicklingError(f"it asks for {module}.{name}")


LAYOUT = Layout("cifar-10", batches, rows)
