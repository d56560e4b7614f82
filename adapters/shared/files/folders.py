"""What the folders of a file's path say: its split, its fold and its class."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from toughen.core import ToughenError

from ..classes import first_few
from ..division import SOURCES, Division, Mark, fold_name
from ..splits import cut_split, split_among_words, split_of
from .entries import FOLDER, Entry, Reading, files_under

FOLD = re.compile(r"(k|cv)?[\W_]*fold[\W_]*\d+", re.IGNORECASE)
SOURCE = re.compile(rf"({SOURCES}|speaker|spk|actor|subj?|signer)[\W_]*\d+", re.IGNORECASE)
CONTENTS = "(jpeg)?images?|imgs?|photos|jpe?g|png|audios?|wavs?|recordings|videos?|clips|frames"
CONTAINER = re.compile(
    rf"(.*[\W_](?=audio|images|videos))?({CONTENTS}|data(set)?|files|samples|raw|records)"
    r"([\W_]*\d+)?|(.*[\W_])?(part|shard|chunk|batch)[\W_]*\d+",
    re.IGNORECASE,
)
METADATA = re.compile(
    r"meta([\W_]?data)?|annot\w*|labels?|masks?|segmentations?|(data_?)?splits?|lists?|imagesets"
    r"|.*ground[\W_]?truth|.*setup|csvs?|tables?|info",
    re.IGNORECASE,
)
MASKS = r"masks?|seg(mentations?)?|gt|ground[\W_]?truth"
MASK_OF = re.compile(rf"(.+?)[\W_]({MASKS})([\W_]\d+)?", re.IGNORECASE)
NOISE = re.compile(r"_.*(background|noise).*", re.IGNORECASE)

Tree = dict[str, list[Path]]


@dataclass
class Folders:
    """Reads the paths of the samples under `root`.

    Attributes:
        strays: The folders that lie beside those of the splits.
    """

    root: Path
    reading: Reading
    notes: list[str] = field(default_factory=list)
    strays: list[Path] = field(default_factory=list)

    def entries(self, files: Sequence[Path]) -> list[Entry]:
        masks = _masks(files, self.root) if self.reading.division.annotated else set()
        if masks and self.reading.by_path != FOLDER:
            self.notes.append(
                f"{len(masks):,} files such as {min(masks).relative_to(self.root).as_posix()} are "
                f"taken for masks, and were left out; data.label={FOLDER} keeps them."
            )
            files = [file for file in files if file not in masks]
        return list(self._under(self.root, files, Mark()))

    def _under(self, folder: Path, files: Sequence[Path], mark: Mark) -> Iterator[Entry]:
        tree, annotated = _tree(folder, files), self.reading.division.annotated
        yield from (Entry(file, "", mark) for file in tree.pop("", ()))
        if annotated and self.reading.by_path != FOLDER:
            self._prune(tree)
        nested = {name for name in tree if any(f.parent.parent != folder for f in tree[name])}
        splits = {} if mark.split else _splits(tree, nested, self.reading)
        for name, own in tree.items():
            inner: Mark | None = None
            if splits:
                inner = mark._replace(split=splits.get(name, ""))
                self.strays += [] if name in splits else [folder / name]
            elif annotated:
                inner = self._passed(folder, name, tree, name in nested, mark)
            if inner is None:
                yield from self._of_class(folder / name, own, mark)
            else:
                yield from self._under(folder / name, own, inner)

    def _of_class(self, folder: Path, files: Sequence[Path], mark: Mark) -> Iterator[Entry]:
        """A class may have a folder of its own for each split."""
        tree, label = _tree(folder, files), unicodedata.normalize("NFC", folder.name)
        splits = {name: split_of(name) or "" for name in tree}
        if mark.split or not (self.reading.division.annotated and all(splits.values())):
            return (Entry(file, label, mark) for file in files)
        return (Entry(f, label, mark._replace(split=splits[n])) for n in tree for f in tree[n])

    def _passed(self, folder: Path, name: str, tree: Tree, nested: bool, mark: Mark) -> Mark | None:
        """The mark of the files in a folder that is no class, or None if it is one."""
        if self.reading.division.group == FOLDER and len(tree) > 1 and not mark.group:
            return mark._replace(group=name)
        if self.reading.by_path == FOLDER and not nested:
            return None
        if all(map(FOLD.fullmatch, tree)):
            return mark._replace(fold=fold_name(re.sub(r"\D", "", name)))
        # An archive unpacks to one folder. Within a split, that may as well be its only class.
        wrapper = len(tree) == 1 and nested and (not mark.split or name == folder.name)
        wrapper &= not self.reading.bare or len(_tree(folder / name, tree[name])) > 1
        return mark if wrapper or _are_containers(tree) else None

    def _prune(self, tree: Tree) -> None:
        """Masks beside a folder of samples, and noise to mix in, are no classes."""
        described = [name for name in tree if METADATA.fullmatch(name)]
        rest = [name for name in tree if name not in described]
        beside = _are_containers(rest) or (len(rest) > 1 and all(map(split_of, rest)))
        for name in [*(described if beside else ()), *filter(NOISE.fullmatch, tree)]:
            self.notes.append(
                f"The folder {name} is taken for no class, so its {len(tree.pop(name)):,} files "
                f"were left out; data.label={FOLDER} keeps it."
            )


def are_classes(labels: Collection[str]) -> bool:
    """Whether the names of these folders could well be what a model is to learn."""
    holds_a_split = any(CONTAINER.fullmatch(name) and split_among_words(name) for name in labels)
    return len(labels) > 1 and not (holds_a_split or all(map(SOURCE.fullmatch, labels)))


def vetted(labels: Collection[str], root: Path, division: Division) -> list[str]:
    """Refuse class folders that can't be classes, and note those that may not be."""
    names, keep = sorted(labels), f"If they are the classes, set data.label={FOLDER}."
    splits = {split_of(name) for name in names}
    splits |= among if all(among := set(map(split_among_words, names))) else set()
    if {"train", "test"} <= splits or {"train", "validation"} <= splits:
        raise ToughenError(
            f"The folders {first_few(names)} in {root} look like splits of the data, not classes. "
            f"Give each class a folder in each split, or add a table of files and labels. {keep}"
        )
    if division.guarded and len(names) > 1 and all(map(SOURCE.fullmatch, names)):
        raise ToughenError(
            f"The folders {first_few(names)} in {root} look like speakers or subjects. Add a "
            "table of files and labels or, if each has class folders of its own, set "
            f"data.group={FOLDER}. {keep}"
        )
    odd = [n for n in names if any(kind.fullmatch(n) for kind in (FOLD, CONTAINER, METADATA))]
    note = f"{first_few(odd)} is taken for a class, though it is named like a fold or a container."
    return [f"The folder {note}"] if odd else []


