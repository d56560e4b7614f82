"""Lists a data set's files, with the labels and splits that its folders and its tables give."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from toughen.core import ToughenError

from ..classes import class_name, first_few
from ..division import Mark
from ..keys import ignored_keys
from ..sources import source_in
from ..splits import split_of, split_of_list
from ..targets.labeller import Labeller
from .annotations import is_by_folder, read_annotations
from .entries import FILE, FOLDER, Entry, Reading, files_under
from .finding import Finder
from .folders import Folders, are_classes, other_kinds, vetted
from .merging import merged
from .tables import Tables, is_metadata, plain_tables, tables_under

Listing = tuple[list[Entry], list[str]]


def list_files(path: Path, reading: Reading, by_name: Sequence[Entry] = ()) -> Listing:
    """The entries, and notes. `by_name` is what the files' names say, if the adapter knows them."""
    if path.is_file() and path.suffix.lower() in reading.suffixes and reading.bare:
        entries, notes = [Entry(path)], list[str]()
    elif path.is_file():
        entries, notes = _of_table(path, reading)
    else:
        entries, notes = _of_folder(path, reading, by_name)
    if reading.by_path == FILE:
        entries = [entry._replace(label=class_name(entry.path.stem)) for entry in entries]
    if reading.division.guesses_groups and not any(entry.mark.group for entry in entries):
        entries = _with_sources(entries, path if path.is_dir() else path.parent, reading, notes)
    return (entries if reading.bare else _labelled(entries, path, reading, notes)), notes


def _with_sources(
    entries: list[Entry], root: Path, reading: Reading, notes: list[str]
) -> list[Entry]:
    """With the groups that most paths name, as in sick/patient07/3.png, unless they are labels."""
    paths = [
        e.path.relative_to(root) if root in e.path.parents else Path(e.path.name) for e in entries
    ]
    pairs = [(entry, source_in(path)) for entry, path in zip(entries, paths, strict=True)]
    sources = [source for entry, source in pairs if source not in entry.label.lower()]
    if 2 * len(sources) <= len(entries) or len(set(sources)) < 2:
        return entries
    reading.division.guessed.append(f"source such as {sources[0]}")
    notes.append(
        f"Parts of the paths such as {sources[0]} give the groups that a split keeps whole; see "
        "data.same_groups."
    )
    return [entry._replace(mark=entry.mark._replace(group=source)) for entry, source in pairs]


def _of_table(path: Path, reading: Reading) -> Listing:
    root = path.absolute().parent
    root = root.parent if is_metadata(root) and not reading.samples_under(root) else path.parent
    split = (split_of_list(path.stem) or "") if reading.bare else ""
    found = read_annotations(
        path, reading, Finder(root, lambda: reading.samples_under(root)), split
    )
    if found.doubt:
        raise found.doubt
    entries = found.entries
    if reading.by_path == FOLDER and not any(entry.label for entry in entries):
        entries = [entry._replace(label=class_name(entry.path.parent.name)) for entry in entries]
    if is_by_folder(reading):
        entries = [e._replace(mark=e.mark._replace(group=e.path.parent.name)) for e in entries]
    if not (reading.bare or reading.by_path or any(entry.label for entry in entries)):
        raise ToughenError(
            f"{path}: which column holds the labels? Give it one named label or, if each class has "
            f"a folder, set data.label={FOLDER}."
        )
    return entries, found.notes


