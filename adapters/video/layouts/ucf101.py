"""UCF-101, with its official lists."""

from pathlib import Path

from toughen.core import Row

from ...shared.manifest.reading import Layout, Reading
from .official import find_lists, lines, rows_of

# Each clip's folder is its class. The ids in the training list add nothing, and have gaps.
LINE = r"(?:.*[/\\])?([^/\\]+)[/\\]([^/\\]+\.\w+)(?:\s+\d+)?"


def lists(reading: Reading) -> Path | None:
    return find_lists(reading, "ucfTrainTestlist", "t*list[0-9]*.txt")


def rows(reading: Reading) -> list[Row]:
    folder, fold, listed = lists(reading) or reading.path, reading.keys.fold or 1, []
    for split in ("train", "test"):
        own = lines(folder / f"{split}list{fold:02}.txt", reading, LINE, "Class/clip.avi")
        listed += [(split, label, name) for label, name in own]
    return rows_of(listed, folder, reading)


LAYOUT = Layout("ucf101", lists, rows)
