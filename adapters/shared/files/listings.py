"""Data sets with a file for each sample: class folders, or a table of paths and labels."""

import os
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from toughen.core import ToughenError

from ..classes import LABEL_NAMES, class_name
from ..splits import SPLIT_NAMES, by_part, children, part_of
from ..tables.delimited import SEPARATORS, Row, column_key, read_text, split_rows

TABLES = (".csv", ".tsv", ".txt")
KNOWN_NAMES = {*LABEL_NAMES, *SPLIT_NAMES, "group"}
PATH_NAMES = ("path", "filepath", "file", "filename", "image", "audio", "video")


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


Parts = dict[str, list[Entry]]


def list_files(path: Path, suffixes: Collection[str], encoding: str) -> Listing:
    """The samples in a table, in class folders, or in either of those for each part."""
    if path.is_file():
        return _from_parts(_table(path, suffixes, encoding), path)
    folders = [f for f in children(path) if f.is_dir() and any(files_under(f, suffixes))]
    tables = [file for file in children(path) if file.suffix.lower() in TABLES[:2]]
    others = [folder for folder in folders if not part_of(folder.name)]
    if any(c.is_dir() for train in by_part(folders).get("train", []) for c in children(train)):
        if others:
            raise ToughenError(
                f"{others[0]} lies beside a folder of training classes, and isn't named train, "
                "validation or test; rename it, or move it away."
            )
        listing = _from_folders(by_part(folders), suffixes, path)
        return uncontested(listing, path, suffixes, encoding)
    if "train" in (named := by_part(tables)):
        parts: Parts = {}
        for default, table in ((part, file) for part, files in named.items() for file in files):
            for part, entries in _table(table, suffixes, encoding, default).items():
                parts.setdefault(part, []).extend(entries)
        return _from_parts(parts, path)
    if len(tables) == 1 and not (others and len(folders) > 1):
        return list_files(tables[0], suffixes, encoding)
    if not others:
        raise ToughenError(
            f"{path} has no class folders of {', '.join(suffixes)} files. Give each class a "
            "folder, or set data.path to a table of paths and labels."
        )
    _refuse_renamed_parts(folders)
    return uncontested(_from_folders({"train": [path]}, suffixes, path), path, suffixes, encoding)


def uncontested(
    listing: Listing, folder: Path, suffixes: Collection[str], encoding: str
) -> Listing:
    """A listing made from names, unless a table in the folder says otherwise of its files."""
    parts = {"train": listing.train, "test": listing.test}
    named = {entry.path: (part, entry) for part, entries in parts.items() for entry in entries}
    for table in (file for file in children(folder) if file.suffix.lower() in TABLES[:2]):
        try:
            listed = _table(table, suffixes, encoding)
        except ToughenError as error:
            listing.notes.append(f"The paths give the labels; a table was ignored. {error}")
            continue
        for part, entry in ((part, entry) for part, rows in listed.items() for entry in rows):
            side, ours = named.get(entry.path, (part, entry))
            if ours != entry or (part == "test" and side != part):
                raise ToughenError(
                    f"{table} gives {entry.path.name} another label, part or group than its path "
                    "does. Set data.path to the table, or move it away to go by the paths."
                )
    return listing


def _refuse_renamed_parts(folders: list[Path]) -> None:
    """Folders such as seg_train and seg_test would pass for two classes."""
    stems = {folder.name.lower(): folder for folder in folders}
    for name, folder in stems.items():
        for other in ("test", "val", "valid", "validation", "dev") * ("train" in name):
            if twin := stems.get(name.replace("train", other)):
                raise ToughenError(
                    f"{folder} and {twin.name} look like parts of the data, not classes. Name "
                    "them train and test, and give each class a folder in both."
                )


def files_under(folder: Path, suffixes: Collection[str] | None = None) -> Iterator[Path]:
    for child in children(folder):
        if child.is_dir():
            if child.is_symlink() and child.resolve() in (p.resolve() for p in child.parents):
                raise ToughenError(f"{child} links to a folder that holds it; remove the link.")
            yield from files_under(child, suffixes)
        elif suffixes is None or child.suffix.lower() in suffixes:
            yield child


def _from_folders(roots: dict[str, list[Path]], suffixes: Collection[str], source: Path) -> Listing:
    parts: Parts = {part: [] for part in roots}
    ignored = Counter[str]()
    for part, root in ((part, root) for part, folders in roots.items() for root in folders):
        for file in files_under(root):
            if file.suffix.lower() not in suffixes:
                ignored[file.suffix.lower() or "no suffix"] += file.parent != root
            elif file.parent == root:
                raise ToughenError(
                    f"{file} lies outside the class folders; move it into one, or away."
                )
            else:
                label = unicodedata.normalize("NFC", file.relative_to(root).parts[0])
                parts[part].append(Entry(file, label))
    listing = _from_parts(parts, source)
    if kinds := ", ".join(f"{n:,} with {suffix}" for suffix, n in (+ignored).most_common(5)):
        listing.notes.append(f"Files of other kinds in the class folders were ignored: {kinds}.")
    return listing


