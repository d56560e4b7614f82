"""Series whose labels and subjects lie in files of their own, as X_train and y_train do."""

import os
import re
from dataclasses import replace

import numpy as np

from toughen.core import Row, ToughenError

from ...shared.arrays import read_arrays
from ...shared.classes import class_name, first_few
from ...shared.files.inventory import fill
from ...shared.files.walking import folder_of, kind_of, name_of, stem_of, top_of
from ...shared.manifest.keys import listed
from ...shared.manifest.named import INPUTS, LABELS, split_and_role
from ...shared.manifest.reading import Layout, Reading, all_files, once
from ...shared.manifest.sources import rank
from ...shared.splits import split_of
from ...shared.tables.formats import SPREADSHEETS, SUFFIXES, read_text
from ...shared.tables.table import Table, column_key, column_keys
from ..arrays import as_series
from ..wide import load, series_of
from .companion_rows import rows_beside

LEGEND = re.compile(r".*(label|class|activit).*\.txt", re.IGNORECASE)


@once
def files(reading: Reading) -> dict[str, dict[str, str]]:
    """By split and by role, if the files of series have files of labels with them."""
    keys, given = reading.keys, reading.path.name if reading.path.is_file() else None
    if keys.window or reading.purpose == "predict":
        return {}
    if given and kind_of(given) != ".npy" and split_and_role(stem_of(given))[1] != "x":
        return {}
    found = _by_role(reading)
    if given:  # It alone gives the series.
        found = {"": found.get(split_and_role(stem_of(given))[0], {}) | {"x": given}}
    series = {split: own for split, own in found.items() if "x" in own}
    splits = sorted(series, key=lambda split: split != "train")
    whole = {split: series[split] for split in splits if "y" in series[split]}
    if "train" in whole:
        whole.pop("", None)  # Those are lists of names.
    return whole if whole.keys() & {"", "train"} or len(series) == 1 else {}


def _by_role(reading: Reading) -> dict[str, dict[str, str]]:
    """The files of the folder that the archive unpacks to, and of its splits' folders."""
    inside = all_files(reading) if reading.path.is_dir() else sorted(os.listdir(reading.root))  # noqa: PTH208
    inside = [f for f in inside if kind_of(f) in (".npy", *SUFFIXES, *SPREADSHEETS) and f[0] != "."]
    top, found = top_of(inside), dict[str, dict[str, str]]()
    for file in sorted(inside, key=len):
        folder = folder_of(file).removeprefix(top).strip("/")
        split, name = split_and_role(stem_of(file))
        if (role := _role(name, kind_of(file), reading)) and (not folder or split_of(folder)):
            found.setdefault(split or split_of(folder) or "", {}).setdefault(role, file)
    for own in (own for own in found.values() if "array" in own):
        own.setdefault("x", own.pop("array"))
    return found


def _role(name: str, kind: str, reading: Reading) -> str | None:
    if name in column_keys(*listed(reading.keys.label)) or LABELS.fullmatch(name):
        return "y"
    if INPUTS.fullmatch(name):
        return "x"
    marks = {"group", "fold", "folds", "split", *column_keys(*listed(reading.keys.group))}
    return name if name in marks or rank(name) is not None else "array" if kind == ".npy" else None


def rows(reading: Reading) -> list[Row]:
    found = []
    for split, own in files(reading).items():
        series, table = _series(own["x"], split, reading)
        for role in sorted(own.keys() - {"x"}, key=lambda role: (rank(role) or 0, role)):
            beside = rows_beside(own[role], role, series, table, reading)
            for row, other in zip(series, beside, strict=True):
                row.split = other.split or row.split
                fill(row, other)
        found += series
    used = [file for own in files(reading).values() for file in own.values()]
    legend = _legend({str(row.target) for row in found}, used, reading)
    for row in found if legend else ():
        row.target = legend[class_name(row.target)]
    reading.note(f"Read {first_few(list(map(name_of, used)))}.")
    return found


def _series(file: str, split: str, reading: Reading) -> tuple[list[Row], Table | None]:
    """A folder with a file for each channel takes the place of the features beside it."""
    if channels := _channels(file, reading):
        x = _stacked(channels, file, reading)
    elif kind_of(file) == ".npy":
        x = as_series(next(iter(read_arrays(reading.root / file).values())), file, reading)
    else:
        table = load(file, reading)
        return series_of(table, file, split, reading, labelled=False), table
    return [Row(file, split=split, first=n, content=one) for n, one in enumerate(x, 1)], None


def _stacked(channels: dict[str, str], beside: str, reading: Reading) -> np.ndarray:
    plain = replace(reading, trained=None, memo={}, keys=replace(reading.keys, channels=()))
    parts = (_series(file, "", replace(plain, facts={}))[0] for file in channels.values())
    values = [np.stack([row.content for row in own]) for own in parts]
    if len({array.shape for array in values}) > 1:
        raise ToughenError(f"The channels beside {beside} differ in shape; fix them.")
    if reading.facts.setdefault("names", list(channels)) != list(channels):
        raise ToughenError(f"The channels beside {beside} aren't those of training; fix that.")
    reading.note(f"The series are read with the channels {first_few(list(channels))}.")
    return np.concatenate(values, 1)


def _channels(features: str, reading: Reading) -> dict[str, str]:
    beside = folder_of(features)
    if not split_of(name_of(beside)):
        return {}
    inner = [file for file in all_files(reading) if folder_of(folder_of(file)) == beside]
    inner = inner if len(set(map(folder_of, inner))) == 1 else []
    found = {split_and_role(stem_of(f))[1]: f for f in inner if kind_of(f) == kind_of(features)}
    stated = list(map(column_key, listed(reading.keys.channels))) if found else []
    if lacking := [name for name in stated if name not in found]:
        raise ToughenError(
            f"There is no file of a channel {lacking[0]} beside {features}; choose from "
            f"{first_few(list(found))}."
        )
    return {name: found[name] for name in stated} or found


def _legend(labels: set[str], used: list[str], reading: Reading) -> dict[str, str]:
    """The names of numbered classes, from a file with lines such as `1 WALKING`."""
    for file in (f for f in all_files(reading) if LEGEND.fullmatch(name_of(f)) and f not in used):
        lines = read_text(reading.root / file, reading.keys.encoding).strip().split("\n")
        pairs = [line.split(None, 1) for line in lines]
        names = {class_name(pair[0]): pair[-1].strip() for pair in pairs if len(pair) == 2}
        if len(set(names.values())) == len(lines) and names.keys() >= set(map(class_name, labels)):
            return names
    return {}


LAYOUT = Layout("x-and-y", files, rows)
