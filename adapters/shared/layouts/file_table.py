"""A table, or one for each split, with a file and its labels in each row."""

import re
from collections.abc import Mapping, Sequence

from toughen.core import Row, ToughenError

from ..classes import class_name
from ..files.finding import Finder
from ..files.folders import METADATA
from ..files.inventory import Inventory, by_keys, fill, inventory, merged
from ..files.listing import Listing, read_listing
from ..files.walking import files_under, folder_of, kind_of, name_of, stem_of
from ..manifest.keys import FOLDER, listed
from ..manifest.reading import Layout, Reading, all_files, sample_files
from ..splits import split_of, split_of_list

NAME = "file-table"
TRUTH = re.compile("label|truth|solution|answer|annot", re.IGNORECASE)


def tables_lead(reading: Reading) -> bool:
    """Whether the labels are a table's, because a key says so or the folders give none."""
    if not reading.path.is_dir() or reading.keys.layout:
        return reading.keys.layout == NAME
    found, keys = inventory(reading), reading.keys
    if not any(listing.has_labels for listing in found.listings):
        is_needed = keys.label or found.leading or not found.classes
        return bool(is_needed and found.faults and not keys.by_path and reading.needs_labels)
    outranks = found.leading and not any(row.split for row in found.by_path)
    return bool(keys.label or not found.classes or outranks or reading.kind in ("numbers", "sets"))


def fits(reading: Reading) -> object:
    if reading.path.is_file():
        return kind_of(reading.path.name) not in reading.suffixes and reading.purpose != "predict"
    return _lone_table(reading) or tables_lead(reading) or contradiction(reading)


def _lone_table(reading: Reading) -> str | None:
    """The data's one file, or the only table of a folder whose samples lie elsewhere."""
    if reading.path.is_file():
        return reading.path.name
    tables = [file for file in all_files(reading) if kind_of(file) in (".csv", ".tsv")]
    return tables[0] if len(tables) == 1 and not sample_files(reading) else None


def contradiction(reading: Reading, by_path: Sequence[Row] = ()) -> str | None:
    """What shows that a table gives other labels than the paths do."""
    found = inventory(reading)
    own = {row.source: row.target for row in by_path or found.by_path} if found.listings else {}
    for listing in (listing for listing in found.listings if not listing.trial.doubts):
        in_the_folders_words(listing, own)
        differing = (
            r for r in listing.rows if r.target and own.get(r.source) not in (None, r.target)
        )
        if row := next(differing, None):
            return f"{listing.file} gives {row.source} another label than its path does"
    return None


def in_the_folders_words(listing: Listing, own: Mapping[str, str | None]) -> None:
    """A table may number the classes that the folders name, or name those that they number."""
    for row in listing.rows:
        row.target = None if listing.trial.doubts else row.target
    pairs = {
        (row.target, own[row.source]) for row in listing.rows if row.target and own.get(row.source)
    }
    theirs, ours = {pair[0] for pair in pairs}, {pair[1] for pair in pairs}
    numbered = any(all(re.fullmatch(r"\D?\d+", str(n)) for n in names) for names in (theirs, ours))
    is_legend = numbered and theirs - ours and 1 < len(pairs) == len(theirs) == len(ours)
    renamed = {a: b for a, b in pairs if is_legend or class_name(a) == class_name(b)}
    for row in listing.rows:
        row.target = renamed.get(row.target, row.target)


def rows(reading: Reading) -> list[Row]:
    lone = _lone_table(reading)
    return by_keys(_of_table(lone, reading) if lone else _of_folder(reading), reading)


def _of_table(name: str, reading: Reading) -> list[Row]:
    """Bare names are looked for below its folder or, from a folder of metadata, beside that."""
    root = reading.root

    def gather() -> list[str]:
        own = reading.gather(list(files_under(root)), root)
        if own or not METADATA.fullmatch(root.absolute().name):
            return own
        return reading.gather(list(files_under(root.absolute().parent, "../")), root)

    split = "" if reading.needs_labels else split_of_list(stem_of(name)) or ""
    listing = read_listing(name, split, reading, Finder(root, gather))
    reading.accept(listing.trial, True)
    reading.doubts += listing.trial.doubts
    for row in listing.rows:
        folder = name_of(folder_of(row.source)) or root.absolute().name
        row.target = folder if reading.keys.by_path == FOLDER else row.target
        row.group = folder if listed(reading.keys.group) == [FOLDER] else row.group
    return listing.rows


def _of_folder(reading: Reading) -> list[Row]:
    found = inventory(reading)
    faults = [found.faults[file] for file in found.leading if file in found.faults]
    if faults or not any(listing.has_labels for listing in found.listings):
        lacking = f"No table of {reading.path} labels its files; leave out data.layout."
        raise next(iter([*faults, *found.faults.values()]), ToughenError(lacking))
    own, used = _joined(found, reading)
    found.accept(used, True, reading)
    by_path = {row.source: row for row in found.by_path}
    _count_overruled(own, by_path, reading)
    for row, place in ((row, by_path[row.source]) for row in own if row.source in by_path):
        fill(row, Row("", None, split_of(place.split) or "", place.fold, place.group))
    _count_unlisted(own, found, reading)
    return own


def _joined(found: Inventory, reading: Reading) -> tuple[list[Row], list[Listing]]:
    """Tables named after splits are the data set. Others add folds, groups and true labels."""
    useful = _useful(found)
    main = [one for one in useful if one.file in found.leading] or ([] if useful[1:] else useful)
    reading.doubts += [doubt for one in main or useful for doubt in one.trial.doubts]
    if not main:
        return list(merged(useful).values()), useful
    own = [row for one in main for row in one.rows]
    return own, main + [one for one in useful if one not in main and _adds(one, own)]


def _useful(found: Inventory) -> list[Listing]:
    """A table that raises a doubt is passed over, unless no other has labels."""
    sure = [one for one in found.listings if not one.trial.doubts or one.file in found.leading]
    useful = [one for one in sure if one.says_anything]
    return useful if any(one.has_labels for one in useful) else found.listings


def _adds(listing: Listing, own: list[Row]) -> bool:
    """A table of predictions must not be taken for the test labels."""
    others, is_true = {row.source: row for row in listing.rows}, TRUTH.search(stem_of(listing.file))
    added = False
    for row, new in ((row, others[row.source]) for row in own if row.source in others):
        before = row.target, row.fold, row.group
        fill(row, Row("", new.target if is_true else None, "", new.fold, new.group))
        added |= before != (row.target, row.fold, row.group)
    return added


def _count_overruled(own: list[Row], by_path: dict[str, Row], reading: Reading) -> None:
    labels = {row.target for row in own} - {None, ""}
    pairs = ((by_path[row.source].target, row.target) for row in own if row.source in by_path)
    if count := sum(folder in labels and label not in (None, folder) for folder, label in pairs):
        reading.note(f"{count:,} files lie in the folder of another class than their table's.")


def _count_unlisted(own: list[Row], found: Inventory, reading: Reading) -> None:
    """A split's folder of which the tables name nothing, as in a competition, isn't a loss."""
    named = {row.source for row in own}
    splits = {row.split for row in found.by_path if row.source in named}
    lost = [row.source not in named for row in found.by_path if row.split in splits]
    if not found.leading:
        finding = f"No table or list of {reading.path} labels most of its files"
        reading.require_kept(sum(lost), len(lost), finding, "Add them, set data.path to the table")
    if left := sum(file not in named for file in sample_files(reading)):
        reading.note(f"{left:,} files that no table or list names were left out.")


LAYOUT = Layout(NAME, fits, rows)
