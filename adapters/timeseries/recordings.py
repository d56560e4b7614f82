"""Long recordings, with a time step in each row, cut into windows."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from toughen.core import Caution, Samples, Splits, ToughenError, Unlabelled

from ..shared.division import Mark
from ..shared.files.listings import Listing
from ..shared.keys import ignored_keys
from ..shared.limits import require_series, require_values
from ..shared.outside.whole import Whole
from ..shared.tables.table import Table, column_key
from ..shared.targets.labeller import JOIN, Labeller
from . import cmapss, listed, roles
from .cutting import Cutter, Window, Windowed
from .files import ALIASED, Files, find_all, find_recordings
from .forecasting import best_season
from .overlap import shared_recordings, shared_steps, shared_times
from .roles import TableKeys
from .series import statistics_of
from .windows import Forecasts, Windows

# With fewer recordings than this and no groups, the split is by blocks of time.
FEWEST_RECORDINGS, BLOCKS = 5, 20
MOST_NOTES = 12
Names = Mapping[str, list[str]]


@dataclass(frozen=True)
class Recordings:
    """With a cutter that has a horizon, `keys.label` names the channels to forecast.

    Attributes:
        last: Whether only the last window of each group or file is tested on.
        subset: Of C-MAPSS.
    """

    cutter: Cutter
    keys: TableKeys
    labeller: Labeller
    last: bool
    subset: str | None

    def read(self, path: Path, names: Names | None, aliases: bool) -> Splits:
        """`names` are those of the columns that a model was trained on."""
        found, notes = self._found(path, aliases), list[str]()
        parts, division = self._windowed(found, names, notes), self.keys.division
        for part in parts:
            part.require_most(path, division)
        train, test = self._divided(parts, path, notes)
        test.windows = _last(test.windows) if self.last else test.windows
        trained = {window.group for window in train.windows} - {None}
        both = [window.group for window in test.windows if window.group in trained]
        if both and not division.same_groups:
            raise ToughenError(
                f"The group {both[0]} is in the training and in the test "
                "files, which would inflate the accuracy. Keep each group on one side or, to "
                "test on later times of the same ones, set data.same_groups=true."
            )
        groups = None if self.cutter.horizon else self._groups(train)
        labels, kind = [window.label for window in train.windows], self.labeller.kind or "classes"
        leaks = self._leaks(train, test)
        if groups and not test.windows:
            sources = [window.group for window in train.windows]
            division.require_separable(sources, self.labeller.strata(labels), path)
            leaks += shared_recordings(train, groups, division.same_groups)
        classes = self._forecast(train) or self.labeller.classes(labels)
        notes += self.labeller.remarks(labels, path)
        samples = self._labelled(train, classes, path, groups)
        facts = self._facts(train, samples) | ({ALIASED: True} if found.aliased else {})
        notes += [f"The channels are {', '.join(train.names['channels'][:20])}.", *train.notes]
        if not test.windows:
            notes += ignored_keys("there is no test file", last=self.last)
            return Splits(samples, None, classes, facts, notes, kind, leaks)
        tested = self._labelled(test, classes, found.test[0] if found.test else path)
        return Splits(samples, tested, classes, facts, notes, kind, leaks)

    def read_all(self, path: Path, names: Names | None, test_only: bool) -> Splits:
        part, division = Windowed(dict(names or {})), self.keys.division
        if listing := listed.find(path, self.keys, self._of_files(), bare=True):
            self._add_listed(part, path, listing, labelled=None)
        else:
            found = cmapss.find(path, self.subset)
            files = {"train": found.train, "test": found.test} if found else find_all(path, True)
            for split, own in files.items():
                self._add(part, own, split, labelled=None)
        part.require_most(path, division)
        items = [(window, window.mark) for window in part.windows]
        whole = Whole.marked(items, lambda w: w.label, test_only, self.labeller, division, path)
        if self.last:
            ends = {(split, w.file, w.group): w for split, w, _ in whole.rows}
            kept = (
                r
                for r in whole.rows
                if r[0] == "train" or ends[r[0], r[1].file, r[1].group] is r[1]
            )
            whole = replace(whole, rows=list(kept))
        if division.guarded:  # Overlapping windows are thinned in the order of the signal.
            whole = replace(whole, rows=sorted(whole.rows, key=lambda row: row[1].start))
        leaks = self._leaks(
            replace(part, windows=whole.training), replace(part, windows=whole.tested)
        )
        part.windows = whole.items
        samples = self._samples(part, whole.numbers)
        facts = self._facts(part, samples)
        note = f"Windows of {', '.join(facts['names'][:20])} reach the model unscaled."
        splits = whole.splits(samples, facts, [note, *part.notes], leaks)
        return replace(splits, classes=self._forecast(part) or splits.classes)

    def read_new(self, path: Path, facts: Mapping[str, Any]) -> Unlabelled:
        """A forecast is made from the end of each group or file."""
        cutter, part = self.cutter, Windowed(dict(facts["columns"]))
        if cutter.horizon:
            cutter = Cutter(cutter.size - cutter.horizon, 1, cutter.date_format, even=True)
        replace(self, cutter=cutter, keys=self._of_new_files)._add(part, [path], "", labelled=False)
        if self.cutter.horizon:
            part.windows = _last(part.windows)
            for window in (w for w in part.windows if (w.file, w.last) not in part.ends):
                raise ToughenError(
                    f"{path}: its last whole window ends at row {window.last:,}, so a forecast "
                    f"would be of times that have passed. Give the last {cutter.size:,} steps "
                    "without a long gap, or remove the later rows."
                )
        samples = replace(self, cutter=cutter)._samples(part, [0] * len(part.windows))
        places = {name: cells for name, cells in samples.places().items() if name != "file"}
        return Unlabelled(samples, part.notes, places)

    def measure(self, train: Samples, names: Sequence[str]) -> dict[str, Any]:
        """The facts of these samples alone. `names` are those of their channels."""
        if not self.cutter.horizon:
            return statistics_of(train)
        channels = self._forecast_channels(names)
        task = {"channels": channels, "season": best_season(train, channels)}
        return statistics_of(train) | {"horizon": self.cutter.horizon, "task": task}

    def _leaks(self, train: Windowed, test: Windowed) -> list[Caution]:
        """A forecast is tested on later times of the same groups, so there the times decide."""
        if self.cutter.horizon:
            return shared_times(train.windows, test.windows) or shared_steps(
                train, test, self.cutter
            )
        groups = [[window.group for window in part.windows] for part in (train, test)]
        shared = self.keys.division.leaks(groups[0], groups[1], "windows")
        return shared + shared_steps(train, test, self.cutter)

    @property
    def _input_keys(self) -> TableKeys:
        """What is forecast is a channel like any other."""
        if not self.cutter.horizon:
            return self.keys
        return replace(self.keys, label=roles.NO_COLUMN, further=())

    @property
    def _of_new_files(self) -> TableKeys:
        return replace(
            self._input_keys, division=replace(self.keys.division, split=None, fold=None)
        )

    def _forecast_channels(self, names: Sequence[str]) -> list[int]:
        wanted = [column_key(key) for key in (self.keys.label, *self.keys.further) if key]
        for name in (name for name in wanted if name not in names):
            raise ToughenError(
                f"data.label names {name}, which is no channel, and only those can be forecast. "
                f"The channels are {', '.join(names[:20])}."
            )
        return [names.index(name) for name in wanted or names]

    def _forecast(self, part: Windowed) -> list[str]:
        """The names of the channels that are forecast, if any are."""
        names = part.names["channels"]
        return [names[at] for at in self._forecast_channels(names)] if self.cutter.horizon else []

    def _facts(self, part: Windowed, samples: Samples) -> dict[str, Any]:
        names = part.names["channels"]
        sizes = {"channels": len(names), "steps": self.cutter.size - self.cutter.horizon}
        return {**sizes, "names": names, "columns": part.names, **self.measure(samples, names)}

    def _labelled(
        self, part: Windowed, classes: Sequence[str], source: Path, groups: list[int] | None = None
    ) -> Samples:
        labels = [window.label for window in part.windows]
        samples = self._samples(part, self.labeller.numbers(labels, classes, source), groups)
        return (
            samples
            if self.cutter.horizon
            else self.labeller.attach(samples, labels, classes, source)
        )

    def _samples(self, part: Windowed, y: list[int], groups: list[int] | None = None) -> Windows:
        columns = {"group": "group", "time": "time", "first_row": "first", "last_row": "last"}
        places = {
            name: [getattr(w, key) or "" for w in part.windows] for name, key in columns.items()
        }
        files = [part.files[window.file] for window in part.windows]
        return self._windows(part, y, groups).with_places(file=files, **places)

    def _windows(self, part: Windowed, y: list[int], groups: list[int] | None) -> Windows:
        signal = torch.from_numpy(np.concatenate(part.pieces, 1))
        starts = torch.tensor([window.start for window in part.windows])
        if horizon := self.cutter.horizon:
            channels = self._forecast_channels(part.names["channels"])
            require_values(
                len(starts) * len(channels) * horizon, "At this data.stride, the targets"
            )
            # With dates, a group's files are split at one time, as those of several years must be.
            dates = [(w.span.first, w.span.last) for w in part.windows if w.span]
            spans = torch.tensor(dates) if len(dates) == len(starts) else None
            sources = [(w.file, w.group) if spans is None else w.group for w in part.windows]
            size, timelines = self.cutter.size - horizon, torch.tensor(_numbered(sources))
            return Forecasts(signal, starts, size, horizon, channels, timelines, spans)
        numbers = None if groups is None else torch.tensor(groups)
        return Windows(signal, starts, self.cutter.size, torch.tensor(y), numbers)

    def _groups(self, part: Windowed) -> list[int]:
        """The named groups; or else files, segments or blocks of time, whichever are enough."""
        labels = [window.label * self.labeller.of_classes for window in part.windows]
        for kind in ("group", "file", "segment"):
            keys = [getattr(window, kind) for window in part.windows]
            held = Counter(label for label, _ in set(zip(labels, keys, strict=True)))
            enough = len(set(keys)) >= FEWEST_RECORDINGS and min(held.values()) > 1
            if enough or (kind == "group" and len(set(keys)) > 1):
                return _numbered(keys)
        overlap = math.ceil(self.cutter.size / self.cutter.stride) - 1
        length = max(2 * overlap + 1, math.ceil(len(part.windows) / BLOCKS))
        kept = [n for n in range(len(part.windows)) if n % length < length - overlap]
        lost = len(part.windows) - len(kept)
        left_out = f" {lost:,} windows across their borders were left out." if lost else ""
        part.notes.append(
            "There are too few recordings to keep whole, so they were divided into blocks of time "
            f"that share no step.{left_out} Figures from a split of "
            "these say little about another machine or subject; for that, set data.group."
        )
        part.windows = [part.windows[n] for n in kept]
        return [n // length for n in kept]

    def _found(self, path: Path, aliases: bool) -> Files:
        if listing := listed.find(path, self.keys, self._of_files(), bare=True):
            return Files([path], listing=listing)
        wanted = self.keys.division.reported == "validation"
        return cmapss.find(path, self.subset) or find_recordings(path, aliases, wanted)

    def _of_files(self) -> Labeller:
        """What reads a table that names the files. Their labels are then read again as a column."""
        return Labeller(self.labeller.kind, self.keys.decimal)

    def _windowed(self, found: Files, names: Names | None, notes: list[str]) -> list[Windowed]:
        """The training files' windows, and the test files'."""
        train = Windowed(dict(names or {}))
        notes += found.notes
        if found.listing:
            return [self._add_listed(train, found.train[0], found.listing, labelled=True)]
        self._add(train, found.train, "", labelled=True)
        split = "validation" if self.keys.division.reported == "validation" else "test"
        return [train, self._add(Windowed(train.names), found.test, split, labelled=True)]

    def _divided(self, parts: list[Windowed], path: Path, notes: list[str]) -> list[Windowed]:
        """Files that aren't cut in two keep a signal of their own."""
        first, last = parts[0], parts[-1]
        windows = [window for part in parts for window in part.windows]
        marks = [window.mark._replace(group=window.group or "") for window in windows]
        self.keys.division.require_marks(marks, path)
        sides = self.keys.division.sides(marks, path, notes)
        notes += last.notes if last is not first else []
        if last is not first and sides[1] == list(range(len(first.windows), len(windows))):
            return [replace(first, windows=[windows[at] for at in sides[0]]), last]
        whole = first if last is first else first.followed_by(last)
        return [replace(whole, windows=[whole.windows[at] for at in side]) for side in sides]

    def _add_listed(
        self, part: Windowed, root: Path, listing: Listing, labelled: bool | None
    ) -> Windowed:
        """What is known of a file becomes columns of its table. Its own labels go first."""
        (entries, notes), keys = listing, self.keys
        part.notes += notes
        labels = [entry for entry in entries if entry.label]
        entries = labels if labels and labelled and not self.cutter.horizon else entries
        tables = listed.tables_of(entries, keys, part.names.get("channels", ()))
        for entry, table in zip(entries, tables, strict=True):
            own = (
                table.lookup(keys.label) is not None
                if keys.label
                else roles.has_labels(table, keys)
            )
            label = "" if own or self.cutter.horizon else entry.label.replace(JOIN, ";")
            sources = keys.group and table.lookup(keys.group) is not None
            # A file that spans several classes, such as a subject's, stays on one side.
            usual = own and not table.named({"group"}) and listed.shown(entry.path, root)
            group = "" if sources else entry.mark.group or (not keys.group and usual) or ""
            division = replace(keys.division, group=keys.group if sources else None)
            read = (
                replace(keys, division=division, label=None, further=())
                if label
                else replace(keys, division=division)
            )
            table = table.with_constants(label=label, group=group)
            part.files.append(listed.shown(entry.path, root))
            replace(self, keys=read)._cut(part, table, entry.mark, labelled)
        del part.notes[MOST_NOTES:]
        return part

    def _add(
        self, part: Windowed, files: Sequence[Path], split: str, labelled: bool | None
    ) -> Windowed:
        for file in files:
            if cmapss.is_cmapss(file):
                table = cmapss.read(file, self.keys.encoding)
            else:
                table = roles.read_recording(file, self._input_keys, part.names.get("channels", ()))
            part.files.append(file.name)
            self._cut(part, table, Mark(split), labelled)
        return part

    def _cut(self, part: Windowed, table: Table, mark: Mark, labelled: bool | None) -> None:
        """With `labelled` as None, labels are read if the table has them."""
        keys = self._input_keys
        wanted = roles.has_labels(table, keys) if labelled is None else labelled
        if labelled is None and part.names and keys.label and table.lookup(keys.label) is None:
            wanted = False  # As in a competition's test file.
        wanted &= not self.cutter.horizon
        if part.names:
            found = roles.like_training(table, keys, part.names, wanted)
        else:
            found = roles.for_training(table, keys, wanted)
            part.names = found.names(table)
        require_series(len(found.channels) * self.cutter.size, "A window")
        if not found.time:
            reason = f"{Path(table.source).name} has no column of timestamps"
            table.notes += ignored_keys(reason, date_format=self.cutter.date_format)
        table.settle_decimal([*found.channels, *found.time], self.keys.decimal)
        columns = roles.marks_in(table, keys) if labelled is not False else {}
        marks = (
            keys.division.marks(table, columns, mark.split)
            if columns
            else [mark._replace(group="")]
        )
        self.cutter.cut(table, found, marks, part, self.labeller)


def _last(windows: list[Window]) -> list[Window]:
    return list({(window.file, window.group): window for window in windows}.values())


def _numbered(keys: Sequence[Any]) -> list[int]:
    numbers: dict[Any, int] = {}
    return [numbers.setdefault(key, len(numbers)) for key in keys]
