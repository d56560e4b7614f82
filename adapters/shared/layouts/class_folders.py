"""A folder for each class. Tables and lists may add splits, folds, groups and lacking labels."""

from collections import Counter

from toughen.core import Row, ToughenError

from ..classes import first_few
from ..files.folders import CONTAINER, FOLD, METADATA
from ..files.inventory import are_sources, by_keys, fill, inventory, merged
from ..files.walking import folder_of, kind_of, name_of
from ..manifest.keys import FOLDER
from ..manifest.reading import Layout, Reading, all_files, sample_files
from ..splits import split_among_words, split_of
from .file_table import in_the_folders_words, tables_lead

SPLITS = ("", "train", "validation", "test")


def fits(reading: Reading) -> str | None:
    is_whole = reading.path.is_dir() or not reading.needs_labels
    if not (is_whole and sample_files(reading)) or tables_lead(reading):
        return None
    return f"the classes are folders such as {min(inventory(reading).classes, default='none')}"


def rows(reading: Reading) -> list[Row]:
    found = inventory(reading)
    own = with_tables(found.by_path, reading)
    _check_strays(own, reading)
    if not reading.keys.by_path:
        _check_classes({row.target for row in own} - {None}, reading)
        _check_containers(own, reading)
        reading.ignore("the folders give the labels", label=reading.keys.label)
    if not (found.listings or found.unread or found.faults or ".txt" in reading.suffixes):
        reading.ignore("there is no table to decode", encoding=reading.keys.encoding != "utf-8")
    _note_other_kinds(own, reading)
    return by_keys(own, reading)


def with_tables(own: list[Row], reading: Reading) -> list[Row]:
    """The paths' labels stand. Where a list names the training files, others are left out."""
    found = inventory(reading)
    used = [listing for listing in found.listings if listing.says_anything]
    found.accept(used, False, reading)
    labels = {row.source: row.target for row in own} if used else {}
    for listing in used:
        in_the_folders_words(listing, labels)
    return _with_rows(own, merged(used), reading) if used else own


def _with_rows(own: list[Row], listed: dict[str, Row], reading: Reading) -> list[Row]:
    if missing := len(listed.keys() - {row.source for row in own}):
        reading.note(f"{missing:,} files that a table or list names are missing.")
    for row, other in ((row, listed[row.source]) for row in own if row.source in listed):
        row.split = row.split if row.split in SPLITS else ""
        if row.split and other.split and (row.split == "test") != (other.split == "test"):
            raise ToughenError(
                f"A table or list gives {row.source} another split than its path does. Set "
                "data.path to the table, or remove it."
            )
        row.split = other.split or row.split
        fill(row, other)
    return _listed_or_split(own, listed, reading)


def _listed_or_split(own: list[Row], listed: dict[str, Row], reading: Reading) -> list[Row]:
    trains = any(row.split == "train" for row in listed.values())
    kept = [row for row in own if row.source in listed or row.split or not trains]
    if lost := len(own) - len(kept):
        finding = f"No list of {reading.path} names most of its files"
        reading.require_kept(lost, len(own), finding, "Add them, set data.path to the list")
        reading.note(f"{lost:,} files that no table or list names were left out.")
    grouped = sum(bool(row.group) for row in kept)
    if 0 < 2 * grouped < len(kept) and not reading.keys.same_groups:
        reading.ask(
            f"The tables of {reading.path} give only {grouped:,} of {len(kept):,} files a group. "
            "Add the others or, to split them at random, set data.same_groups=true."
        )
    return kept


def _check_strays(own: list[Row], reading: Reading) -> None:
    labelled = {row.split for row in own if row.target is not None}
    if reading.needs_labels and (strays := sorted(labelled - set(SPLITS))):
        raise ToughenError(
            f"{strays[0]} lies beside a folder of training classes in {reading.path}, and isn't "
            "named train, validation or test; rename it, or move it away."
        )
    loose = (row for row in own if row.target is None and row.split in labelled)
    if reading.needs_labels and not inventory(reading).listings and (row := next(loose, None)):
        raise ToughenError(f"{reading.root / row.source} lies outside the class folders; move it.")


def _check_classes(names: set[str], reading: Reading) -> None:
    found, keep = first_few(sorted(names)), f"If they are the classes, set data.label={FOLDER}."
    splits = set(map(split_of, names))
    splits |= among if all(among := set(map(split_among_words, names))) else set()
    if "train" in splits and splits & {"test", "validation"}:
        reading.ask(
            f"The folders {found} in {reading.path} look like splits of the data, not classes. "
            f"Give each class a folder in each split, or add a table of files and labels. {keep}"
        )
    if are_sources(names):
        reading.ask(
            f"The folders {found} in {reading.path} look like speakers or subjects. Add a table of "
            f"files and labels or, if each has class folders, set data.group={FOLDER}. {keep}"
        )


def _check_containers(own: list[Row], reading: Reading) -> None:
    folders = {(row.target, folder_of(row.source)) for row in own if row.target is not None}
    names, kinds = sorted({name for name, _ in folders}), (FOLD, CONTAINER, METADATA)
    odd = [name for name in names if any(kind.fullmatch(name) for kind in kinds)]
    inner = Counter(name for name, folder in folders if name in odd and name != name_of(folder))
    if nested := [name for name, count in inner.items() if count > 1]:
        reading.ask(
            f"The folder {nested[0]} in {reading.path} has folders of its own. If those are the "
            f"classes, set data.path to it. If {first_few(names)} are, set data.label={FOLDER}."
        )
    if odd:
        reading.note(f"The folder {first_few(odd)} is taken for a class, in spite of its name.")


def _note_other_kinds(own: list[Row], reading: Reading) -> None:
    """A file with a sample's name belongs to it, as a record's signals do to its header."""
    folders = {folder_of(row.source) for row in own if row.target is not None}
    others = (file for file in all_files(reading) if kind_of(file) not in ("", *reading.suffixes))
    kinds_of = {
        file.rpartition(".")[0]: kind_of(file) for file in others if folder_of(file) in folders
    }
    for row in own if kinds_of else ():
        kinds_of.pop(row.source.rpartition(".")[0], None)
    counts = Counter(kinds_of.values())
    if kinds := ", ".join(f"{n:,} with {kind}" for kind, n in counts.most_common(5)):
        reading.note(f"Files of other kinds in the class folders were ignored: {kinds}.")


LAYOUT = Layout("class-folders", fits, rows)
