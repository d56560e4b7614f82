"""Data sets with a file for each sample: class folders, or a table of paths and labels."""

import os
import unicodedata
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from toughen.core import ToughenError

from .classes import LABEL_NAMES, class_name
from .text_files import SEPARATORS, Row, column_key, read_text, split_rows

TABLES = (".csv", ".tsv", ".txt")
SPLIT_NAMES = ("split", "set", "subset")
KNOWN_NAMES = {*LABEL_NAMES, *SPLIT_NAMES, "group"}
PARTS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}


class Entry(NamedTuple):
    """A sample's file. Entries with one `group` stay on one side of any split made here."""

    path: Path
    label: str
    group: str | None = None


@dataclass
class Listing:
    """The files of a data set. `test` is empty if it has no test part."""

    train: list[Entry]
    test: list[Entry] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def list_files(path: Path, suffixes: Collection[str], encoding: str) -> Listing:
    """The samples in a table, in class folders, or in folders train and test of those."""
    if path.is_file():
        return _from_parts(_table(path, suffixes, encoding), path)
    parts = {
        PARTS[f.name.lower()]: f for f in _children(path) if f.is_dir() and f.name.lower() in PARTS
    }
    if "train" in parts and any(child.is_dir() for child in _children(parts["train"])):
        return _from_parts({part: _class_folders(f, suffixes) for part, f in parts.items()}, path)
    entries = [] if parts else _class_folders(path, suffixes, strays_allowed=True)
    tables = [file for file in _children(path) if file.suffix.lower() in TABLES[:2]]
    if tables and len({entry.label for entry in entries}) < 2:
        named = {PARTS.get(file.stem.lower()): file for file in tables}
        if "train" in named:
            found = {p: _table(f, suffixes, encoding)["train"] for p, f in named.items() if p}
            return _from_parts(found, path)
        if len(tables) == 1:
            return list_files(tables[0], suffixes, encoding)
    if not entries:
        raise ToughenError(
            f"{path} has no class folders of {', '.join(suffixes)} files. Give each class a "
            "folder, or set data.path to a table of paths and labels."
        )
    return Listing(_class_folders(path, suffixes))


def files_under(folder: Path, suffixes: Collection[str]) -> Iterator[Path]:
    for child in _children(folder):
        if child.is_dir():
            yield from files_under(child, suffixes)
        elif child.suffix.lower() in suffixes:
            yield child


def _children(folder: Path) -> list[Path]:
    return sorted(
        child for child in folder.iterdir() if not child.name.startswith((".", "__MACOSX"))
    )


def _class_folders(
    root: Path, suffixes: Collection[str], strays_allowed: bool = False
) -> list[Entry]:
    entries = []
    for file in files_under(root, suffixes):
        if file.parent != root:
            entries.append(
                Entry(file, unicodedata.normalize("NFC", file.relative_to(root).parts[0]))
            )
        elif not strays_allowed:
            raise ToughenError(f"{file} lies outside the class folders; move it into one, or away.")
    return entries


def _from_parts(parts: dict[str, list[Entry]], source: Path) -> Listing:
    train, validation, test = (parts.get(part, []) for part in ("train", "validation", "test"))
    if not train:
        raise ToughenError(f"{source} has no training samples; mark some as train.")
    if validation and test:
        note = "The validation samples joined the training data, which is split anew."
        return Listing(train + validation, test, [note])
    notes = ["The validation samples serve as the test part."] * bool(validation)
    return Listing(train, test or validation, notes)


def _table(path: Path, suffixes: Collection[str], encoding: str) -> dict[str, list[Entry]]:
    """Rows of a path and a label, and with a header perhaps a `split` and a `group`."""

    def is_file(cell: str) -> bool:
        return os.path.splitext(cell)[1].lower() in suffixes  # noqa: PTH122

    def is_sample(row: Row) -> bool:
        return len(row.cells) > 1 and any(map(is_file, row.cells))

    if path.suffix.lower() not in TABLES:
        raise ToughenError(f"{path} isn't a table; set data.path to a folder or a .csv file.")
    text = read_text(path, encoding)
    rows = max(
        (split_rows(text, s) for s in SEPARATORS), key=lambda rows: sum(map(is_sample, rows))
    )
    first = next((at for at, row in enumerate(rows) if is_sample(row)), None)
    if first is None:
        raise ToughenError(f"{path} has no row with a file's path and a label; add such rows.")
    rows, above = rows[first:], [[column_key(cell) for cell in row.cells] for row in rows[:first]]
    header = next((names for names in reversed(above) if KNOWN_NAMES & set(names)), [])
    file_at = next(at for at, cell in enumerate(rows[0].cells) if is_file(cell))
    filled = {at for row in rows for at, cell in enumerate(row.cells) if cell} - {file_at}
    filled -= {at for at, name in enumerate(header) if name in KNOWN_NAMES}
    labels_at = [at for at, name in enumerate(header) if name in LABEL_NAMES] or sorted(filled)
    if len(labels_at) != 1:
        raise ToughenError(
            f"{path}: which column holds the labels? Give the table a header that names one "
            "column label, and put quotes around paths that hold the separator."
        )
    parts: dict[str, list[Entry]] = {}
    for line, cells in rows:
        where, named = f"{path}, line {line}", dict(zip(header, cells, strict=False))
        if len(cells) <= max(file_at, *labels_at) or not (cells[file_at] and cells[labels_at[0]]):
            raise ToughenError(f"{where} lacks a path or a label; add it, or remove the row.")
        if header and any(cells[len(header) :]):
            raise ToughenError(
                f"{where} has more cells than the header; quote any that hold the separator."
            )
        split = next((named[key] for key in SPLIT_NAMES if key in named), "train")
        if split.lower() not in PARTS:
            raise ToughenError(f"{where}: the split is {split!r}; write train, validation or test.")
        file = path.parent / Path(cells[file_at].replace("\\", "/")).expanduser()
        entry = Entry(file, class_name(cells[labels_at[0]]), named.get("group") or None)
        parts.setdefault(PARTS[split.lower()], []).append(entry)
    return parts