def _from_parts(parts: Parts, source: Path) -> Listing:
    train, validation, test = (parts.get(part, []) for part in ("train", "validation", "test"))
    if not train:
        raise ToughenError(f"{source} has no training samples; mark some as train.")
    if validation and test:
        note = "The validation samples joined the training data, which is split anew."
        return Listing(train + validation, test, [note])
    notes = ["The validation samples serve as the test part."] * bool(validation)
    return Listing(train, test or validation, notes)


def _table(path: Path, suffixes: Collection[str], encoding: str, part: str = "train") -> Parts:
    """Rows of a path and a label, perhaps with a part and, under a header, a `group`."""
    header, rows, file_at = _rows(path, suffixes, encoding)
    files_at = [at for row in rows[:1] for at in _file_columns(row, suffixes)]
    if len(files_at) > 1:
        file_at = _path_column(path, header, files_at)
    filled = {at for row in rows for at, cell in enumerate(row.cells) if cell}
    filled -= {file_at, *files_at, *(at for at, name in enumerate(header) if name in KNOWN_NAMES)}
    splits_at = [at for at, name in enumerate(header) if name in SPLIT_NAMES] or [
        at for at in sorted(filled) if all(part_of("".join(r.cells[at : at + 1])) for r in rows)
    ]
    labels_at = [at for at, name in enumerate(header) if name in LABEL_NAMES]
    labels_at = labels_at or sorted(filled - set(splits_at))
    if len(labels_at) != 1:
        raise ToughenError(
            f"{path}: which column holds the labels? Give the table a header that names one "
            "column label, and put quotes around paths that hold the separator."
        )
    parts: Parts = {}
    for line, cells in rows:
        where, named = f"{path}, line {line}", dict(zip(header, cells, strict=False))
        if len(cells) <= max(file_at, *labels_at) or not (cells[file_at] and cells[labels_at[0]]):
            raise ToughenError(f"{where} lacks a path or a label; add it, or remove the row.")
        if header and any(cells[len(header) :]):
            raise ToughenError(
                f"{where} has more cells than the header; quote any that hold the separator."
            )
        split = "".join(cells[splits_at[0] :][:1]) if splits_at else part
        if not (side := part_of(split)):
            raise ToughenError(f"{where}: the split is {split!r}; write train, validation or test.")
        # Unlike pathlib's, this leaves a name such as ~draft.mp4 as it is.
        file = path.parent / os.path.expanduser(cells[file_at].replace("\\", "/"))
        entry = Entry(file, class_name(cells[labels_at[0]]), named.get("group") or None)
        parts.setdefault(side, []).append(entry)
    return parts


def _file_columns(row: Row, suffixes: Collection[str]) -> list[int]:
    found = [at for at, cell in enumerate(row.cells) if Path(cell).suffix.lower() in suffixes]
    return found if len(row.cells) > 1 else []


def _path_column(table: Path, header: list[str], found: list[int]) -> int:
    """Of several columns of files, such as pictures and their masks, the header must pick one."""
    for name in PATH_NAMES:
        if name in header and header.index(name) in found:
            return header.index(name)
    raise ToughenError(f"{table} has several columns of files; name the one to use path.")


def _rows(path: Path, suffixes: Collection[str], encoding: str) -> tuple[list[str], list[Row], int]:
    """A table's header if it has one, its rows of samples, and the column of the paths."""
    if path.suffix.lower() not in TABLES:
        raise ToughenError(f"{path} isn't a table; set data.path to a folder or a .csv file.")
    text = read_text(path, encoding)
    rows = max(
        (split_rows(text, separator) for separator in SEPARATORS),
        key=lambda rows: sum(bool(_file_columns(row, suffixes)) for row in rows),
    )
    for first, row in enumerate(rows):  # noqa: B007
        if files_at := _file_columns(row, suffixes):
            file_at = files_at[0]
            break
    else:
        raise ToughenError(f"{path} has no row with a file's path and a label; add such rows.")
    for at in reversed(range(first)):
        if KNOWN_NAMES & set(header := [column_key(cell) for cell in rows[at].cells]):
            return header, rows[at + 1 :], file_at
    # A row that names a file of some other kind is a sample too, and no title.
    while first and any(rows[first - 1].cells[file_at:]) and len(rows[first - 1].cells) > 1:
        if not Path(rows[first - 1].cells[file_at]).suffix:
            break
        first -= 1
    return [], rows[first:], file_at