def other_kinds(root: Path, entries: Sequence[Entry], suffixes: Collection[str]) -> list[str]:
    """A note on the files in class folders that are no samples."""
    folders = {entry.path.parent for entry in entries if entry.label}
    files = (file for file in files_under(root) if file.parent in folders)
    ignored = Counter(f.suffix.lower() or "no suffix" for f in files)
    kinds = [f"{n:,} with {kind}" for kind, n in ignored.most_common() if kind not in suffixes]
    note = f"Files of other kinds in the class folders were ignored: {', '.join(kinds[:5])}."
    return [note] if kinds else []


def _masks(files: Sequence[Path], root: Path) -> set[Path]:
    """As x_mask.png is beside x.png, and a class's masks/ beside its images/."""
    plain, folders = {file.with_suffix("") for file in files}, {file.parent for file in files}
    held = {f.parent for f in folders if CONTAINER.fullmatch(f.name)} - {root}
    apart = {f for f in folders if f.parent in held and re.fullmatch(MASKS, f.name, re.IGNORECASE)}
    return {
        file
        for file in files
        if file.parent in apart
        or ((match := MASK_OF.fullmatch(file.stem)) and file.parent / match[1] in plain)
    }


def _tree(folder: Path, files: Sequence[Path]) -> Tree:
    """The files by the folder that they lie under, with "" for those in this one."""
    tree, depth = dict[str, list[Path]](), len(folder.parts)
    for file in files:
        tree.setdefault(file.parts[depth] if len(file.parts) > depth + 1 else "", []).append(file)
    return tree


def _are_containers(names: Collection[str]) -> bool:
    """Several must be parts of one whole, since audio and video could be two classes."""
    kinds = {re.sub(r"\d+", "", cut_split(name)[1]) for name in names}
    return len(kinds) == 1 and all(map(CONTAINER.fullmatch, names))


def _splits(tree: Tree, nested: Collection[str], reading: Reading) -> dict[str, str]:
    """The folders that are splits. A class may be called train, or bullet_train."""
    exact = {name: split for name in tree if (split := split_of(name))}
    if not reading.division.annotated:
        return exact if any(exact[n] == "train" for n in exact.keys() & nested) else {}
    loose = {name: split for name in tree if (split := split_among_words(name))} | exact
    alike = len({re.sub(r"\d+", "", cut_split(name)[1]) for name in loose}) == 1
    if any(exact[name] == "train" for name in exact.keys() & nested):
        return loose if alike else exact
    paired = alike and len(set(loose.values())) > 1
    if paired and "train" in loose.values() and loose.keys() <= set(nested):
        return loose
    whole = len(loose) == len(tree) and (paired or all(n in exact or n in nested for n in tree))
    return loose if whole and (reading.bare or "train" in loose.values()) else {}
