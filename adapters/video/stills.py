"""Clips that are stored as folders of frames."""

import os
import re
from pathlib import Path

from ..shared.files.cache import itself
from ..shared.files.suffixes import IMAGES
from ..shared.files.walking import files_under, folder_of, kind_of


def folders(files: list[str]) -> list[str]:
    return list(dict.fromkeys(folder_of(f) for f in files if kind_of(f) in IMAGES and "/" in f))


def parts(path: Path) -> list[Path]:
    """A video file, or a folder's frames by their numbers, so that 10 follows 9."""
    if not os.path.isdir(path):  # noqa: PTH112
        return itself(path)

    def by_number(file: Path) -> list[str]:
        return [
            piece.zfill(20) if piece.isdecimal() else piece
            for piece in re.split(r"(\d+)", file.name)
        ]

    frames = (name for name in files_under(path) if kind_of(name) in IMAGES and "/" not in name)
    return sorted(map(path.joinpath, frames), key=by_number)