def _of_folder(root: Path, reading: Reading, by_name: Sequence[Entry]) -> Listing:
    plain, named = plain_tables(root)
    if not (files := reading.samples_under(root)) and not named:
        if len(plain) == 1:  # Its paths may lead elsewhere.
            return _of_table(plain[0], reading)
        raise _without_samples(root, reading)
    folders = Folders(root, reading)
    entries = list(by_name) or folders.entries(files)
    if reading.bare and (own := split_of(root.name)):
        entries = [e._replace(mark=e.mark._replace(split=e.mark.split or own)) for e in entries]
    classes, split = {e.label for e in entries} - {""}, any(e.mark.split for e in entries)
    # Tables named train and test are the data set, wherever their files lie.
    decide = (named and not (split and classes)) or not (by_name or are_classes(classes))
    decide |= bool(reading.label) or not reading.labeller.of_classes
    decide &= reading.by_path is None
    paths = tables_under(root, set(files)) if files else plain
    if not reading.division.annotated:
        decide = not by_name and not split and (named or (len(plain) == 1 and len(classes) < 2))
        paths = plain if decide else []
    elif named and decide:
        paths = [*plain, *(path for path in paths if path not in plain)]
    tables = Tables(root, notes=folders.notes)
    used = reading if decide else replace(reading, labeller=Labeller("classes"))
    tables.load(paths, used, Finder(root, lambda: files), () if decide else classes)
    if not paths:
        tables.notes += ignored_keys(
            "there is no table to decode", encoding=reading.encoding != "utf-8"
        )
    for table in (table for table in plain if named and decide and table in tables.faults):
        raise tables.faults[table]
    if decide and not any(entry.label for found in tables.read for entry in found.entries):
        doubts = [found.doubt for found in tables.read if found.doubt]
        doubts += tables.faults.values() if reading.label or named or len(classes) < 2 else ()
        if doubts and (reading.label or named or not reading.bare):
            raise doubts[0]
        if not files:
            return _of_table(plain[0], reading)
        decide = False
    if reading.division.guarded and reading.by_path is None:
        tables.require_read(reading)
    leading = [table for table in plain if named and decide]
    entries, found = merged(entries, tables, decide, leading), entries
    if not leading:
        _require_listed(found, entries, root, reading)
    if tables.numbered:
        entries = [e._replace(mark=_in_fold(e.mark, tables.numbered)) for e in entries]
    notes = tables.remarks()
    if not decide:
        _refuse_strays(entries, folders.strays, reading)
        if reading.division.annotated and reading.by_path is None:
            notes += vetted({entry.label for entry in entries} - {""}, root, reading.division)
        notes += [] if reading.gather else other_kinds(root, entries, reading.suffixes)
    return entries, notes


def _require_listed(
    found: Sequence[Entry], kept: Sequence[Entry], root: Path, reading: Reading
) -> None:
    """A split's folder of which the tables name nothing, as in a competition, isn't counted."""
    paths = {entry.path for entry in kept}
    splits = {entry.mark.split for entry in found if entry.path in paths}
    lost = [entry.path not in paths for entry in found if entry.mark.split in splits]
    finding = f"No table or list of {root} labels most of its files"
    reading.division.require_kept(
        sum(lost), len(lost), finding, "Add them, set data.path to the table"
    )


def _in_fold(mark: Mark, fold: str) -> Mark:
    """So that `data.fold` finds the test split that it has chosen already."""
    return mark._replace(fold=fold) if mark.split == "test" else mark._replace(fold="")


def _refuse_strays(entries: Sequence[Entry], strays: Sequence[Path], reading: Reading) -> None:
    unsplit = {p for e in entries if e.label and not e.mark.split for p in e.path.parents}
    for stray in () if reading.bare else filter(unsplit.__contains__, strays):
        raise ToughenError(
            f"{stray} lies beside a folder of training classes, and isn't named train, validation "
            "or test; rename it, or move it away."
        )


def _labelled(entries: list[Entry], root: Path, reading: Reading, notes: list[str]) -> list[Entry]:
    """A whole split may be without labels, as in a competition, but no part of one."""
    labelled = {entry.mark.split for entry in entries if entry.label}
    if not labelled:
        names = first_few([entry.path.relative_to(root).as_posix() for entry in entries[:3]])
        raise ToughenError(
            " ".join(
                [
                    f"{root} has no class folders, and no table that labels files such as {names}. "
                    "Give each class a folder, or add a table of files and labels; labels that are "
                    "only a part of the files' names aren't read.",
                    *notes,
                ]
            )
        )
    for entry in (e for e in entries if not e.label and e.mark.split in labelled):
        raise ToughenError(f"{entry.path} lies outside the class folders; move or remove it.")
    for split, count in Counter(e.mark.split for e in entries if not e.label).items():
        which = f"{split} files" if split else "files outside the splits"
        notes.append(f"The {count:,} {which} have no labels, and weren't used.")
    return [entry for entry in entries if entry.label]


def _without_samples(root: Path, reading: Reading) -> ToughenError:
    kinds = Counter(file.suffix.lower() or "no suffix" for file in files_under(root))
    held = ", ".join(f"{n:,} with {kind}" for kind, n in kinds.most_common(4)) or "none at all"
    packed = " Unpack its archives first." if {".zip", ".tar", ".tgz", ".rar"} & {*kinds} else ""
    return ToughenError(
        f"{root} has no class folders of {', '.join(reading.suffixes)} files; it holds {held}."
        f"{packed} Give each class a folder, or set data.path to a table of paths and labels."
    )
