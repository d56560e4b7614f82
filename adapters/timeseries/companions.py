"""Series whose labels and subjects lie in files of their own, as X_train and y_train do."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from toughen.core import ToughenError

from ..shared.arrays import Arrays
from ..shared.classes import class_name, first_few
from ..shared.splits import children, cut_split, split_of
from ..shared.tables.formats import SPREADSHEETS, SUFFIXES, read_text, suffix_of
from ..shared.tables.numbers import is_number
from ..shared.tables.table import column_key
from .named import Axes, panels_of, role_of
from .roles import TableKeys
from .rows import Rows, read_cells, read_values
from .series import Panel

Files = dict[str, Path]
LEGEND = re.compile(r".*(label|class|activit).*\.txt", re.IGNORECASE)


def find(path: Path, keys: TableKeys) -> Files:
    """By a name such as y_train, if each file of series has one of labels with it."""
    if not path.exists() or not keys.division.annotated:
        return {}
    folder = path if path.is_dir() else path.parent
    if path.is_file() and suffix_of(path) != ".npy" and cut_split(path.stem)[1] != "x":
        return {}
    files = _named(folder)
    if not files and len(inner := [f for f in children(folder) if f.is_dir()]) == 1:
        files = _named(inner[0])  # As its archive unpacks.
    roles = {name: role_of(name, keys) for name in files}
    arrays = [name for name in files if roles[name][0] is None and suffix_of(files[name]) == ".npy"]
    if len(arrays) == 1 and not any(role == "x" for role, _ in roles.values()):
        roles[arrays[0]] = "x", roles[arrays[0]][1]
    if path.is_file():  # It alone gives the series.
        split = cut_split(path.stem)[0] or ""
        roles = {n: (r, "") for n, (r, s) in roles.items() if s == split and r != "x"}
        files, roles = files | {"x": path}, roles | {"x": ("x", "")}
    series = {split for role, split in roles.values() if role == "x"}
    labelled = series & {split for role, split in roles.values() if role == "y"}
    labelled -= {""} if "train" in labelled else set()  # Those are lists of names.
    if not labelled & {"", "train"} and not (labelled and len(series) == 1):
        return {}
    found: Files = {}
    for name, (role, split) in sorted(roles.items(), key=lambda item: len(item[0])):
        if role and split in labelled:
            found.setdefault(f"{role}_{split}".rstrip("_"), files[name])
    return found


def read(files: Files, keys: TableKeys, axes: Axes | None, every: bool) -> dict[str, Panel]:
    """A folder with a file for each channel takes the place of the features beside it."""
    parts: dict[str, Rows] = {}
    names: list[str] | None = None
    first = next(file for name, file in files.items() if name[0] == "x")
    header, unnamed = keys.header, replace(keys, header=None)
    for name in sorted(files, key=lambda name: keys.division.guarded and "train" not in name):
        file = files[name]
        channels = _channels(file, keys) if name[0] == "x" else {}
        if names and list(channels) != names and name[0] == "x":
            raise ToughenError(f"The channels beside {file} aren't {first_few(names)}; fix that.")
        if channels:
            names, axes = list(channels), "CT"
            values = {n: read_values(f, unnamed).values[:, 0] for n, f in channels.items()}
            parts[name] = Rows(file, _stacked(values, file))
        elif name[0] == "x":
            parts[name] = read_values(file, replace(keys, header=header))
            header = header or (parts[name].header if keys.division.guarded else None)
            axes = axes if suffix_of(file) == ".npy" else "CT"
        else:
            parts[name] = read_cells(file, keys, labels=name[0] == "y")
    arrays: Arrays = {}
    for name, unmatched in parts.items():
        split = name.partition("_")[2]
        rows = parts[name] = unmatched.matched_to(parts[f"x_{split}".rstrip("_")])
        marks = {f"{role}_{split}".rstrip("_"): cells for role, cells in rows.marks.items()}
        arrays = marks | arrays | {name: rows.values}
    root = first.parent.parent if split_of(first.parent.name) else first.parent
    panels = panels_of(arrays, root, keys, axes, aliases=True, every=every)
    legend = _legend(root, {label for p in panels.values() for label in p.labels or ()}, keys)
    for panel in panels.values():
        panel.names, panel.header = names, None if names else header
        panel.labels = panel.labels and [legend.get(label, label) for label in panel.labels]
    note = f"Read {first_few([file.name for file in files.values()])}"
    note += f", with the channels {first_few(names)} in place of {first.name}." if names else "."
    next(iter(panels.values())).notes += [note, *(n for r in parts.values() for n in r.notes)]
    return panels


def _named(folder: Path) -> Files:
    """Those in it and in the folders of its splits, whose names they take on."""
    found: Files = {}
    for place in (folder, *(f for f in children(folder) if f.is_dir() and split_of(f.name))):
        for file in children(place):
            if file.is_file() and suffix_of(file) in (".npy", *SUFFIXES, *SPREADSHEETS):
                stem = Path(file.name.removesuffix(".gz")).stem
                plain = place == folder or cut_split(stem)[0]
                found.setdefault(stem if plain else f"{place.name}_{stem}", file)
    return found


def _channels(features: Path, keys: TableKeys) -> Files:
    beside = children(features.parent) if split_of(features.parent.name) else []
    folders = [folder for folder in beside if folder.is_dir()]
    files = [f for f in children(folders[0]) if f.suffix == features.suffix] if folders else []
    found = {cut_split(file.stem)[1]: file for file in files} if len(folders) == 1 else {}
    for name in (name for name in keys.channels if column_key(name) not in found):
        offer = f"choose from {first_few(list(found))}" if found else "leave out data.channels"
        raise ToughenError(f"There is no file of a channel {name} beside {features}; {offer}.")
    return {name: found[name] for name in map(column_key, keys.channels)} or found


def _stacked(channels: Arrays, beside: Path) -> np.ndarray:
    if len({values.shape for values in channels.values()}) > 1:
        shapes = first_few([f"{name} {values.shape}" for name, values in channels.items()])
        raise ToughenError(f"The channels beside {beside} differ in shape: {shapes}. Fix them.")
    return np.stack(list(channels.values()), 1)


def _legend(folder: Path, labels: set[str], keys: TableKeys) -> dict[str, str]:
    """The names of numbered classes, from a file with lines such as `1 WALKING`."""
    files: Sequence[Path] = [
        f for f in children(folder) if LEGEND.fullmatch(f.name) and f.is_file()
    ]
    for file in files if all(map(is_number, labels)) else ():
        rows = [line.split(None, 1) for line in read_text(file, keys.encoding).strip().split("\n")]
        names = {class_name(row[0]): row[-1].strip() for row in rows if len(row) == 2}
        if len(set(names.values())) == len(rows) and names.keys() >= labels:
            return names
    return {}
