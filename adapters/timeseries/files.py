"""Finds the training and test files of a data set."""

import re
import warnings
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from toughen.core import ToughenError

from ..shared.files.cache import cache_folder

# Where one data set comes in several formats, the first of these is read.
SUFFIXES = (".ts", ".tsv", ".arff", ".npz", ".csv", ".txt", ".parquet")


def find_recordings(path: Path) -> tuple[list[Path], list[Path]]:
    """The tables to train on, and those named as tests."""
    if path.is_file():
        return [path], []
    files, _, test = _by_part(path, (".parquet", ".csv", ".tsv", ".txt"))
    stems = Counter(file.stem for file in files)
    if twice := [file.name for file in files if stems[file.stem] > 1]:
        raise ToughenError(f"{path} holds {twice[0]} and {twice[1]}; move one of them away.")
    if len(test) == len(files):
        raise ToughenError(f"{path} has {test[0].name} but no training file; add one.")
    return [file for file in files if file not in test], test


def find_files(path: Path) -> tuple[Path, Path | None, list[Path]]:
    """The training file, the test file if there is one, and the data files left unread."""
    if path.is_file():
        return path, None, []
    files, train, test = _by_part(path, SUFFIXES)
    if not train and test:
        raise ToughenError(f"{path} has {test[0].name} but no training file; name one *_TRAIN.")
    chosen = _only(train or files, path), _only(test, path) if test else None
    return *chosen, [file for file in files if file not in chosen]


def _by_part(path: Path, suffixes: Sequence[str]) -> tuple[list[Path], list[Path], list[Path]]:
    """A folder's data files, those of them named train, and those named test."""
    if not path.is_dir():
        raise ToughenError(
            f"There is no file or folder {path.absolute()}; set data.path to one that holds series."
        )
    files = [
        file
        for file in sorted(path.iterdir())
        if file.is_file()
        and file.suffix.lower() in suffixes
        and not re.match(r"\.|~\$|readme|licen[cs]e", file.name, re.IGNORECASE)
    ]
    files.sort(key=lambda file: suffixes.index(file.suffix.lower()))
    train, test = ([file for file in files if _part(file) == part] for part in ("train", "test"))
    if not files:
        raise ToughenError(
            f"{path} holds no {', '.join(suffixes)} file; set data.path to the folder of one data "
            "set, with files such as Name_TRAIN.tsv and Name_TEST.tsv."
        )
    return files, train, test


def _part(file: Path) -> str | None:
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", file.stem)
    parts = [word.lower().removesuffix("ing") for word in words]
    return next((part for part in reversed(parts) if part in ("train", "test")), None)


def _only(files: list[Path], folder: Path) -> Path:
    """The one data set among `files`. The UEA archive also stores each of its channels alone."""
    named = [file for file in files if file.stem.rpartition("_")[0] == folder.name]
    whole = named or [file for file in files if not re.search(r"Dimension\d+_", file.name)] or files
    if len({file.stem.lower() for file in whole}) > 1:
        raise ToughenError(
            f"{folder} holds several data sets ({', '.join(file.name for file in whole[:4])}); set "
            "data.path to one file, or to a folder with one *_TRAIN and one *_TEST file."
        )
    return whole[0]


def fetch(name: str) -> Path:
    """The folder of a UCR or UEA data set: one that sktime ships, or else a cached download.

    Its files are then read like any others, because sktime's loader lower-cases labels.
    """
    import sktime.datasets

    if not re.fullmatch(r"\w+", name):
        raise ToughenError(f"data.name is {name}; give a name such as FordA, or set data.path.")
    cache = cache_folder("ucr")
    for root in (Path(sktime.datasets.__file__).parent / "data", cache):
        if all((root / name / f"{name}_{part}.ts").is_file() for part in ("TRAIN", "TEST")):
            return root / name
    try:
        with warnings.catch_warnings(action="ignore"):
            sktime.datasets.load_UCR_UEA_dataset(name, "train", extract_path=str(cache))
    except (OSError, RuntimeError, ValueError) as error:
        raise ToughenError(
            f"{name} couldn't be downloaded. Check its name and the connection, or get it from "
            f"https://www.timeseriesclassification.com/description.php?Dataset={name}, unpack it, "
            "and set data.path to its folder."
        ) from error
    return cache / name
