"""What adapters share whose samples are files to decode: images, video and audio."""

import hashlib
from abc import abstractmethod
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from os.path import expanduser
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from torch import Tensor

from toughen.core import Adapter, Samples, Splits, ToughenError, Unlabelled

from ..classes import first_few
from ..division import Division
from ..groups import linked
from ..keys import ignored_keys
from ..outside.whole import Whole
from ..targets.labeller import Labeller
from .cache import Cache, Decoded, cache_folder
from .embedded import is_embedded, list_embedded
from .entries import Entry, Reading
from .listings import Listing, list_files

Facts = Mapping[str, Any]
Item = TypeVar("Item")

MOST_INSPECTED = 64
BAD_FILES = "Fix or remove them and any list that names them, or set data.skip_bad=true."


def spread_out(items: Sequence[Item]) -> Sequence[Item]:
    """A few of the items, evenly spread."""
    return items[:: 1 + len(items) // MOST_INSPECTED]


def _size(files: Sequence[Path]) -> int:
    return sum(file.stat().st_size for file in files)


def _content(files: Sequence[Path], sizes: Collection[int]) -> Hashable:
    """A hash of one sample's files. They aren't read unless they have one of these `sizes`."""
    if _size(files) not in sizes:
        return None
    digests = []
    for file in files:
        with file.open("rb") as stream:
            digests.append(hashlib.file_digest(stream, "sha256").digest())
    return tuple(digests)


class Media(Adapter):
    """Lists the files, decodes each once, and names all bad ones together."""

    kind: ClassVar[str]  # The adapter's name.
    noun: ClassVar[str]  # What its samples are called in messages.
    suffixes: ClassVar[Collection[str]]
    _later_keys: ClassVar[Sequence[str]] = (
        *("label", "group", "split", "fold", "name", "config"),
        "same_groups",
    )

    def __init__(
        self,
        path: Path | None,
        skip_bad: bool,
        cache: Path | None,
        encoding: str,
        label: str | Sequence[str] | None,
        division: Division,
        name: str | None,
        config: str | None,
    ) -> None:
        self.label = [label] if isinstance(label, str) else list(label or ())
        self.path = path and Path(expanduser(path))
        self.skip_bad, self.encoding = skip_bad, encoding
        self.division, self.name, self.config = replace(division, skip_bad=skip_bad), name, config
        self.folder = Path(expanduser(cache)) if cache else cache_folder(self.kind)

    @abstractmethod
    def survey(self, files: Sequence[Path]) -> Facts:
        """The data's facts, such as the size to decode at, from some of its training files."""

    @abstractmethod
    def cache(self, facts: Facts) -> Cache: ...

    @abstractmethod
    def samples(
        self, arrays: list[Decoded], labels: list[int], groups: Tensor, facts: Facts
    ) -> Samples: ...

    def remarks(self, arrays: list[Decoded], facts: Facts) -> list[str]:
        """Notes on what decoding did to the files."""
        return []

    def listing(self, path: Path, reading: Reading) -> Listing:
        return list_files(path, reading)

    def group(self, entry: Entry) -> str | None:
        return entry.mark.group or None

    def source(self, entry: Entry) -> str | None:
        """What a test sample mustn't share with a training sample."""
        return self.group(entry)

    def read(self) -> Splits:
        return self.read_for("", None)

    def read_for(self, model: str, facts: Facts | None) -> Splits:
        reading, source = self._reading(facts, bare=False), Path(self.path or self.name or "")
        (entries, notes), labeller = self._listed(reading), reading.labeller
        sides = reading.division.sides([entry.mark for entry in entries], source, notes)
        listed = [[entries[row] for row in rows] for rows in sides]
        if facts is None:
            facts = self.survey([entry.path for entry in spread_out(listed[0])])
            facts = {**facts, **reading.division.facts}
        cache = self.cache(facts)
        decoded, faults = cache.fill([e.path for e in listed[0] + listed[1]], self.progress)
        train, test = ([entry for entry in side if entry.path in decoded] for side in listed)
        if faults and not (self.skip_bad and train and (test or not listed[1])):
            raise cache.error(faults, "Too few are left." if self.skip_bad else BAD_FILES)
        notes += self._losses(listed, train, test, labeller)
        groups = [list(map(self.source, side)) for side in (train, test)]
        if not test:
            given = labeller.strata([entry.label for entry in train])
            reading.division.require_separable(groups[0], given, source)
        leaks = reading.division.leaks(groups[0], groups[1], self.noun)
        notes += labeller.remarks([entry.label for entry in train], source)
        notes += self.remarks(list(decoded.values()), facts)
        classes, parts = labeller.classes(entry.label for entry in train), []
        for own in filter(None, (train, test)):
            labels = [entry.label for entry in own]
            part = self._part(own, labeller.numbers(labels, classes, source), decoded, facts)
            parts.append(labeller.attach(part, labels, classes, source))
        kind = labeller.kind or "classes"
        return Splits(parts[0], parts[1] if test else None, classes, facts, notes, kind, leaks)

    def read_all(self, model: str, facts: Facts | None, test_only: bool = False) -> Splits:
        reading = self._reading(None, bare=True)
        reading = replace(reading, division=(division := reading.division.as_audited(facts)))
        entries, notes = self._listed(reading)
        items, source = [(entry, entry.mark) for entry in entries], self.path or self.name
        whole = Whole.marked(
            items, lambda e: e.label, test_only, reading.labeller, division, source
        )
        files = [entry.path for entry in whole.items]
        facts = facts or {**self._facts_for(model, spread_out(files)), **self.division.facts}
        cache = self.cache(facts)
        decoded, faults = cache.fill(files, self.progress)
        if faults and not (self.skip_bad and decoded):
            raise cache.error(faults, "Too few are left." if self.skip_bad else BAD_FILES)
        if faults:
            notes.append(f"{len(faults):,} missing or unreadable files were skipped.")
            whole = replace(whole, rows=[row for row in whole.rows if row[1].path in decoded])
        notes += [self._preprocessing(facts), *self.remarks(list(decoded.values()), facts)]
        sizes = {_size(cache.parts(entry.path)) for entry in whole.tested}
        leaks = whole.leaks(self.source, lambda e: _content(cache.parts(e.path), sizes), self.noun)
        samples = self._part(whole.items, whole.numbers, decoded, facts)
        return whole.splits(samples, facts, notes, leaks)

    @abstractmethod
    def _facts_for(self, model: str, files: Sequence[Path]) -> Facts:
        """As `survey`, but for what a trained model takes, as far as it tells."""

    @abstractmethod
    def _preprocessing(self, facts: Facts) -> str:
        """A note on what becomes of a file before the model sees it."""

    def read_new(self, path: Path, classes: Sequence[str], facts: Facts) -> Unlabelled:
        decoded, faults = self.cache(facts).fill([path], self.progress)
        if faults:
            raise ToughenError(f"{path} can't be used ({faults[path]}); give {self.kind} files.")
        notes = self.remarks([decoded[path]], facts)
        return Unlabelled(self._part([Entry(path, "")], [0], decoded, facts), notes)

    def existing_path(self) -> Path:
        if self.path is None:
            raise ToughenError(
                f"data.path has no value; set it to a folder of {self.noun} or a table of them, "
                "or set data.name to a data set on the Hugging Face hub."
            )
        if not self.path.exists():
            raise ToughenError(f"There is no file or folder {self.path.absolute()}; fix data.path.")
        return self.path

    def _reading(self, facts: Facts | None, bare: bool) -> Reading:
        labeller, division = Labeller(self.target_kind), self.division.as_trained(facts)
        return Reading(self.suffixes, self.encoding, self.label, labeller, division, bare)

    def _listed(self, reading: Reading) -> Listing:
        if self.path is None and self.name:
            return list_embedded(self.name, self.config, reading, self.folder / "files")
        if is_embedded(path := self.existing_path()):
            entries, notes = list_embedded(path, None, reading, self.folder / "files")
        else:
            entries, notes = self.listing(path, reading)
        labeller, wanted = reading.labeller, self.label and not reading.by_path
        if entries[0].label and not labeller.used and (wanted or not labeller.of_classes):
            raise ToughenError(
                f"The {self.noun} take their classes from their folders or names. For data.label, "
                "numeric targets or several labels, add a table of paths and labels."
            )
        reading.division.require_marks([entry.mark for entry in entries], path)
        return entries, notes + ignored_keys(
            "data.path is read instead", name=self.name, config=self.config
        )

    def _part(
        self, entries: list[Entry], labels: list[int], decoded: dict[Path, Decoded], facts: Facts
    ) -> Samples:
        # Samples of one source look alike, as do copies, so no split made here may separate them.
        arrays = [decoded[entry.path] for entry in entries]
        groups = linked([self.group(entry) for entry in entries], [a.sha256 for a in arrays])
        files = [entry.name or self._shown(entry.path) for entry in entries]
        sources = [self.source(entry) or "" for entry in entries]
        return self.samples(arrays, labels, groups, facts).with_places(file=files, group=sources)

    def _shown(self, file: Path) -> str:
        """From the data's folder, if it lies there."""
        root = self.path.parent if self.path and self.path.is_file() else self.path
        return (file.relative_to(root) if root and root in file.parents else file).as_posix()

    def _losses(
        self, listed: list[list[Entry]], train: list[Entry], test: list[Entry], labeller: Labeller
    ) -> list[str]:
        skipped = sum(map(len, listed)) - len(train) - len(test)
        notes = [f"{skipped:,} missing or unreadable files were skipped."] if skipped else []
        if lost := len(listed[1]) - len(test):
            notes.append(f"That leaves {len(test):,} of the {len(test) + lost:,} test {self.noun}.")
        gone = sorted({e.label for e in listed[0]} - {e.label for e in train})
        if gone and labeller.of_classes:
            notes.append(f"These classes have no training {self.noun} left: {first_few(gone)}.")
        return notes
