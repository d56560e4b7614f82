"""Data sets that hold all their images in a few files: CIFAR-10's, MNIST's, and arrays."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from toughen.core import ToughenError

from ..shared.arrays import ARRAYS, read_arrays
from ..shared.classes import class_name, first_few
from ..shared.division import Division, Mark
from ..shared.limits import require_values
from ..shared.splits import children, cut_split, split_among_words
from ..shared.tables.formats import read_bytes, suffix_of
from ..shared.tables.table import from_columns
from . import cifar

IDX = re.compile(r"(.*)images([-.]idx3-ubyte)(\.gz)?")
USUAL_FOLDERS = ("raw", "MNIST/raw", "FashionMNIST/raw", "KMNIST/raw")

Parts = dict[str, tuple[np.ndarray, np.ndarray]]


class Packed(NamedTuple):
    """`images` are bytes shaped (N, height, width, channels), and `labels` their class numbers."""

    title: str
    images: np.ndarray
    labels: list[int]
    marks: list[Mark]
    classes: list[str]
    notes: Sequence[str] = ()


def read_packed(path: Path, whole: bool, division: Division) -> Packed | None:
    """With `whole`, every file of CIFAR-10 must be there."""
    if folder := cifar.find_batches(path):
        if whole:
            cifar.require_batches(folder)
        return _joined("CIFAR-10's own files", cifar.read_any(folder), cifar.CLASSES)
    if path.is_file() and suffix_of(path) in ARRAYS:
        return _of_arrays(path, division)
    if not (files := idx_files(path)):
        return None
    parts = {split: (_images(file), _labels(file)) for split, file in files.items()}
    for split, (images, labels) in parts.items():
        if len(images) != len(labels):
            raise ToughenError(
                f"{files[split]} has {len(images):,} images for {len(labels):,} labels; get both "
                "files again."
            )
    return _numbered("Files in the idx format", parts)


def _numbered(title: str, parts: Parts) -> Packed:
    names = np.unique(np.concatenate([labels for _, labels in parts.values()]))
    numbered = {s: (images, names.searchsorted(y).tolist()) for s, (images, y) in parts.items()}
    return _joined(title, numbered, list(map(str, names)))


def _joined(
    title: str, parts: dict[str, tuple[np.ndarray, list[int]]], classes: list[str]
) -> Packed:
    if len(shapes := {images.shape[1:] for images, _ in parts.values()}) > 1:
        raise ToughenError(f"{title} are shaped {sorted(shapes)}; give every split the same shape.")
    images = np.concatenate([images for images, _ in parts.values()])
    labels = [label for _, own in parts.values() for label in own]
    marks = [Mark(split) for split, (_, own) in parts.items() for _ in own]
    return Packed(title, images, labels, marks, classes)


def _of_arrays(path: Path, division: Division) -> Packed:
    """As Keras and MedMNIST save them: x_train and y_train, or train_images and train_labels."""
    arrays, parts = read_arrays(path), Parts()
    unsplit = "" if division.guarded and not any(cut_split(n)[0] for n in arrays) else "train"
    named = {
        (split or unsplit, rest): a for n, a in arrays.items() for split, rest in [cut_split(n)]
    }
    for (split, rest), images in named.items():
        if rest not in ("x", "images"):
            continue
        labels = named.get((split, "y"), named.get((split, "labels"), np.empty(0))).squeeze()
        images = images[..., None] if images.ndim == 3 else images
        pixels = images.dtype == np.uint8 and images.ndim == 4 and images.shape[3] in (1, 3)
        if not pixels or labels.shape != images.shape[:1] or labels.dtype.kind not in "iuU":
            raise ToughenError(
                f"{path} has {split or 'train'} images of {images.dtype} shaped {images.shape}, "
                f"and labels of {labels.dtype} shaped {labels.shape}. Give uint8 shaped (N, "
                "height, width) or (N, height, width, 3), and a whole number or a name for each."
            )
        parts[split] = images, labels
    if not parts:
        raise ToughenError(
            f"{path} holds {first_few(list(arrays)) or 'no array'}; name its arrays x and y, or "
            "x_train, y_train, x_test and y_test."
        )
    packed = _numbered("Arrays of images", parts)
    if not division.guarded:
        return packed
    marks, notes = list[Mark](), list[str]()
    for split, (images, _) in parts.items():
        cells = {
            rest: [class_name(cell) for cell in array.astype(str).ravel()]
            for (own, rest), array in named.items()
            if own == split and array.size == len(images) and rest not in ("y", "labels")
        }
        table = from_columns(cells or {"": [""] * len(images)}, str(path))
        columns = division.with_sources(table, division.columns(table), range(len(cells)))
        marks += division.marks(table, columns, split)
        notes += table.notes
    return packed._replace(marks=marks, notes=notes)


def idx_files(path: Path) -> dict[str, Path]:
    """Those of images, by split. Kaggle's copy has each one in a folder of its own name too."""
    folders = [folder for folder in (path, *map(path.joinpath, USUAL_FOLDERS)) if folder.is_dir()]
    files = [f for folder in folders for f in children(folder)] if folders else [path]
    found: dict[str, Path] = {}
    for file, match in ((file, IDX.fullmatch(file.name)) for file in files if file.is_file()):
        if match:
            split = "test" if "t10k" in match[1] else split_among_words(match[1]) or "train"
            if not found.setdefault(split, file).name.startswith(f"{match[1]}images"):
                raise ToughenError(
                    f"{path} holds several data sets ({found[split].name}, {file.name}); keep one "
                    "in the folder."
                )
    return found


def _images(file: Path) -> np.ndarray:
    images = _array(file, 3)[..., None]
    # EMNIST stores its images transposed.
    return np.array(images.swapaxes(1, 2) if file.name.startswith("emnist") else images, order="C")


def _labels(images: Path) -> np.ndarray:
    name = images.name.removesuffix(".gz").replace("images", "labels").replace("idx3", "idx1")
    for file in filter(Path.is_file, map(images.with_name, (name, f"{name}.gz"))):
        return _array(file, 1)
    raise ToughenError(f"{images} has no {name} beside it, which holds its labels; add it.")


def _array(file: Path, axes: int) -> np.ndarray:
    """Two zeros, the type, the number of axes, their sizes as 32 bits each, and then the bytes."""
    content, start = read_bytes(file), 4 + 4 * axes
    shape = [int.from_bytes(content[at : at + 4]) for at in range(4, start, 4)]
    if content[:4] != bytes([0, 0, 8, axes]) or not all(shape):
        raise ToughenError(f"{file} isn't an idx file of bytes with {axes} axes; get it again.")
    require_values(math.prod(shape), str(file))
    if len(content) != start + math.prod(shape):
        raise ToughenError(f"{file} isn't whole, by the sizes that it states; get it again.")
    return np.frombuffer(content, np.uint8, offset=start).reshape(shape)
