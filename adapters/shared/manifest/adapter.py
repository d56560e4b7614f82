"""The adapter whose subclasses only find their samples and decode them."""

from abc import abstractmethod
from collections import Counter
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from itertools import compress
from os.path import expanduser
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch

from toughen.core import Adapter, Caution, Manifest, Row, Samples, Splits, ToughenError, Unlabelled

from ..class_files import read_classes
from ..classes import first_few
from ..files.walking import kind_of
from ..layouts import edited
from ..networks.declarations import Libraries
from ..splits import split_of
from ..targets.values import add_rare_tags, as_tensor, check_labels, classes_of, settle
from .keys import FILE, Keys, listed
from .leaks import require_separable, shared_groups, shared_samples
from .reading import Layout, Purpose, Reading, all_files
from .selection import HELD_OUT, UNUSED, Sides, for_auditing, for_fine_tuning, for_training
from .sources import blocks_of, group_by_paths, linked

Facts = Mapping[str, Any]
Ranks = Sequence[Sequence[Layout]]
# The guesses that say how a table is written.
WRITTEN = {"separator", "header", "sheet", "decimal"}
ARCHIVES = {".zip", ".tar", ".tgz", ".rar", ".7z"}


@dataclass(eq=False)
class ManifestAdapter(Keys, Adapter):
    """Lists the data as a manifest, of which training, auditing and predicting select rows.

    Attributes:
        layouts: In ranks, the most particular first. The first rank in which any fits decides.
        suffixes: Those of the files that are each a sample.
        noun: What its samples are called in messages.
        usual: What to give it, for the error when no layout fits.
    """

    layouts: ClassVar[Ranks]
    suffixes: ClassVar[Collection[str]] = ()
    noun: ClassVar[str] = "samples"
    usual: ClassVar[str] = "Check data.path"

    @abstractmethod
    def decode(self, rows: list[Row], labels: list[int], facts: Facts, reading: Reading) -> Samples:
        """The samples of these rows, with these class numbers. `groups` may be left unset."""

    def survey(self, rows: list[Row], reading: Reading) -> Facts:
        """The facts that decoding needs, such as a size, from any training rows."""
        return reading.trained or {}

    def gather(self, files: list[str], root: Path) -> list[str]:
        """Those of a folder's files that may each be a sample."""
        return [file for file in files if kind_of(file) in self.suffixes]

    def load(self, rows: list[Row], reading: Reading) -> list[Row]:
        """Read the rows that are whole files, if their content is needed before they are split."""
        return rows

    def usable(self, sides: Sides, facts: Facts, reading: Reading) -> Sides:
        """The selected rows, less any that can't be decoded or would overlap."""
        return sides

    def completed(self, splits: Splits, sides: Sides, reading: Reading) -> Splits:
        """With the facts that follow from the decoded samples or from the classes."""
        return splits

    def identity(self, row: Row) -> Hashable:
        """What copies of a sample have in common, as do the rows that each give it one label."""
        return row.source, row.part, row.first

    def count_copies(self, sides: Sides, facts: Facts, reading: Reading) -> int:
        """How many test rows repeat a training row."""
        trained = set(map(self.identity, sides.train))
        return sum(self.identity(row) in trained for row in sides.test)

    def leaks(self, sides: Sides, reading: Reading) -> list[Caution]:
        return shared_groups(*sides, self.noun, reading)

    def rows(self) -> list[Row]:
        reading = self._reading("audit", "", None)
        with reading.asking():
            return self._listed(reading)

    def read(self) -> Splits:
        return self.read_for(next(iter(self.models), ""), None)

    def read_for(self, model: str, facts: Facts | None) -> Splits:
        reading = self._reading("train" if facts is None else "evaluate", model, facts)
        with reading.asking():
            rows = self._listed(reading)
            sides = for_training(rows, reading)
            if facts is None:
                check_labels(sides.train, reading, stated=self.target_kind is not None)
            if facts is None and not sides.test:
                require_separable(sides.train, reading)
        add_rare_tags(*sides, reading)
        found = self.survey(sides.train, reading)
        sides = self.usable(sides, found, reading)
        classes, leaks = classes_of(sides.train, reading), self.leaks(sides, reading)
        train = self._samples(sides.train, classes, found, reading)
        test = self._samples(sides.test, classes, found, reading) if sides.test else None
        manifest = _manifest(_with_final_splits(rows, sides), reading)
        splits = Splits(train, test, classes, found, reading.notes, manifest.kind, leaks, manifest)
        return self.completed(splits, sides, reading)

    def read_all(self, model: str, facts: Facts | None, test_only: bool = False) -> Splits:
        reading = self._reading("audit", model, facts)
        with reading.asking():
            rows = self._listed(reading)
            sides = for_auditing(rows, reading, test_only)
        found = self.survey(sides.train or sides.test, reading)
        offered, sides = sides.test, self.usable(sides, found, reading)
        for row in _others(offered, sides.test):
            row.split = UNUSED
        classes = [] if sides.test[0].target is None else classes_of(rows, reading)
        test = self._samples(sides.test, classes, found, reading)
        train = test.subset(torch.arange(sum(row.split == "train" for row in sides.test)))
        held_out = Sides(sides.train, [row for row in sides.test if row.split in HELD_OUT])
        leaks = self.leaks(held_out, reading) if all(held_out) else []
        if all(held_out) and not len(train):  # Attacking the training split is a doubt of its own.
            copies = self.count_copies(held_out, found, reading)
            leaks += shared_samples(copies, len(held_out.test), self.noun)
        manifest = _manifest([*sides.test, *_others(rows, sides.test)], reading)
        splits = Splits(train, test, classes, found, reading.notes, manifest.kind, leaks, manifest)
        return self.completed(splits, sides, reading)

    def read_training(self, model: str, facts: Facts, whole: bool = False) -> Splits:
        reading = self._reading("audit", model, facts)
        with reading.asking():
            rows = self._listed(reading)
            sides = for_fine_tuning(rows, reading, whole)
        found = self.survey(sides.train, reading)
        reading.purpose, reading.notes = "evaluate", []  # Training rows are decoded only then.
        validation = sides.test
        train = self.usable(Sides(sides.train, []), found, reading).train
        validation = validation and self.usable(Sides(validation, []), found, reading).train
        classes = [] if whole or train[0].target is None else classes_of(rows, reading)
        parts = [self._samples(own, classes, found, reading) for own in (train, validation) if own]
        manifest = _manifest(train, reading)
        return Splits(
            parts[0],
            parts[1] if validation else None,
            classes,
            found,
            (),
            manifest.kind,
            (),
            manifest,
        )

    def read_new(self, path: Path, classes: Sequence[str], facts: Facts) -> Unlabelled:
        if not path.exists():
            raise ToughenError(f"There is no file {path}; give files of {self.noun} to predict on.")
        adapter = self.without({"layout", "split", "fold", "name", *self.guessed})
        adapter.path, adapter.same_groups, adapter.skip_bad = path, True, False
        reading = adapter._reading("predict", "", facts)
        reading.order = list(classes)
        with reading.asking():
            rows = self.load(self._layout(reading).rows(reading), reading)
        sides = adapter.usable(Sides([], rows), facts, reading)
        samples = self._samples(sides.test, [], facts, reading)
        self.completed(Splits(samples, None, classes, facts), sides, reading)
        wanted = {"group", "time", "first_row", "last_row"} if rows[0].last else set()
        places = {name: cells for name, cells in samples.places().items() if name in wanted}
        return Unlabelled(samples, reading.notes, places | {"file": _files(sides.test, path)})

    def read_classes(self, path: Path, outputs: int | None) -> list[Any] | dict[Any, Any]:
        return read_classes(path, outputs)

    def located(self) -> Path:
        """The data's folder or file. A subclass may fetch it."""
        if self.path is None:
            raise ToughenError(
                f"data.path has no value; set it to a folder or a file of {self.noun}."
            )
        if not (path := Path(expanduser(self.path))).exists():
            raise ToughenError(f"There is no file or folder {path.absolute()}; fix data.path.")
        return path

    def _reading(self, purpose: Purpose, model: str, facts: Facts | None) -> Reading:
        """A column that was guessed for the recipe is preferred, but no table needs to have it."""
        hints = {key: listed(getattr(self, key)) for key in {"label", "group"} & {*self.guessed}}
        keys = self.without({"label", "group", "split"} & {*self.guessed})
        kind, path = self.target_kind, self.located()
        reading = Reading(keys, path, purpose, model, facts, self.gather, self.suffixes, kind)
        return replace(reading, known=hints, declared=self.declared_inputs)

    def _listed(self, reading: Reading) -> list[Row]:
        if self.manifest is not None:
            self._adopt(self.manifest, reading)
            named = {name for row in self.manifest.rows for name in (row.split, row.part)}
            is_split = (split := self.split or "") in {"all", *named} or split_of(split)
            keeps = reading.purpose == "audit" and is_split and "split" not in self.guessed
            reading.keys = replace(reading.keys, split=self.split if keeps else None, fold=None)
            return self._located(self.manifest, reading)
        if (written := edited.read(reading)) is None:
            return self._found(reading)
        names, written.outputs = written.outputs, []
        self._adopt(written, reading)
        rows = self._located(written, reading)
        reading.guesses = {"layout": [edited.NAME]}
        keeps_order = {row.target for row in rows} <= {(), None, "", *reading.order}
        reading.columns, reading.order = names, reading.order if keeps_order else []
        return settle(rows, reading, id)

    def _adopt(self, given: Manifest, reading: Reading) -> None:
        """Read the sources by the keys that the manifest was made with, unless others are set."""
        unset = {field.name for field in fields(self) if getattr(self, field.name) == field.default}
        keys = {key: value for key, value in given.keys.items() if key in unset - {"layout"}}
        vars(self).update(keys)
        written = {key: given.guesses[key] for key in WRITTEN & unset & given.guesses.keys()}
        reading.keys = replace(reading.keys, **keys | written | {"layout": given.layout or None})
        reading.adopted, reading.stored = given.keys | {"layout": given.layout}, True
        if "path" in given.keys:
            source = given.keys["path"] and reading.root / given.keys["path"]
            reading.path = replace(self, path=source).located()
        reading.kind = given.kind

    def _located(self, given: Manifest, reading: Reading) -> list[Row]:
        """Copies of its rows, with their content. Whole files need no layout to be found."""
        rows = list(map(replace, given.rows))
        if not any(row.first for row in rows):
            reading.order = list(given.outputs) or reading.order
            return self.load([row for row in rows if row.split != UNUSED], reading)
        listing = replace(reading, keys=replace(reading.keys, fold=None), notes=[], guesses={})
        found = {(row.source, row.part, row.first): row for row in self._found(listing)}
        reading.columns, reading.order = listing.columns, list(given.outputs) or listing.order
        for row in (row for row in rows if row.split != UNUSED):
            if (own := found.get((row.source, row.part, row.first))) is None:
                raise ToughenError(
                    f"The manifest has a sample at {row.where}, but {reading.path} has none there. "
                    "If the data has changed, restore it."
                )
            row.content, row.block, row.last, row.time = own.content, own.block, own.last, own.time
            row.target = () if own.target == () and reading.kind == "numbers" else row.target
        return [row for row in rows if row.split != UNUSED]

    def _found(self, reading: Reading) -> list[Row]:
        layout = self._layout(reading)
        reading.guess("layout", layout.name)
        rows = layout.rows(reading)
        for row in rows if listed(reading.keys.group) == [FILE] else ():
            row.group = row.group or row.source
        group_by_paths(rows, reading)
        rows = settle(self.load(rows, reading), reading, self.identity)
        groups = listed(reading.keys.group)
        if groups and not any(row.group for row in rows):
            raise ToughenError(
                f"No table of {reading.path} has a column {first_few(groups)}; set data.group to "
                "the column that names each sample's speaker, subject or source."
            )
        unused = (key for key in sorted(WRITTEN - {"decimal"}) if not _was_used(key, reading))
        reading.ignore("no table has one", **{k: getattr(self, k) is not None for k in unused})
        if not (_was_used("decimal", reading) or reading.kind in ("numbers", "sets")):
            reading.ignore("no number is written out", decimal=self.decimal)
        return _told_apart(rows)

    def _layout(self, reading: Reading) -> Layout:
        stated, names = reading.keys.layout, {one.name: 0 for own in self.layouts for one in own}
        if stated not in (None, *names):
            raise ToughenError(f"There is no layout {stated}; choose from {', '.join(names)}.")
        for rank in self.layouts:
            tried = [layout for layout in rank if stated in (None, layout.name)]
            found = {layout: why for layout in tried if (why := layout.fits(reading))}
            if len(found) > 1:
                ways = (f"data.layout={one.name} ({why})" for one, why in found.items())
                raise ToughenError(f"{reading.path} fits several layouts. Set {' or '.join(ways)}.")
            if found:
                return next(iter(found))
        raise self._unknown(reading)

    def _unknown(self, reading: Reading) -> ToughenError:
        if stated := reading.keys.layout:
            return ToughenError(
                f"{reading.path} isn't laid out as {stated}; leave out data.layout."
            )
        kinds = Counter(kind_of(file) or "no suffix" for file in all_files(reading))
        held = ", ".join(f"{n:,} with {kind}" for kind, n in kinds.most_common(4)) or "no file"
        packed = " Unpack its archives first." if ARCHIVES & kinds.keys() else ""
        return ToughenError(
            f"{reading.path} has no {self.noun} in a known layout; it holds {held}.{packed} "
            f"{self.usual}."
        )

    def _samples(
        self, rows: list[Row], classes: list[str], facts: Facts, reading: Reading
    ) -> Samples:
        """A forecast's targets are a part of its samples, and its rows have none."""
        y = as_tensor(rows, classes, reading) if classes else torch.zeros(len(rows), 0)
        labels = y.tolist() if reading.kind == "classes" and classes else [0] * len(rows)
        samples = self.decode(rows, labels, facts, reading).with_places(**_places(rows))
        is_forecast = rows[0].target == ()  # It is split in time, and not by group.
        if samples.groups is None and not is_forecast and any(blocks := blocks_of(rows)):
            samples.groups = linked(blocks)
        return samples.with_targets(y) if y.numel() and y.is_floating_point() else samples


