"""Finds the splits of a data set: in a table, a folder of tables, class folders, or on the hub."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from toughen.core import ToughenError

from ..shared.classes import class_name, first_few
from ..shared.division import UNUSED, Mark
from ..shared.files.entries import FOLDER, Reading, files_under
from ..shared.files.folders import vetted
from ..shared.files.listings import list_files
from ..shared.files.tables import names_files
from ..shared.hub import is_saved, load_splits
from ..shared.keys import ignored_keys
from ..shared.limits import require_length
from ..shared.outside.whole import NO_LABELS, UNSPLIT, is_training
from ..shared.splits import by_split, children, split_among_words, split_of, split_of_list
from ..shared.tables.formats import (
    OTHERS,
    SPREADSHEETS,
    SUFFIXES,
    read_text,
    suffix_of,
    unpacked_first,
)
from ..shared.tables.table import Table, column_key
from .columns import Columns, Passage, from_features
from .lines import labelled_lines, lines_beside_labels

SPLITS = {"validation": "dev"}


@dataclass
class Corpus:
    """Samples by split. `order` is that of the classes, if the data itself numbers them."""

    source: str
    columns: Columns
    encoding: str
    splits: dict[str, list[Passage]] = field(default_factory=dict)
    order: list[str] | None = None
    notes: list[str] = field(default_factory=list)

    def add(self, split: str, table: Table) -> None:
        """The first table sets the layout that later ones follow."""
        found = self.columns.read(table, {row.label or "" for row in self.splits.get("train", [])})
        for row in found.rows:
            self.splits.setdefault(row.mark.split or split, []).append(row)
        self.columns = replace(self.columns, trained=self.columns.trained or found.layout)
        self.order = self.order or found.order
        self.notes += found.notes

    @property
    def training(self) -> list[Passage]:
        names = [name for name in self.splits if name == UNSPLIT or is_training(name)]
        return [row for name in names for row in self.splits[name]]

    def divide(self, needed: bool) -> None:
        """One fold becomes the test split, if that is asked for, or one is `needed`."""
        division = self.columns.division
        rows = [(name, row) for name, own in self.splits.items() for row in own]
        replace(division, split=None).require_marks([row.mark for _, row in rows], self.source)
        if any(row.label for _, row in rows):
            rows = [(name if row.label else UNUSED, row) for name, row in rows]
        marks = [row.mark._replace(split=name) for name, row in rows]
        if division.fold is not None or (needed and any(mark.fold for mark in marks)):
            names = division.folded(marks, self.source, self.notes)
            self.splits = {}
            for name, (before, row) in zip(names, rows, strict=True):
                if UNUSED not in (name, before):
                    self.splits.setdefault(name, []).append(row)

    def train_and_test(self, split: str | None) -> tuple[list[Passage], list[Passage]]:
        """The training samples, and those of the split to report on, if there is one."""
        if "train" not in self.splits:
            raise ToughenError(
                f"{self.source} has no training samples. Mark some as train or, to evaluate on "
                "all of them, remove the marks and set data.split=all."
            )
        splits = {name: self._labelled(name) for name in self.splits}
        if not splits["train"]:
            raise ToughenError(
                f"{self.source} has no labels, as with GLUE's test split. Use its dev split, or "
                "name the column of labels with data.label."
            )
        usable = [name for name in splits if splits[name] and name != "train"]
        if split is None or "split" in self.columns.division.found:
            name: str | None = next((n for n in ("test", "validation") if n in usable), None)
            self._explain(name, usable)
            return splits["train"], splits[name] if name else []
        name = "train" if split == "all" and not usable else split_of(split) or split
        if not name or not splits.get(name):
            fault = f"{self.source} has no {split} split"
            if name in splits:
                fault = f"The {split} split of {self.source} has no labels"
            choices = " or ".join(f"data.split={SPLITS.get(n, n)}" for n in usable or ["all"])
            raise ToughenError(f"{fault}; set {choices}.")
        return splits["train"], splits[name]

    def everything(self, split: str | None) -> dict[str, list[Passage]]:
        """Every split, or the one that is asked for. GLUE's hidden labels count as none."""
        hidden = [name for name, rows in self.splits.items() if {r.label for r in rows} == {"-1"}]
        found = self.splits | {n: [r._replace(label=None) for r in self.splits[n]] for n in hidden}
        if self.columns.division.fold is not None:
            split = "test"
        elif split in (None, "all") or "split" in self.columns.division.found:
            return found
        if (name := split_of(split or "") or split) not in found:
            known = " or ".join(f"data.split={SPLITS.get(n, n) or 'all'}" for n in found)
            raise ToughenError(f"{self.source} has no {split} split; set {known}.")
        return {name: found[name]}

    def _labelled(self, name: str) -> list[Passage]:
        """GLUE marks a hidden label as −1, but that is a class if training has it among others."""
        rows, trained = self.splits[name], {row.label for row in self.splits["train"]}
        if {row.label for row in rows} == {"-1"} and ("-1" not in trained or len(trained) == 1):
            return []
        kept = [row for row in rows if row.label is not None]
        if kept and (lost := len(rows) - len(kept)):
            finding = f"Most {name} samples of {self.source} have no label"
            self.columns.division.require_kept(lost, len(rows), finding, "Check data.label")
            self.notes.append(f"{lost:,} {name} samples have no label, and were left out.")
        return kept

    def _explain(self, reported: str | None, usable: list[str]) -> None:
        if "test" in self.splits and reported != "test":
            self.notes.append("The test split has no labels, so it wasn't used.")
        if reported == "validation":
            self.notes.append("The dev split serves as the test split.")
        for name in (SPLITS.get(name, name) for name in usable if name != reported):
            self.notes.append(f"The {name} split wasn't used; data.split={name} reports on it.")


