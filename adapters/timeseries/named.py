"""Series from arrays whose names tell their roles, such as x_train, y_train and subject_train."""

import re
from pathlib import Path
from typing import Literal

import numpy as np

from toughen.core import ToughenError

from ..shared.arrays import ARRAYS, Arrays, read_arrays
from ..shared.classes import class_name, first_few
from ..shared.division import SOURCES, Mark, fold_name
from ..shared.limits import require_series
from ..shared.sources import rank
from ..shared.splits import cut_split, split_of
from ..shared.tables.formats import suffix_of
from ..shared.tables.table import column_key
from ..shared.targets.labeller import JOIN
from .archives import parse_archive
from .roles import TableKeys
from .series import Panel

Axes = Literal["CT", "TC"]
ROLES = {
    "x": "x|data|signals?|series|samples|features|inputs?|windows",
    "y": "y|labels?|targets?|class(es)?",
    "group": f"(groups?|({SOURCES})s?)(_?ids?)?",
    "fold": "folds?",
    "split": "splits?",
}


def role_of(name: str, keys: TableKeys) -> tuple[str | None, str]:
    """Which of `ROLES` an array or a file has by its last word, and its split."""
    split, rest = cut_split(name)
    rest, division = rest.strip("/ _-"), keys.division
    chosen = {"y": keys.label, "group": division.group, "split": division.split}
    for role, key in chosen.items():
        if key and column_key(key) in (column_key(name), rest, rest.rpartition("/")[2]):
            division.found.add(role)
            return role, split or ""
    roles = (r for r, words in ROLES.items() if re.fullmatch(rf"(.*[\W_])?({words})", rest))
    found = next(roles, None)
    if division.guarded and found is None and _rank(name) is not None:
        found = "group"
    if found == "group" and "group" not in rest:
        unread = division.same_groups if division.guarded else not split and "device" in rest
        found = None if unread else found
    return found if division.annotated or found in ("x", "y") else None, split or ""


def _bare(name: str) -> str:
    """An array's name without its split."""
    return cut_split(name)[1].strip("/ _-")


def _rank(name: str) -> int | None:
    return rank(_bare(name).rpartition("/")[2].removesuffix("s"))


def _roles(arrays: Arrays, path: Path, keys: TableKeys) -> dict[tuple[str | None, str], str]:
    """The array that has each role in each split.

    Of several, one that a key names wins, then the wider kind of source, then the shorter name.
    """
    guarded = keys.division.guarded
    named = {column_key(key) for key in (keys.label, keys.division.group, keys.array) if key}

    def precedence(name: str) -> tuple[bool, int, int]:
        return _bare(name) not in named, (_rank(name) or 0) if guarded else 0, len(name)

    order = sorted(arrays, key=precedence)
    names = {role_of(name, keys): name for name in reversed(order)}
    spare = [name for name in arrays if role_of(name, keys)[0] is None and arrays[name].ndim > 1]
    if trained := [name for name in spare if _bare(name) == keys.array]:
        names |= {("x", cut_split(name)[0] or ""): name for name in trained}
    elif len(spare) == 1 and not any(role == "x" for role, _ in names):
        names["x", cut_split(spare[0])[0] or ""] = spare[0]
    for name in order if guarded and not keys.label else ():
        other = names[role := role_of(name, keys)]
        if role[0] == "y" and arrays[name].ndim < arrays[other].ndim:
            raise ToughenError(
                f"{path}: {name} and {other} could both hold the labels; choose with data.label."
            )
    return names


def _require_trained(name: str, path: Path, keys: TableKeys) -> None:
    """Names such as x and data say the same, but accel and gyro don't."""
    usual = re.compile(rf"{ROLES['x']}|arr_0")
    names = {_bare(name), keys.array or _bare(name)}
    if len(names) > 1 and path.suffix != ".npy" and not all(map(usual.fullmatch, names)):
        raise ToughenError(
            f"{path} has no array {keys.array}, which the model takes; add it, or rename {name}."
        )


