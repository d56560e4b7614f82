"""Reads a data set of whole series, in whichever layout it has."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from toughen.core import Samples, Splits, ToughenError

from ..shared.arrays import ARRAYS
from ..shared.classes import missing_labels
from ..shared.division import Division
from ..shared.keys import ignored_keys
from ..shared.tables.formats import suffix_of
from ..shared.targets.labeller import Labeller, without_missing
from . import companions, listed, shards
from .files import ALIASED, find_files
from .named import ARCHIVES, Axes, read_archive
from .roles import TableKeys
from .series import Panel, facts_of
from .trained import compared, require_names
from .wide import WideTable

Facts = dict[str, Any]


@dataclass(frozen=True)
class Panels:
    keys: TableKeys
    axes: Axes | None
    labeller: Labeller

    def read(self, path: Path, aliases: bool, trained: Mapping[str, Any] | None) -> Splits:
        """`trained` are the facts that are stored with the model, if it has been trained."""
        labeller, division, notes = self.labeller, self.keys.division, list[str]()
        parts, facts = self.of_many_files(path, notes, bare=False)
        if not parts:
            parts, facts = self._of_splits(path, aliases, notes)
        parts = {split: _with_labels(panel, labeller, division) for split, panel in parts.items()}
        panels = self._divided(parts, path, notes)
        labels = [panel.labels or [] for panel in panels]
        classes, samples, train = labeller.classes(labels[0]), list[Samples](), panels[0]
        notes += labeller.remarks(labels[0], train.source)
        require_names(train.source, train.names, (trained or {}).get("names"))
        groups = [[mark.group for mark in panel.marks] for panel in panels]
        if len(panels) == 1:
            division.require_separable(groups[0], labeller.strata(labels[0]), path)
            _require_independent(train, division)
        for panel, own in zip(panels, labels, strict=True):
            numbers = labeller.numbers(own, classes, panel.source)
            part = panel.samples(numbers, copies=division.guarded and len(panels) == 1)
            if panel is train:
                facts |= facts_of(part) | train.facts
            elif division.guarded or facts["channels"] > 1:
                require_names(panel.source, panel.names, train.names)
            notes += panel.notes + compared(panel.source, part.whole.x.shape, facts)
            samples.append(labeller.attach(part, own, classes, panel.source))
        test, kind = samples[1] if samples[1:] else None, labeller.kind or "classes"
        leaks = division.leaks(groups[0], groups[1], "series") if test else []
        return Splits(samples[0], test, classes, facts, notes, kind, leaks)

    def of_many_files(
        self, path: Path, notes: list[str], bare: bool
    ) -> tuple[dict[str, Panel], Facts]:
        """By split, if labels, groups or single series have files of their own."""
        keys = self.keys
        if files := companions.find(path, keys):
            parts = companions.read(files, keys, self.axes, every=True)
            return {split: panel.read_by(self.labeller) for split, panel in parts.items()}, {}
        if parted := shards.find(path, keys):
            return {"": shards.read(parted, path, keys, self.axes).read_by(self.labeller)}, {}
        if listing := listed.find(path, keys, self.labeller, bare):
            notes += listing[1]
            return {"": listed.as_series(path, listing[0], keys)}, {listed.BY_FILE: True}
        return {}, {}

    def _of_splits(
        self, path: Path, aliases: bool, notes: list[str]
    ) -> tuple[dict[str, Panel], Facts]:
        wanted = self.keys.division.reported
        files = find_files(path, aliases, wanted == "validation")
        notes += files.notes + self._ignored_keys({suffix_of(f) for f in files.train + files.test})
        found = self._read(files.train[0], None, aliases and not files.test, wanted == "validation")
        parts = {"train": one_of(found, "train")}
        if files.test:
            split = "validation" if wanted == "validation" else "test"
            parts[split] = one_of(self._read(files.test[0], parts["train"], False, False), "test")
        elif len(found) > 1 and (others := [s for s in ("validation", "test") if s in found]):
            parts[others[0]] = found[others[0]]
        return parts, {ALIASED: True} if files.aliased or "validation" in found else {}

    def _read(
        self, path: Path, train: Panel | None, aliases: bool, every: bool
    ) -> dict[str, Panel]:
        keys = train_keys(self.keys, train)
        if suffix_of(path) in ARCHIVES:
            parts = read_archive(path, keys, self.axes, aliases, every)
            ordered = sorted(parts, key=lambda split: split != "train")
            return {split: parts[split].read_by(self.labeller) for split in ordered}
        table = WideTable(path, keys, train is None, self.labeller)
        return {"": table.labelled(train.label_column if train else None)}

    def _divided(self, parts: Mapping[str, Panel], path: Path, notes: list[str]) -> list[Panel]:
        """Those for training and for testing, by their files' names and their rows' marks."""
        rows = [(panel, row) for panel in parts.values() for row in range(len(panel.series))]
        marks = [mark for split, panel in parts.items() for mark in panel.marked(split)]
        self.keys.division.require_marks(marks, path)
        train, test = self.keys.division.sides(marks, path, notes)
        sides = [[rows[at] for at in side] for side in (train, test)]
        notes += [note for panel in parts.values() for note in panel.notes]
        return [Panel.of_rows(side) for side in sides if side]

    def _ignored_keys(self, suffixes: set[str]) -> list[str]:
        keys, arrays = self.keys, suffixes <= set(ARRAYS)
        unused: dict[str, object] = {"axes": not suffixes & set(ARRAYS) and self.axes}
        unused["encoding"] = suffixes <= {*ARRAYS, ".parquet"} and keys.encoding != "utf-8"
        if suffixes <= ARCHIVES:
            label = keys.label and (not arrays or keys.label.lstrip("-").isdecimal())
            unused |= {"label": label, "ignore": keys.ignore, "decimal": keys.decimal}
        return ignored_keys(f"the data is in {' and '.join(sorted(suffixes))} format", **unused)


def train_keys(keys: TableKeys, train: Panel | None) -> TableKeys:
    """With the names of the training file, which the other files are read by."""
    if train is None or not keys.division.guarded:
        return keys
    return replace(keys, header=train.header or keys.header, array=train.array or keys.array)


def _require_independent(panel: Panel, division: Division) -> None:
    """Neighbouring steps of a recording are nearly copies, which a random split would separate."""
    ungrouped = division.guesses_groups and not any(mark.group for mark in panel.marks)
    if panel.in_time and ungrouped and not division.trained:
        raise ToughenError(
            f"{panel.source}: each row is much like the one before, so a random split would test "
            "on near copies of training rows. If each row is a time step, set data.window. If the "
            "rows are samples, name their sources in data.group, or set data.same_groups=true."
        )


def one_of(parts: dict[str, Panel], *wanted: str) -> Panel:
    return next(parts[split] for split in (*wanted, "", *parts) if split in parts)


def _with_labels(panel: Panel, labeller: Labeller, division: Division) -> Panel:
    """Series without a target are left out. One without a class is an error."""
    if panel.labels is None:
        raise ToughenError(
            f"{panel.source} has no labels. Add them, in it or in a file such as y.npy or "
            "labels.csv beside it; or use `toughen predict`."
        )
    if not labeller.of_classes:
        rows = without_missing(panel.labels, panel.source, panel.notes, division)
        return replace(Panel.of_rows([(panel, row) for row in rows]), notes=panel.notes)
    gaps = missing_labels(panel.labels)
    for number, label in enumerate(panel.labels, start=1):
        if label.lower() in gaps:
            raise ToughenError(f"{panel.source}: series {number} has no label; fix or remove it.")
    return panel
