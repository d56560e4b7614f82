"""What a folder's paths say of its samples, and what its tables and lists say."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from toughen.core import Row, ToughenError

from ..classes import first_few
from ..manifest.columns import fold_name, role_names
from ..manifest.keys import FILE, FOLDER
from ..manifest.reading import Reading, all_files, once, sample_files
from ..manifest.selection import chosen_fold
from ..manifest.sources import IN_A_PATH, rank
from ..splits import by_split, split_among_words, split_of, split_of_list
from ..tables.formats import SPREADSHEETS, SUFFIXES, is_delimited, unpacked_first
from ..tables.header import LABEL_NAMES
from .finding import Finder
from .folders import CONTAINER, METADATA, Tree, rows_by_path, tree_of
from .listing import Listing, NamesNoFiles, read_listing
from .walking import PROSE, folder_of, kind_of, name_of, stem_of

# These never label the files, even where they seem to name some.
LEGEND = re.compile(
    r".*submission.*|class(es|ind|_?names|_?map)|categories|.*label_?(map|names)|.*mapping|words",
    re.IGNORECASE,
)
ABOUT_FILES = re.compile(r"label|annot|meta|split|list|fold|truth|reference|index|database", re.I)
TABLES = (*SUFFIXES, *SPREADSHEETS, ".lst")
UNREAD = (".xml", ".mat", ".yaml", ".yml", ".pkl", ".h5", ".npy")
# More tables in one folder are each about one sample.
MOST_IN_A_FOLDER, MOST_DEPTH, MOST_BYTES = 64, 3, 2**28


@dataclass
class Inventory:
    """`trial` has the notes on the folders.

    Attributes:
        by_path: Each sample as its path describes it.
        listings: The tables and lists that name samples.
        leading: The tables named train, test and so on beside the samples, if train is one.
        faults: What is wrong with those that can't be read.
        unread: Those that name no sample.
    """

    trial: Reading
    by_path: list[Row]
    leading: list[str]
    listings: list[Listing] = field(default_factory=list)
    faults: dict[str, ToughenError] = field(default_factory=dict)
    unread: list[str] = field(default_factory=list)

    @property
    def classes(self) -> set[str]:
        """The names of the class folders, if they could well be what a model is to learn."""
        names = {row.target for row in self.by_path} - {None}
        holds_a_split = any(CONTAINER.fullmatch(name) and split_among_words(name) for name in names)
        return set() if len(names) < 2 or holds_a_split or are_sources(names) else names

    @property
    def names_files(self) -> bool:
        return any(2 * listing.found > len(listing.rows) for listing in self.listings)

    def accept(self, used: Sequence[Listing], labels: bool, reading: Reading) -> None:
        """Keep what the `used` tables have found, and name the others."""
        for trial in (self.trial, *(listing.trial for listing in used)):
            reading.accept(trial, labels)
        if "fold" in self.trial.guesses:
            use_up_fold(reading)
        for file, error in self.faults.items():
            is_copy = stem_of(file) in {stem_of(listing.file) for listing in used}
            if _may_hold_marks(file, reading) and not (is_copy or reading.keys.by_path):
                raise ToughenError(
                    f"{error} Without {name_of(file)}, splits and groups may be lost; to go by the "
                    f"folders alone, set data.label={FOLDER}."
                ) from error
            reading.note(f"The rest was read, and a table was ignored. {error}")
        files = {listing.file for listing in self.listings} - {listing.file for listing in used}
        if names := sorted({*self.unread, *files}):
            reading.note(
                f"These gave no labels or splits, though they may hold some: {first_few(names)}."
            )


def use_up_fold(reading: Reading) -> None:
    """For lists that `data.fold` has chosen among. It then asks for their test split."""
    if reading.keys.fold is not None and reading.purpose == "audit":
        reading.keys.split = reading.keys.split or "test"
    reading.keys.fold = None


def _may_hold_marks(file: str, reading: Reading) -> bool:
    """By its name, or by the words of its first line."""
    if split_of_list(stem_of(file)) or not is_delimited(reading.root / file):
        return bool(split_of_list(stem_of(file)) or ABOUT_FILES.search(stem_of(file)))
    with (reading.root / file).open(encoding="utf-8", errors="replace") as stream:
        names = set(re.findall(r"\w+", stream.readline(10_000).lower())) - LABEL_NAMES
    return bool(names & role_names(reading)) or any(rank(name) is not None for name in names)


def are_sources(names: set[str]) -> bool:
    return len(names) > 1 and all(IN_A_PATH.fullmatch(name.lower()) for name in names)


@once
def inventory(reading: Reading) -> Inventory:
    samples, trial = sample_files(reading), reading.trial()
    tables = list(_tables(all_files(reading), samples)) if reading.path.is_dir() else []
    found = Inventory(trial, rows_by_path(samples, trial), _leading(tables))
    finder, classes = Finder(reading.root, lambda: samples), found.classes
    for file, split in _of_one_fold(_splits(tables), trial).items():
        size = (reading.root / file).stat().st_size
        try:
            if LEGEND.fullmatch(stem_of(file)) or kind_of(file) in UNREAD or size > MOST_BYTES:
                raise NamesNoFiles(file)
            listing = read_listing(file, split, trial, finder, classes)
        except NamesNoFiles:
            found.unread.append(file)
        except ToughenError as error:
            found.faults[file] = error
        else:
            found.listings += [listing] if listing.found else []
            found.unread += [] if listing.found else [file]
            trial.known |= listing.trial.known if split == "train" else {}
    _find_groups(found, finder)
    return found


def _find_groups(found: Inventory, finder: Finder) -> None:
    """Beside a table of labels, one of patients and their ages gives groups, and no labels."""
    unsure = [
        one.trial.doubts or any(rank(name) is not None for name in one.trial.columns)
        for one in found.listings
    ]
    if any(one.has_labels and not doubt for one, doubt in zip(found.listings, unsure, strict=True)):
        for at, one in enumerate(found.listings):
            if unsure[at] and one.file not in found.leading and not found.trial.keys.label:
                again = read_listing(one.file, "", found.trial, finder, None)
                found.listings[at] = again if any(row.group for row in again.rows) else one


def _leading(tables: Sequence[str]) -> list[str]:
    named = by_split(t for t in tables if "/" not in t and kind_of(t) in (".csv", ".tsv"))
    return [table for own in named.values() for table in own] if "train" in named else []


def _tables(files: Sequence[str], samples: Sequence[str]) -> Iterator[str]:
    """Every file that may be about the samples, less those that go with just one."""
    by_folder: dict[str, list[str]] = {}
    for file in files:
        kind = kind_of(file)
        if kind in TABLES or (kind in UNREAD and ABOUT_FILES.search(name_of(file))):
            by_folder.setdefault(folder_of(file), []).append(file)
    tree = tree_of(set(map(folder_of, samples)))
    by_folder = {f: own for f, own in by_folder.items() if _may_hold_tables(f, tree)}
    stems = {(folder_of(f), stem_of(f)) for f in samples if folder_of(f) in by_folder}
    for folder, own in by_folder.items():
        own = [f for f in own if (folder, stem_of(f)) not in stems and not PROSE.match(name_of(f))]
        own = plain_first(own)
        many = len(own) > MOST_IN_A_FOLDER
        yield from [f for f in own if not many or ABOUT_FILES.search(name_of(f))][:MOST_IN_A_FOLDER]


def plain_first(files: list[str]) -> list[str]:
    kept = set(unpacked_first(list(map(Path, files))))
    return [file for file in files if Path(file) in kept]


def _may_hold_tables(folder: str, tree: Tree) -> bool:
    """Class folders hold no table of the data set."""
    names = list(filter(None, folder.split("/")))
    for name in names:
        if name in tree and len(tree) > 1 and not (split_of_list(name) or METADATA.fullmatch(name)):
            return False
        tree = tree.get(name, {})
    return len(names) <= MOST_DEPTH


def _splits(tables: Sequence[str]) -> dict[str, str]:
    """By each one's name or its folder's. Beside eval and no train, dev is for training."""
    found = {t: split_of_list(stem_of(t)) or split_of(name_of(folder_of(t))) or "" for t in tables}
    stems = {table: stem_of(table).lower() for table in tables}
    if {"dev", "eval"} <= set(stems.values()) and "train" not in found.values():
        found = {t: {"dev": "train", "eval": "test"}.get(stems[t], found[t]) for t in tables}
    return dict(sorted(found.items(), key=lambda item: item[1] != "train"))


def _of_one_fold(splits: dict[str, str], reading: Reading) -> dict[str, str]:
    """Of lists such as train1, test1, train2 and test2, those with one number."""
    numbers = {t: re.findall(r"(?<![\dv])\d\d?(?!\d)", stem_of(t)) for t in splits if splits[t]}
    folds = {table: fold_name(found[-1]) for table, found in numbers.items() if found}
    trained = {fold for table, fold in folds.items() if splits[table] == "train"}
    if len(both := trained & {fold for t, fold in folds.items() if splits[t] != "train"}) < 2:
        return splits
    chosen = chosen_fold(both, reading)
    reading.note(f"The lists of fold {chosen} were read; data.fold chooses others.")
    if reading.keys.fold is not None and "test" in splits.values():  # All else is trained on.
        splits = {table: split.replace("validation", "train") for table, split in splits.items()}
    return {table: split for table, split in splits.items() if folds.get(table, chosen) == chosen}


def merged(listings: Sequence[Listing]) -> dict[str, Row]:
    """By its file, a row with all that any of the tables says of it."""
    rows: dict[str, Row] = {}
    for listing in listings:
        for new in listing.rows:
            old = rows.setdefault(new.source, new)
            splits = {old.split, new.split} - {""}
            relabelled = old.target and new.target and old.target != new.target
            if relabelled or ("test" in splits and len(splits) > 1):
                raise ToughenError(
                    f"{listing.file} gives {new.source} another label or split than an earlier row "
                    "or table. Set data.path to the table that is right, or fix the other."
                )
            fill(old, new)
            old.split = max(splits, default="")  # Validation is a part of training.
    return rows


def fill(row: Row, other: Row) -> None:
    """Give a row whatever it lacks and the other has."""
    row.target = row.target or other.target or row.target
    row.split, row.fold = row.split or other.split, row.fold or other.fold
    row.group = row.group or other.group


def by_keys(rows: list[Row], reading: Reading) -> list[Row]:
    """With the labels that `data.label=file` takes from the paths."""
    for row in rows if reading.keys.by_path == FILE else ():
        row.target = stem_of(row.source)
    return rows