def panels_of(
    arrays: Arrays, path: Path, keys: TableKeys, axes: Axes | None, aliases: bool, every: bool
) -> dict[str, Panel]:
    """By split, or under "". With `aliases`, validation may stand in for a test split."""
    names = _roles(arrays, path, keys)
    found = [split for role, split in sorted(names, key=str) if role == "x"]
    if not (splits := [split for split in found if every or split != "validation"]):
        raise ToughenError(
            f"{path} holds the arrays {first_few(list(arrays)) or 'of no known kind'}; name them x "
            "and y, or x_train, y_train, x_test and y_test. If they are a long recording, set "
            "data.window."
        )
    if aliases and splits == ["train"] and all((role, "validation") in names for role in "xy"):
        splits.append("validation")
    own = {s: {r: arrays[names[r, s]] for r in ROLES if (r, s) in names} for s in splits}
    for split, parts in own.items() if keys.division.guesses_groups else ():
        if "group" in parts and len(parts["group"].reshape(-1)) not in parts["x"].shape:
            del parts["group"]  # A list of the devices, and not each series' own.
        elif "group" in parts and "group" not in (name := _bare(names["group", split])):
            keys.division.guessed.append(name)
    panels = {split: _panel(path, parts, axes) for split, parts in own.items()}
    for split, panel in panels.items() if path.is_file() else ():
        _require_trained(names["x", split], path, keys)
        panel.array = None if path.suffix == ".npy" else _bare(names["x", split])
    read = {names[role, split] for split, parts in own.items() for role in parts}
    if unread := [name for name in arrays if name not in read]:
        panels[splits[0]].notes.append(f"{path.name}: {first_few(unread)} went unread.")
    return panels


def _panel(path: Path, parts: Arrays, axes: Axes | None) -> Panel:
    x, y = parts["x"], parts.get("y")
    if x.ndim not in (2, 3) or x.dtype.kind not in "fiub":
        raise ToughenError(
            f"{path}: x is {x.dtype} shaped {x.shape}; give numbers shaped (series, steps) or "
            "(series, channels, steps). For a long recording, set data.window."
        )
    # In MATLAB, the samples often lie along the last axis.
    if y is not None and path.suffix == ".mat" and len(x) != len(y) == x.shape[-1]:
        x = np.moveaxis(x, -1, 0)
    require_series(x[:1].size, f"A series of {path}")
    if x.ndim == 3 and axes is None and x.shape[1] > x.shape[2] > 1:
        raise ToughenError(
            f"{path}: x is shaped {x.shape}, so its channels may come before or after its steps; "
            "set data.axes=CT or data.axes=TC."
        )
    if x.ndim == 2:
        x = x[:, None]
    elif axes == "TC" or (not axes and x.shape[2] == 1):
        x = x.swapaxes(1, 2)
    cells: dict[str, list[str]] = {}
    for role, values in ((role, values) for role, values in parts.items() if role != "x"):
        if values.ndim not in (1, 2) or len(values) != len(x):
            raise ToughenError(
                f"{path}: {role} is shaped {values.shape}, for {len(x)} series; give one label "
                "each, or one row of targets."
            )
        cells[role] = [JOIN.join(map(_text, row)) for row in values.reshape(len(x), -1)]
    panel = Panel(path, list(x.astype(float)), cells.get("y"))
    columns = (cells.get(role, [""] * len(x)) for role in Mark._fields)
    panel.marks = [
        Mark(_split(split, path), fold_name(fold), class_name(group))
        for split, fold, group in zip(*columns, strict=True)
    ]
    return panel


def _split(cell: str, path: Path) -> str:
    if cell and not split_of(cell):
        raise ToughenError(f"{path}: a split is {cell!r}; write train, validation or test.")
    return split_of(cell) or ""


def _text(label: object) -> str:
    return label.decode(errors="backslashreplace") if isinstance(label, bytes) else str(label)


ARCHIVES = {".ts", ".arff", *ARRAYS}


def read_archive(
    path: Path, keys: TableKeys, axes: Axes | None, aliases: bool, every: bool = False
) -> dict[str, Panel]:
    """The series by split, or under ""."""
    if suffix_of(path) in ARRAYS:
        return panels_of(read_arrays(path), path, keys, axes, aliases, every)
    found = parse_archive(path, keys.encoding)
    return {"": Panel(path, found.series, found.labels, numeric=found.numeric)}
