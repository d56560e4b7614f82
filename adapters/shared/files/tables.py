"""Finds the tables and lists of a data set: beside its files, or in a folder of metadata."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from toughen.core import ToughenError

from ..classes import first_few
from ..division import fold_name
from ..sources import rank
from ..splits import by_split, children, split_of, split_of_list
from ..tables.formats import SPREADSHEETS, SUFFIXES, is_delimited, suffix_of, unpacked_first
from .annotations import Annotations, NamesNoFiles, read_annotations
from .entries import FOLDER, Reading
from .finding import Finder
from .folders import METADATA

PROSE = re.compile(r"readme|licen[cs]e|citation|changelog|~\$|.*(sha\d+|md5|check)sum", re.I)
# These never label the files, even where they seem to name some.
LEGEND = re.compile(
    r".*submission.*|class(es|ind|_?names|_?map)|categories|.*label_?(map|names)|.*mapping|words",
    re.IGNORECASE,
)
ABOUT_FILES = re.compile(r"label|annot|meta|split|list|fold|truth|reference|index|database", re.I)
UNREAD = (".xml", ".mat", ".yaml", ".yml", ".pkl", ".h5", ".npy")
# More tables in one folder are each about one sample.
MOST_IN_A_FOLDER, MOST_DEPTH, MOST_BYTES = 64, 3, 2**28


@dataclass
class Tables:
    """Those under a folder.

    Attributes:
        read: Those that name files.
        faults: What is wrong with those that can't be read.
        unread: Those that name none.
        numbered: Whether `data.fold` has chosen among their names.
    """

    root: Path
    read: list[Annotations] = field(default_factory=list)
    faults: dict[Path, ToughenError] = field(default_factory=dict)
    unread: list[Path] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    numbered: str = ""

    def load(
        self, paths: Sequence[Path], reading: Reading, finder: Finder, classes: Collection[str]
    ) -> None:
        splits = _splits(paths, self.root)
        for path in sorted(self._of_one_fold(splits, reading), key=lambda p: splits[p] != "train"):
            readable = suffix_of(path) not in UNREAD and path.stat().st_size < MOST_BYTES
            if LEGEND.fullmatch(path.stem) or not readable:
                self.unread.append(path)
                continue
            try:
                found = read_annotations(path, reading, finder, splits[path], classes)
            except NamesNoFiles:
                self.unread.append(path)
            except ToughenError as error:
                self.faults[path] = error
            else:
                self.read += [found] if found.found else []
                self.unread += [] if found.found else [path]

    def require_read(self, reading: Reading) -> None:
        """Refuse a faulty table that may hold the splits or the groups."""
        read = {found.path.stem for found in self.read}
        for path, error in self.faults.items():
            if path.stem not in read and _may_hold_marks(path, reading):
                raise ToughenError(
                    f"{error} Without {path.name}, splits and groups may be lost; to go by the "
                    f"folders alone, set data.label={FOLDER}."
                ) from error

    def remarks(self) -> list[str]:
        names = sorted(path.relative_to(self.root).as_posix() for path in self.unread)
        note = f"These gave no labels or splits, though they may hold some: {first_few(names)}."
        ignored = [f"The rest was read, and a table was ignored. {e}" for e in self.faults.values()]
        return [*self.notes, *ignored[:3], *([note] if names else [])]

    def _of_one_fold(self, splits: dict[Path, str], reading: Reading) -> list[Path]:
        """Of lists such as train1, test1, train2 and test2, those with one number."""
        numbers = {p: re.findall(r"(?<![\dv])\d\d?(?!\d)", p.stem) for p in splits if splits[p]}
        folds = {path: fold_name(found[-1]) for path, found in numbers.items() if found}
        trained = {fold for path, fold in folds.items() if splits[path] == "train"}
        if len(both := trained & {f for p, f in folds.items() if splits[p] != "train"}) < 2:
            return list(splits)
        self.numbered = reading.division.chosen_fold(both, self.root)
        self.notes.append(f"The lists of fold {self.numbered} were read; data.fold chooses others.")
        return [path for path in splits if folds.get(path, self.numbered) == self.numbered]


def tables_under(root: Path, samples: Collection[Path], depth: int = 0) -> list[Path]:
    """Every file that may be about the samples, less those that go with just one."""
    inside, stems = children(root), {sample.stem for sample in samples if sample.parent == root}
    files = [f for f in inside if f.is_file() and not PROSE.match(f.name)]
    tables = [f for f in files if suffix_of(f) in (*SUFFIXES, *SPREADSHEETS, ".lst")]
    tables = unpacked_first([f for f in tables if f.stem not in stems])
    tables += [f for f in files if suffix_of(f) in UNREAD and ABOUT_FILES.search(f.stem)]
    if len(tables) > MOST_IN_A_FOLDER:
        tables = [table for table in tables if ABOUT_FILES.search(table.stem)][:MOST_IN_A_FOLDER]
    folders = [folder for folder in inside if folder.is_dir() and depth < MOST_DEPTH]
    by_folder: dict[Path, list[Path]] = {}
    for sample in samples:
        if len(sample.parts) > len(root.parts) + 1:
            by_folder.setdefault(root / sample.parts[len(root.parts)], []).append(sample)
    for folder in folders:
        own = by_folder.get(folder, [])
        # Class folders hold no table of the data set.
        if not own or len(by_folder) == 1 or split_of_list(folder.name) or is_metadata(folder):
            tables += tables_under(folder, own, depth + 1) if folder not in samples else []
    return tables


def plain_tables(root: Path) -> tuple[list[Path], bool]:
    """The CSV files beside the samples, and whether they are named after their splits."""
    tables = unpacked_first([f for f in children(root) if suffix_of(f) in (".csv", ".tsv")])
    if "train" in (named := by_split(tables)):
        return [table for own in named.values() for table in own], True
    return tables, False


def names_files(root: Path, samples: Sequence[Path], reading: Reading) -> bool:
    """Whether any table under the folder names most of the samples that it could."""
    tables, finder = Tables(root), Finder(root, lambda: samples)
    probing = replace(reading, label=("folder",), bare=True)
    tables.load(tables_under(root, samples), probing, finder, ())
    return any(2 * found.found > len(found.entries) for found in tables.read)


def is_metadata(folder: Path) -> bool:
    return bool(METADATA.fullmatch(folder.name))


def _may_hold_marks(path: Path, reading: Reading) -> bool:
    """By its name, or by the words of its first line."""
    if split_of_list(path.stem) or not is_delimited(path):
        return bool(split_of_list(path.stem) or ABOUT_FILES.search(path.stem))
    with path.open(encoding="utf-8", errors="replace") as stream:
        names = set(re.findall(r"\w+", stream.readline(10_000).lower()))
    return bool(names & reading.division.names) or any(rank(name) is not None for name in names)


def _splits(paths: Sequence[Path], root: Path) -> dict[Path, str]:
    """By each one's name or its folder's. Beside eval and no train, dev is for training."""
    found = {
        path: split_of_list(Path(path.name.removesuffix(".gz")).stem)
        or (split_of(path.parent.name) if path.parent != root else None)
        or ""
        for path in paths
    }
    stems = {path.stem.lower() for path in paths}
    if {"dev", "eval"} <= stems and "train" not in found.values():
        found |= {p: {"dev": "train", "eval": "test"}.get(p.stem.lower(), found[p]) for p in paths}
    return found
