"""Finds the file that a table's cell names, also by its bare name or without its suffix."""

import os
import posixpath
import unicodedata
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from ..splits import split_among_words
from .folders import METADATA
from .walking import name_of


class Finder:
    """Paths start from `root`. `gather` gives the samples, and is called only if it must be."""

    def __init__(self, root: Path, gather: Callable[[], Sequence[str]]) -> None:
        self.root, self.gather = str(root), gather

    def matches(self, cell: str, beside: str, split: str) -> list[str]:
        """Of several, those under the table's own folder or in its split come first, and alone."""
        direct = as_written(cell, beside)
        if os.path.isfile(os.path.join(self.root, direct)):  # noqa: PTH113, PTH118
            return [direct]
        *folders, name = _key(cell).split("/")
        found = [file for file in self._named(name) if _fits(file, folders)]
        for wanted in (
            lambda file: not any(map(METADATA.fullmatch, _folders(file))),  # A mask, that is.
            lambda file: file.startswith(f"{beside}/"),
            lambda file: split in map(split_among_words, _folders(file)),
        ):
            found = (found[1:] and list(filter(wanted, found))) or found
        return found

    def knows(self, cell: str) -> bool:
        return bool(cell and self._named(name_of(_key(cell))))

    def _named(self, name: str) -> list[str]:
        """Those that have this name, with their suffix or without."""
        stem = name.rpartition(".")[0]
        whole = [file for file in self._by_stem.get(stem, ()) if _key(name_of(file)) == name]
        return [*whole, *self._by_stem.get(name, ())]

    @cached_property
    def _by_stem(self) -> dict[str, tuple[str, ...]]:
        found: dict[str, tuple[str, ...]] = {}
        for file in self.gather():
            name = _key(name_of(file))
            stem = name.rpartition(".")[0] or name
            found[stem] = (*found.get(stem, ()), file)
        return found


def as_written(cell: str, beside: str) -> str:
    # Unlike pathlib's, this leaves a name such as ~draft.mp4 as it is.
    path = os.path.expanduser(cell.replace("\\", "/"))
    return path if os.path.isabs(path) else posixpath.normpath(f"{beside or '.'}/{path}")  # noqa: PTH117


def _fits(file: str, written: list[str]) -> bool:
    """The cell's folders end the file's or, in a path from another machine, the reverse."""
    ours, theirs = (
        [n for n in own if n not in ("", ".", "..")] for own in (_folders(_key(file)), written)
    )
    return all(a == b for a, b in zip(reversed(ours), reversed(theirs), strict=False))


def _folders(file: str) -> list[str]:
    return file.split("/")[:-1]


def _key(name: str) -> str:
    """macOS stores accents apart, and neither it nor Windows minds the case."""
    return unicodedata.normalize("NFC", name.replace("\\", "/")).casefold()
