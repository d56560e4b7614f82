"""One file, or one for each split. Long recordings may have any number of files."""

import re
from collections import Counter
from itertools import zip_longest

from toughen.core import Row, ToughenError

from ...shared.arrays import ARRAYS, read_arrays
from ...shared.classes import first_few
from ...shared.files.inventory import plain_first
from ...shared.files.walking import PROSE, kind_of, stem_of
from ...shared.manifest.reading import Layout, Reading, all_files, once
from ...shared.splits import by_split
from ...shared.tables.formats import SPREADSHEETS
from ..archives import parse_archive
from ..arrays import series_in
from ..roles import read_recording
from ..signals import without_segments
from ..wide import read_wide

# Where one data set comes in several formats, the first of these is read.
SUFFIXES = (".ts", ".tsv", ".arff", ".npz", ".csv", ".txt", ".parquet")
RECORDINGS = (".parquet", ".csv", ".tsv", ".txt", ".tsf")
# These count only in a folder that has none of the others.
FURTHER = (".mat", ".h5", ".hdf5", ".npy", ".npz", *SPREADSHEETS)


@once
def data_files(reading: Reading) -> list[str]:
    if reading.path.is_file():
        return all_files(reading)
    inside = [file for file in all_files(reading) if "/" not in file and not PROSE.match(file)]
    for kinds in (RECORDINGS if reading.keys.window else SUFFIXES, (".hea",), FURTHER):
        if files := [file for file in inside if kind_of(file) in kinds]:
            files = without_segments(plain_first(files), reading.root)
            return sorted(files, key=lambda file: kinds.index(kind_of(file)))
    return []


def split_files(reading: Reading) -> dict[str, str]:
    """The split of each file to read, with training first. dev1 and dev2 alone may be devices."""
    files = data_files(reading)
    named = by_split(files, among_words=True)
    are_devices = files[1:] and set(named) == {"validation"}
    if are_devices or (reading.path.is_file() and reading.needs_labels):
        named = {}
    if not reading.keys.window and (named or reading.needs_labels):
        found = {_only(own, reading): split for split, own in (named or {"": files}).items()}
        if unread := [file for file in files if file not in found]:
            reading.note(f"Read {' and '.join(found)}, and not {first_few(unread)}.")
        return found
    splits = {file: split for split, own in named.items() for file in own}
    files = sorted(_distinct(files, reading), key=lambda f: splits.get(f, "train") != "train")
    return {file: splits.get(file, "") for file in files}


def _distinct(files: list[str], reading: Reading) -> list[str]:
    stems = Counter(map(stem_of, files))
    twice = [file for file in files if stems[stem_of(file)] > 1]
    if twice and reading.needs_labels:
        raise ToughenError(
            f"{reading.path} holds {twice[0]} and {twice[1]}; move one of them away."
        )
    return sorted({stem_of(file): file for file in reversed(files)}.values(), key=files.index)


def _only(files: list[str], reading: Reading) -> str:
    """The one data set among `files`. The UEA archive also stores each of its channels alone."""
    named = [file for file in files if stem_of(file).rpartition("_")[0] == reading.path.name]
    whole = named or [file for file in files if not re.search(r"Dimension\d+_", file)] or files
    if len({stem_of(file).lower() for file in whole}) > 1:
        raise ToughenError(
            f"{reading.path} holds several data sets ({', '.join(whole[:4])}); set data.path to "
            "one file, or to a folder with one *_TRAIN and one *_TEST file."
        )
    return whole[0]


def rows(reading: Reading) -> list[Row]:
    files, keys = split_files(reading), reading.keys
    if keys.window:
        return [Row(f, split=files[f], content=read_recording(f, reading)) for f in files]
    if reading.path.is_file() and "by_file" in (reading.trained or {}):
        return [Row(reading.path.name)]
    kinds = set(map(kind_of, files))
    unused = {"axes": not kinds & set(ARRAYS) and keys.axes}
    if kinds <= {".ts", ".arff", *ARRAYS}:
        unused |= {"ignore": keys.ignore}
        unused["label"] = not kinds & set(ARRAYS) and keys.label
    reading.ignore(f"the data is in {' and '.join(sorted(kinds))} format", **unused)
    return [row for file in files for row in _read(file, files[file], len(files) == 1, reading)]


def _read(file: str, split: str, is_alone: bool, reading: Reading) -> list[Row]:
    if kind_of(file) in ARRAYS:
        found = series_in(read_arrays(reading.root / file), file, reading)
        for row in found:
            row.split = row.split or split
        tested = [row for row in found if row.part == "test" and reading.purpose == "predict"]
        return tested or found
    if kind_of(file) not in (".ts", ".arff"):
        return read_wide(file, split, reading, is_alone)
    archive, reading.columns = parse_archive(reading.root / file, reading.keys.encoding), ["target"]
    reading.kind = reading.kind or ("numbers" if archive.numeric else None)
    pairs = zip_longest(archive.series, archive.labels or ())
    return [Row(file, y, split, first=number, content=x) for number, (x, y) in enumerate(pairs, 1)]


LAYOUT = Layout("files", data_files, rows)
