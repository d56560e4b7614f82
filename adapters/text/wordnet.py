"""Finds WordNet (Miller, 1995), and reads its index and data files."""

import hashlib
import os
import urllib.request
import zipfile
import zlib
from functools import cache
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple

from toughen.core import ToughenError

from ..shared.extras import first_line
from ..shared.files.cache import cache_folder

COMMIT = "96f9b3252457a2b97e52aec64c3dfceeb5c312d5"
URL = f"https://raw.githubusercontent.com/nltk/nltk_data/{COMMIT}/packages/corpora/wordnet.zip"
SHA256 = "cbda5ea6eef7f36a97a43d4a75f85e07fccbb4f23657d27b4ccbc93e2646ab59"
TIMEOUT_SECONDS = 30
PARTS = ("noun", "verb", "adj", "adv")
FILES = [f"{kind}.{part}" for kind in ("index", "data") for part in PARTS]
REMEDY = (
    "Get WordNet 3.0 from https://wordnet.princeton.edu/download, or as Debian's wordnet-base, and "
    "set threat.source (source= in Python) or WNSEARCHDIR to its folder."
)


class Entry(NamedTuple):
    """A lemma's synsets from the commonest down, and how many of them a tagged corpus showed."""

    senses: list[str]
    attested: int


class Synset(NamedTuple):
    """Its words as WordNet spells them, and the target of each pointer by its symbol."""

    words: list[str]
    pointers: list[tuple[str, str]]
    satellite: bool


class WordNet:
    """Lines are parsed only when they are asked for."""

    def __init__(self, source: Path) -> None:
        self.source = source
        self._lines = {name: _by_first_word(text) for name, text in _read(source).items()}

    def entry(self, lemma: str, part: str) -> Entry | None:
        if (line := self._lines[f"index.{part}"].get(lemma)) is None:
            return None
        try:
            fields = line.split()
            first = 6 + int(fields[3])
            return Entry(fields[first : first + int(fields[2])], int(fields[first - 1]))
        except (IndexError, ValueError) as error:
            raise self._damaged(f"index.{part}") from error

    def synset(self, offset: str, part: str) -> Synset:
        try:
            fields = self._lines[f"data.{part}"][offset].split()
            end = 4 + 2 * int(fields[3], 16)
            pointers = fields[end + 1 : end + 1 + 4 * int(fields[end])]
        except (KeyError, IndexError, ValueError) as error:
            raise self._damaged(f"data.{part}") from error
        pairs = list(zip(pointers[::4], pointers[1::4], strict=False))
        return Synset(fields[4:end:2], pairs, fields[2] == "s")

    def _damaged(self, name: str) -> ToughenError:
        return ToughenError(f"{name} in {self.source} is damaged or cut short. {REMEDY}")


@cache
def opened(source: Path) -> WordNet:
    return WordNet(source)


def located() -> Path:
    """Where WordNet's own variable points, or else the cached download."""
    if folder := os.getenv("WNSEARCHDIR"):
        return Path(folder)
    if not (archive := cache_folder("wordnet") / "wordnet.zip").is_file():
        try:
            _download(archive)
        except (OSError, HTTPException, ValueError) as error:
            raise ToughenError(
                f"WordNet couldn't be downloaded: {first_line(error)} {REMEDY}"
            ) from error
    return archive


def _download(archive: Path) -> None:
    with urllib.request.urlopen(URL, timeout=TIMEOUT_SECONDS) as response:
        content = response.read()
    if hashlib.sha256(content).hexdigest() != SHA256:
        raise ValueError("What arrived has the wrong hash.")
    archive.parent.mkdir(parents=True, exist_ok=True)
    draft = archive.with_suffix(f".{os.getpid()}.partial")
    draft.write_bytes(content)
    draft.replace(archive)


def _read(source: Path) -> dict[str, str]:
    try:
        root: Path | zipfile.Path = zipfile.Path(source) if source.is_file() else source
        folders = (root, root / "dict", root / "wordnet", root / "corpora" / "wordnet")
        folder = next((own for own in folders if (own / FILES[0]).exists()), root)
        return {name: (folder / name).read_text(encoding="latin-1") for name in FILES}
    except (OSError, zipfile.BadZipFile, zlib.error) as error:
        raise ToughenError(f"{source} isn't WordNet: {first_line(error)} {REMEDY}") from error


def _by_first_word(text: str) -> dict[str, str]:
    """The licence's lines start with a space."""
    return {line.partition(" ")[0]: line for line in text.split("\n") if line[:1].strip()}