def from_path(path: Path, columns: Columns, encoding: str, whole: bool = False) -> Corpus:
    """With `whole`, the data needs neither a training split nor labels."""
    if not path.exists():
        raise ToughenError(f"There is no file or folder {path.absolute()}; fix data.path.")
    corpus = Corpus(str(path), columns, encoding)
    if is_saved(path):
        return _add_datasets(corpus, load_splits(path, None), whole)
    inside = children(path) if path.is_dir() else [path]
    kinds, annotated = (*SUFFIXES, *SPREADSHEETS), columns.division.annotated
    tables = [f for f in inside if f.is_file() and suffix_of(f) in kinds]
    tables = unpacked_first([f for f in tables if not f.name.startswith("~$")])
    folders = [f for f in inside if f.is_dir() and _documents(f)]
    if annotated and folders and (listed := _listed(path, corpus, whole)):
        return listed
    if len(folders) == 1 and not (tables or whole or by_split(folders)):  # As its archive unpacks.
        return from_path(folders[0], columns, encoding, whole)
    nested = [f for f in folders if annotated and any(child.is_dir() for child in children(f))]
    lone = [path] if path.is_file() else [t for t in tables if suffix_of(t) != ".txt"]
    unsplit = _split_in_name(path) if whole else "train"
    if whole and path.is_file() and suffix_of(path) == ".txt" and not _is_table(path, corpus):
        lines = filter(None, map(str.strip, read_text(path, encoding).split("\n")))
        corpus.splits[unsplit] = [Passage((line,)) for line in lines]
    elif "train" in (named := by_split(tables)) or (whole and named):
        _add_tables(corpus, named)
        for file in (file for file in lone if not by_split([file])):
            corpus.notes.append(f"{file.name} isn't named train, dev or test, so it wasn't read.")
    elif (
        "train" in (named := by_split(folders))
        or (whole and named)
        or (len(named := by_split(nested, among_words=True)) > 1 and "train" in named)
    ):
        _add_folders(corpus, named)
    elif len(lone) == 1 and len(folders) < 2:
        _add_tables(corpus, {unsplit: lone})
    elif len(folders) > (0 if whole else 1):
        _add_folders(corpus, {unsplit: [path]})
        if annotated and columns.label != FOLDER:
            corpus.notes += vetted([folder.name for folder in folders], path, columns.division)
        if lone:
            corpus.notes.append(f"The folders give the labels; {lone[0].name} wasn't read.")
    elif "train" in (named := _by_any_word(inside)) or (
        whole and columns.division.guarded and len(named) > 1
    ):
        _add_tables(corpus, named)
        corpus.notes.append(f"Read {first_few([f.name for own in named.values() for f in own])}.")
    elif whole and lone:
        _add_tables(corpus, {unsplit: lone})
    elif whole and tables:
        corpus.splits[unsplit] = [Passage((text,)) for text in _texts_in(tables, encoding)]
    else:
        raise ToughenError(
            f"{path} has neither a table named train nor class folders of .txt files; set "
            "data.path to one table, or to a folder with train.csv and test.csv. It holds "
            f"{first_few([file.name for file in inside]) or 'nothing'}."
        )
    return corpus


def _split_in_name(path: Path) -> str:
    """As in test/ and reviews_train.csv."""
    stem = path.name.partition(".")[0]
    return split_of(stem) or (path.is_file() and split_of_list(stem)) or UNSPLIT


def _by_any_word(inside: list[Path]) -> dict[str, list[Path]]:
    """As in reviews_train.csv, cooking.valid and train_5500.label."""
    found: dict[str, list[Path]] = {}
    for file in unpacked_first([f for f in inside if f.is_file() and suffix_of(f) not in OTHERS]):
        if split := split_among_words(file.name):
            found.setdefault(split, []).append(file)
    return found


