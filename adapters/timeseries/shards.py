"""A data set in numbered files of arrays, each with its own series and labels: S1.mat, S2.mat."""

import re
from dataclasses import replace
from pathlib import Path

from toughen.core import ToughenError

from ..shared.arrays import ARRAYS, read_arrays
from ..shared.files.entries import files_under
from ..shared.files.tables import PROSE
from ..shared.splits import cut_split, split_of
from ..shared.tables.formats import suffix_of
from .files import FURTHER, SUFFIXES
from .named import Axes, read_archive, role_of
from .roles import TableKeys
from .series import Panel

# The share of the series that may recur in another file, as flat ones do by chance.
MOST_REPEATED = 0.1


def find(path: Path, keys: TableKeys) -> list[Path]:
    """Empty if the folder has another layout, as it does with class folders or any table."""
    if not path.is_dir() or not keys.division.annotated:
        return []
    files = [f for f in files_under(path, (*SUFFIXES, *FURTHER)) if not PROSE.match(f.name)]
    names = {_name(file) + file.suffix for file in files}
    if len(names) < 2 or len({re.sub(r"\d+", "", name) for name in names}) > 1:
        return []
    if suffix_of(files[0]) not in ARRAYS or not all(
        file.parent == path or split_of(file.parent.name) for file in files
    ):
        return []
    sizes = {role_of(name, keys)[0]: array.size for name, array in read_arrays(files[0]).items()}
    # In a single recording, y is one label, or a channel as long as x.
    return files if sizes.get("x", 0) > sizes.get("y", 0) > 1 else []


def read(files: list[Path], folder: Path, keys: TableKeys, axes: Axes | None) -> Panel:
    """Each file is a group, unless it has groups of its own."""
    panels = []
    for file in files:
        place = split_of(file.parent.name) if file.parent != folder else None
        for split, panel in read_archive(file, keys, axes, aliases=True, every=True).items():
            marks = panel.marked(split or cut_split(file.stem)[0] or place or "")
            panel.marks = [mark._replace(group=mark.group or _name(file)) for mark in marks]
            panels.append(panel)
    _require_one_set(panels, folder)
    joined = Panel.of_rows([(panel, row) for panel in panels for row in range(len(panel.series))])
    note = f"The {len(files):,} files are read as one data set, in which each is a group."
    return replace(joined, source=folder, notes=[note, *panels[0].notes])


def _require_one_set(panels: list[Panel], folder: Path) -> None:
    first = panels[0]
    for panel in panels:
        if panel.labels is None:
            raise ToughenError(f"{panel.source} has no labels, unlike {first.source.name}; add y.")
        if panel.series[0].shape != first.series[0].shape:
            raise ToughenError(
                f"The series of {panel.source} are shaped {panel.series[0].shape}, and those of "
                f"{first.source.name} {first.series[0].shape}. If they are several data sets, set "
                "data.path to one; if they are long recordings, set data.window."
            )
    held = [{hash(series.tobytes()) for series in panel.series} for panel in panels]
    if len(set().union(*held)) < (1 - MOST_REPEATED) * sum(map(len, held)):
        raise ToughenError(
            f"The files of {folder} repeat each other's series, as folds or versions of one data "
            "set do; set data.path to one file, or to a folder with one training and one test file."
        )


def _name(file: Path) -> str:
    split, rest = cut_split(file.stem)
    return rest.strip(" _-") if split else file.stem
