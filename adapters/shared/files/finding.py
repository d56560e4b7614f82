"""Finds the file that a table's cell names, also by its bare name or without its suffix."""

import os
import unicodedata
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path, PurePosixPath

from ..splits import split_among_words
from .folders import METADATA


class Finder:
    """`gather` gives the samples under `root`. It is called only if a path leads nowhere."""

    def __init__(self, root: Path, gather: Callable[[], Sequence[Path]]) -> None:
        self.root, self.gather = root, gather

    def matches(self, cell: str, beside: Path, split: str = "") -> list[Path]:
        """Of several, those under the table's own folder or in its split come first, and alone."""
        if os.path.isfile(direct := as_written(cell, beside)):  # noqa: PTH113
            return [direct]
        parts = tuple(_key(part) for part in PurePosixPath(cell.replace("\\", "/")).parts)
        found = (
            [f for f in self._by_name.get(parts[-1], ()) if self._fits(f, parts)] if parts else []
        )
        if len(found) > 1:
            found = [file for file in found if not self._annotates(file)] or found
            found = [file for file in found if beside in file.parents] or found
            found = [file for file in found if split in self._splits(file)] or found
        return found

    def knows(self, cell: str) -> bool:
        return _key(cell.replace("\\", "/").rpartition("/")[2]) in self._by_name

    @cached_property
    def _by_name(self) -> dict[str, list[Path]]:
        found: dict[str, list[Path]] = {}
        for file in self.gather():
            for name in {file.name, file.stem}:
                found.setdefault(_key(name), []).append(file)
        return found

    def _fits(self, file: Path, parts: tuple[str, ...]) -> bool:
        """The cell's folders end the file's or, in a path from another machine, the reverse."""
        own = [_key(part) for part in file.parts[len(self.root.parts) : -1]]
        written = [part for part in parts[:-1] if part != ".."]
        return all(a == b for a, b in zip(reversed(own), reversed(written), strict=False))

    def _annotates(self, file: Path) -> bool:
        """A mask may have its image's name, and lie beside the table."""
        return any(map(METADATA.fullmatch, file.parts[len(self.root.parts) : -1]))

    def _splits(self, file: Path) -> set[str | None]:
        return set(map(split_among_words, file.parts[len(self.root.parts) : -1]))


def as_written(cell: str, beside: Path) -> Path:
    # Unlike pathlib's, this leaves a name such as ~draft.mp4 as it is.
    return beside / os.path.expanduser(cell.replace("\\", "/"))


def _key(name: str) -> str:
    """macOS stores accents apart, and neither it nor Windows minds the case."""
    return unicodedata.normalize("NFC", name).casefold()