@dataclass(eq=False, kw_only=True)
class HubAdapter(ManifestAdapter):
    """One whose `name` is that of a data set on the Hugging Face hub.

    Args:
        config: Which of its configurations.
    """

    config: str | None = None

    hub: ClassVar = Libraries()

    def located(self) -> Path:
        return Path(self.name) if self.path is None and self.name else super().located()

    def _found(self, reading: Reading) -> list[Row]:
        if self.path is not None:
            reading.ignore("data.path is read instead", name=self.name, config=self.config)
        return super()._found(reading)


def _was_used(key: str, reading: Reading) -> bool:
    return any(value is not None for value in reading.guesses.get(key, ()))


def _places(rows: Sequence[Row]) -> dict[str, list[Any]]:
    """The columns of samples.csv that lead back to each sample."""
    names = {"file": "source", "row": "first", "group": "group"}
    if rows[0].last:
        names = {"file": "source", "group": "group", "time": "time"}
        names |= {"first_row": "first", "last_row": "last"}
    return {title: [getattr(row, name) for row in rows] for title, name in names.items()}


def _files(rows: Sequence[Row], path: Path) -> list[str]:
    return [str(path / row.source if path.is_dir() else path) for row in rows]


def _told_apart(rows: list[Row]) -> list[Row]:
    """Joined sheets each count their lines from 1."""
    places = np.fromiter((hash((r.source, r.part, r.first)) for r in rows if r.first), np.int64)
    if len(np.unique(places)) == len(places):
        return rows
    seen: Counter[Hashable] = Counter()
    for row in (row for row in rows if row.first):
        seen[place := (row.source, row.part, row.first)] += 1
        if seen[place] > 1:
            row.part = f"{row.part} {seen[place]}".strip()
    return rows


def _others(rows: Sequence[Row], chosen: Sequence[Row]) -> list[Row]:
    ours, taken = (np.fromiter(map(id, own), np.int64) for own in (rows, chosen))
    return list(compress(rows, np.isin(ours, taken, invert=True)))


def _with_final_splits(rows: Sequence[Row], sides: Sides) -> list[Row]:
    """With `data.split=train`, a row is on both sides."""
    for split, part in {UNUSED: rows, "test": sides.test, "train": sides.train}.items():
        for row in part:
            row.split = split
    test = (row if row.split == "test" else replace(row, split="test") for row in sides.test)
    return [*sides.train, *test, *(row for row in rows if row.split == UNUSED)]


def _manifest(rows: list[Row], reading: Reading) -> Manifest:
    """A guess is kept if it is the same for all files."""
    guesses = {key: own[0] for key, own in reading.guesses.items() if len(own) == 1}
    guesses = {key: value for key, value in guesses.items() if value is not None}
    kind, layout = reading.kind or "classes", reading.adopted.pop("layout", guesses.get("layout"))
    return Manifest(rows, layout, kind, list(reading.order), reading.adopted, guesses)
