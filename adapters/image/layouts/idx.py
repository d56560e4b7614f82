"""MNIST's files, and others in its idx format."""

import math
import re
from pathlib import Path

import numpy as np

from toughen.core import Row, ToughenError

from ...shared.files.walking import folder_of, name_of
from ...shared.limits import require_values
from ...shared.manifest.reading import Layout, Reading, all_files, once
from ...shared.splits import split_among_words
from ...shared.tables.formats import read_bytes

IDX = re.compile(r"(.*)images([-.]idx3-ubyte)(\.gz)?")
USUAL_FOLDERS = ("", "raw", "MNIST/raw", "FashionMNIST/raw", "KMNIST/raw")


@once
def files(reading: Reading) -> dict[str, str]:
    """Those of images, by split. Kaggle's copy has each one in a folder of its own name too."""
    found: dict[str, str] = {}
    for file in (file for file in all_files(reading) if "-ubyte" in file):
        if folder_of(file) in USUAL_FOLDERS and (match := IDX.fullmatch(name_of(file))):
            split = "test" if "t10k" in match[1] else split_among_words(match[1]) or "train"
            if not name_of(found.setdefault(split, file)).startswith(f"{match[1]}images"):
                raise ToughenError(
                    f"{reading.path} holds several data sets ({found[split]}, {file}); keep one."
                )
    return found


def rows(reading: Reading) -> list[Row]:
    found, reading.kind = [], reading.kind or "classes"
    for split, file in files(reading).items():
        images, labels = _images(reading.root / file), _labels(reading.root / file).tolist()
        if len(images) != len(labels):
            raise ToughenError(
                f"{reading.root / file} has {len(images):,} images for {len(labels):,} labels; get "
                "both files again."
            )
        pairs = enumerate(zip(labels, images, strict=True), 1)
        found += [Row(file, str(y), split, first=number, content=x) for number, (y, x) in pairs]
    return found


def _images(file: Path) -> np.ndarray:
    images = _array(file, 3)[..., None]
    # EMNIST stores its images transposed.
    return np.array(images.swapaxes(1, 2) if file.name.startswith("emnist") else images, order="C")


def _labels(images: Path) -> np.ndarray:
    name = images.name.removesuffix(".gz").replace("images", "labels").replace("idx3", "idx1")
    if not (found := list(filter(Path.is_file, map(images.with_name, (name, f"{name}.gz"))))):
        raise ToughenError(f"{images} has no {name} beside it, which holds its labels; add it.")
    return _array(found[0], 1)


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


LAYOUT = Layout("idx", files, rows)