def _documents(folder: Path) -> list[Path]:
    """Those that end in .txt or, in a folder without any, those that are only numbered."""
    files = list(files_under(folder))
    numbered = [file for file in files if file.name.isdecimal()]
    return [file for file in files if file.suffix.lower() == ".txt"] or numbered


def _listed(path: Path, corpus: Corpus, whole: bool) -> Corpus | None:
    """If a table names the files of the texts."""
    columns, files = corpus.columns, [f for f in files_under(path, [".txt"]) if f.parent != path]
    label = [name for name in (columns.label, *columns.further) if name]
    reading = Reading([".txt"], corpus.encoding, label, columns.labeller, columns.division, whole)
    reading = replace(reading, gather=lambda _: files)
    if not names_files(path, files, reading):
        return None
    entries, corpus.notes = list_files(path, reading)
    texts = _texts_in([entry.path for entry in entries], corpus.encoding)
    for entry, text in zip(entries, texts, strict=True):
        row = Passage((text,), entry.label or None, entry.mark, entry.path.name)
        corpus.splits.setdefault(entry.mark.split or (UNSPLIT if whole else "train"), []).append(
            row
        )
    return corpus


def from_hub(
    name: str, config: str | None, columns: Columns, encoding: str, whole: bool = False
) -> Corpus:
    return _add_datasets(Corpus(name, columns, encoding), load_splits(name, config), whole)


def _is_table(path: Path, corpus: Corpus) -> bool:
    """Whether a .txt file has columns, and not a text on each line."""
    lines = [line for line in read_text(path, corpus.encoding).split("\n") if line.strip()][:100]
    header = set(map(column_key, re.split(r"[\t,;|]", lines[0]))) if lines else set()
    tabbed, columns = all("\t" in line.strip() for line in lines), corpus.columns
    lined = columns.label != NO_LABELS and labelled_lines(path, corpus.encoding)
    return tabbed or header <= columns.names | columns.others or bool(lined)


def _add_datasets(corpus: Corpus, splits: dict[str, Any], whole: bool) -> Corpus:
    recoded = corpus.encoding != "utf-8"
    corpus.notes += ignored_keys("the datasets library decodes the texts", encoding=recoded)
    splits = {name or (UNSPLIT if whole else "train"): data for name, data in splits.items()}
    for name, data in sorted(splits.items(), key=lambda item: split_of(item[0]) != "train"):
        table = from_features(data.with_format(None)[:], data.features, f"{corpus.source} ({name})")
        corpus.add(split_of(name) or name, table)
    return corpus


def _add_tables(corpus: Corpus, files: dict[str, list[Path]]) -> None:
    for split in sorted(files, key=lambda name: name != "train"):
        if len({suffix_of(file) for file in files[split]}) > 1:
            names = " and ".join(file.name for file in files[split])
            raise ToughenError(f"{corpus.source} holds both {names}; move one of them away.")
        if paired := lines_beside_labels(files[split], corpus.encoding):
            corpus.add(split, paired)
            continue
        for file in files[split]:
            corpus.add(split, corpus.columns.load(file, corpus.encoding))


def _add_folders(corpus: Corpus, roots: dict[str, list[Path]]) -> None:
    """A file for each text, as in aclImdb. Files beside the class folders are no samples."""
    if not corpus.columns.labeller.of_classes:
        raise ToughenError("Folders give each text one class; for other targets, give a table.")
    chosen = {key: getattr(corpus.columns, key) for key in ("text", "pair", "label")}
    chosen |= {"label": None} if corpus.columns.label == FOLDER else {}
    corpus.notes += ignored_keys("class folders have no columns", **chosen)
    for split, root in ((split, root) for split, folders in roots.items() for root in folders):
        for folder in (child for child in children(root) if child.is_dir()):
            if folder.name == "unsup":
                corpus.notes.append("The unlabelled texts in unsup weren't used.")
                continue
            files, label = _documents(folder), class_name(folder.name)
            for file, text in zip(files, _texts_in(files, corpus.encoding), strict=True):
                row = Passage((text,), label, Mark(), file.relative_to(corpus.source).as_posix())
                corpus.splits.setdefault(split, []).append(row)


def _texts_in(files: Sequence[Path], encoding: str) -> list[str]:
    texts = {file: read_text(file, encoding).strip() for file in files}
    if empty := ", ".join([str(file) for file, text in texts.items() if not text][:20]):
        raise ToughenError(f"These files hold no text; remove them: {empty}.")
    for file, text in texts.items():
        require_length(text, str(file))
    return [texts[file] for file in files]
