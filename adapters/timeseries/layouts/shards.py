"""A data set in numbered files of arrays, each with its own series and labels: S1.mat, S2.mat."""

import re

from toughen.core import Row, ToughenError

from ...shared.arrays import ARRAYS, read_arrays
from ...shared.files.walking import PROSE, folder_of, kind_of, name_of, stem_of
from ...shared.manifest.named import INPUTS, LABELS, split_and_role
from ...shared.manifest.reading import Layout, Reading, all_files, once
from ...shared.splits import cut_split, split_of
from ..arrays import series_in
from .files import FURTHER, SUFFIXES

# The share of the series that may recur in another file, as flat ones do by chance.
MOST_REPEATED = 0.1


@once
def files(reading: Reading) -> list[str]:
    """Empty if the folder has another layout, as it does with class folders or any table."""
    found = [file for file in all_files(reading) if kind_of(file) in (*SUFFIXES, *FURTHER)]
    found = [file for file in found if not PROSE.match(name_of(file))]
    names = {_name(file) + kind_of(file) for file in found}
    if reading.keys.window or len(names) < 2 or len({re.sub(r"\d+", "", n) for n in names}) > 1:
        return []
    if kind_of(found[0]) not in ARRAYS or not all(map(split_of, set(map(folder_of, found)) - {""})):
        return []
    return found if _holds_several(found[0], reading) else []


def _holds_several(file: str, reading: Reading) -> bool:
    """In a single recording, y is one label, or a channel as long as x."""
    sizes = {
        split_and_role(name)[1]: a.size for name, a in read_arrays(reading.root / file).items()
    }
    x, y = (
        max((n for role, n in sizes.items() if kind.fullmatch(role)), default=0)
        for kind in (INPUTS, LABELS)
    )
    return x > (sizes.get(str(reading.keys.label).lower()) or y) > 1


def rows(reading: Reading) -> list[Row]:
    """Each file is a group, unless it has groups of its own."""
    parts = {
        file: series_in(read_arrays(reading.root / file), file, reading) for file in files(reading)
    }
    _require_one_set(parts, reading)
    for file, own in parts.items():
        split = cut_split(stem_of(file))[0] or split_of(folder_of(file)) or ""
        for row in own:
            row.split, row.group = row.split or split, row.group or _name(file)
    reading.note(f"The {len(parts):,} files are read as one data set, in which each is a group.")
    return [row for own in parts.values() for row in own]


def _require_one_set(parts: dict[str, list[Row]], reading: Reading) -> None:
    first, *others = (own[0] for own in parts.values())
    for row in others:
        if row.target is None:
            raise ToughenError(f"{row.source} has no labels, unlike {first.source}; add y.")
        if row.content.shape != first.content.shape:
            raise ToughenError(
                f"The series of {row.source} are shaped {row.content.shape}, and those of "
                f"{first.source} {first.content.shape}. If they are several data sets, set "
                "data.path to one; if they are long recordings, set data.window."
            )
    held = [{hash(row.content.tobytes()) for row in own} for own in parts.values()]
    if len(set().union(*held)) < (1 - MOST_REPEATED) * sum(map(len, held)):
        raise ToughenError(
            f"The files of {reading.path} repeat each other's series, as folds or versions of one "
            "data set do; set data.path to one file, or to a folder with one for each split."
        )


def _name(file: str) -> str:
    split, rest = cut_split(stem_of(file))
    return rest.strip(" _-") if split else stem_of(file)


LAYOUT = Layout("shards", files, rows)
