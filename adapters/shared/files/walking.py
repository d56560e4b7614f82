"""Lists a folder's files. Their paths are strings, since a million `Path` objects are slow."""

import os
import posixpath
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

from toughen.core import ToughenError

CLUTTER = re.compile(r"\.|~\$|__MACOSX|thumbs\.db$|desktop\.ini$", re.IGNORECASE)
PROSE = re.compile(r"readme|licen[cs]e|citation|changelog|.*(sha\d+|md5|check)sum", re.IGNORECASE)
MANIFEST = frozenset({"source", "split", "keys"})


def files_under(folder: Path, prefix: str = "") -> Iterator[str]:
    """In the order of their names, less what operating systems leave there, and manifests."""
    with os.scandir(folder) as entries:
        inside = {e.name: e.is_dir() for e in entries if not CLUTTER.match(e.name)}
    for name in sorted(inside):
        if inside[name]:
            child = folder / name
            if child.is_symlink() and child.resolve() in (p.resolve() for p in child.parents):
                raise ToughenError(f"{child} links to a folder that holds it; remove the link.")
            yield from files_under(child, f"{prefix}{name}/")
        elif prefix or not is_manifest(folder, name):
            yield prefix + name


def is_manifest(folder: Path, name: str, columns: frozenset[str] = MANIFEST) -> bool:
    """Whether the file has the columns that `toughen check --manifest` writes, in any encoding."""
    if not name.lower().endswith((".csv", ".tsv")) or not (folder / name).is_file():
        return False
    with (folder / name).open(encoding="ascii", errors="ignore") as file:
        header = file.readline(100_000).replace("\0", "").lower()
    return set(re.findall(r"\w+", header)) >= columns


def folder_of(file: str) -> str:
    return file.rpartition("/")[0]


def top_of(files: Sequence[str]) -> str:
    """The deepest folder that holds them all, such as the one that an archive unpacks to."""
    return posixpath.commonpath(list(set(map(folder_of, files))) or [""])


def name_of(file: str) -> str:
    return file.rpartition("/")[2]


def stem_of(file: str) -> str:
    """So train for both train.csv and train.csv.gz."""
    name = name_of(file).removesuffix(".gz")
    return name.rpartition(".")[0] or name


def kind_of(file: str) -> str:
    """Its suffix in lower case, so .csv for both a.CSV and a.csv.gz."""
    stem, dot, suffix = name_of(file).lower().removesuffix(".gz").rpartition(".")
    return dot + suffix if stem else ""
