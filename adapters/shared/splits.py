"""The names that people give to the parts of a data set."""

import re
from collections.abc import Iterable
from pathlib import Path

SPLIT_NAMES = ("split", "set", "subset", "partition")
SPELLINGS = {
    "train": "train(ing)?",
    "validation": "val(id(ation)?)?|dev|eval(uation)?",
    "test": "test(ing)?",
}


def part_of(name: str) -> str | None:
    """Which of train, validation and test a folder's or a file's name, or a cell, stands for."""
    for part, spelling in SPELLINGS.items():
        if re.fullmatch(rf"({spelling})([ _-]?(set|data|split))?", name.strip().lower()):
            return part
    return None


def by_part(paths: Iterable[Path]) -> dict[str, list[Path]]:
    """The paths that are named after a part, shards such as train-00000-of-00002 among them."""
    found: dict[str, list[Path]] = {}
    for path in paths:
        name = path.name if path.is_dir() else re.sub(r"-\d+-of-\d+.*", "", path.stem)
        if part := part_of(name):
            found.setdefault(part, []).append(path)
    return found


def children(folder: Path) -> list[Path]:
    """What a folder holds, less what operating systems leave there."""
    return sorted(
        child
        for child in folder.iterdir()
        if not child.name.startswith((".", "__MACOSX"))
        and child.name.lower() not in ("thumbs.db", "desktop.ini")
    )
