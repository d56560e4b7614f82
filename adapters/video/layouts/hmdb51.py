"""HMDB-51, with its official lists."""

from pathlib import Path

from toughen.core import Row, ToughenError

from ...shared.manifest.reading import Layout, Reading
from .official import find_lists, lines, rows_of

SPLITS = {"1": "train", "2": "test"}


def lists(reading: Reading) -> Path | None:
    return find_lists(reading, "testTrainMulti_7030_splits", "*_test_split*.txt")


def rows(reading: Reading) -> list[Row]:
    folder, ending = lists(reading) or reading.path, f"_test_split{reading.keys.fold or 1}.txt"
    if not (files := sorted(folder.glob(f"[!.]*{ending}"))):
        raise ToughenError(f"{folder} has no *{ending}; check data.lists and data.fold.")
    listed = [
        (SPLITS[code], file.name.removesuffix(ending), name)
        for file in files
        for name, code in lines(file, reading, r"(.+?)\s+([012])", "clip.avi 1")
        if code in SPLITS
    ]
    return rows_of(listed, folder, reading)


LAYOUT = Layout("hmdb51", lists, rows)
