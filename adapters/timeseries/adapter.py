"""The time-series adapter."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os.path import expanduser
from pathlib import Path
from typing import Any, ClassVar

from toughen.core import (
    Adapter,
    Batch,
    Corruption,
    Lexicon,
    Samples,
    Splits,
    ToughenError,
    Unlabelled,
)

from ..shared.classes import check_spellings, class_name, class_numbers, ordered_classes
from ..shared.corruptions.signals import CORRUPTIONS
from ..shared.limits import require_series
from ..shared.networks.resnet1d import ResNet
from ..shared.schedule import suggested_training
from .archives import Axes, read_arff, read_npz, read_ts
from .cells import MISSING, Decimal, label_gaps
from .cutting import Cutter
from .files import fetch, find_files
from .lstm import LSTM
from .recordings import Recordings
from .roles import Chosen
from .series import Panel, facts_of, statistics_of
from .tables import Layout, Table

TOTALS = ("total", "totals", "grand total", "sum")


class TimeSeries(Adapter):
    """Series of any number of channels and any lengths.

    Args:
        path: A folder with *_TRAIN and *_TEST files, or one file.
        name: A set of the UCR or UEA archive to fetch, if there is no `path`.
        label: A table's label column: its name, or its number from 1, with -1 for the last.
        ignore: Columns to leave out, given likewise.
        decimal: The decimal mark, for a table that leaves it in doubt.
        encoding: The encoding of text files.
        axes: The order of channels and time in a three-axis .npz array.
        window: For a table with a time step in each row: the steps of a sample.
        stride: How far apart the windows start; by default a whole window.
        channels: Its columns of values; by default all that have no other role.
        group: Its column of machines or subjects, each of which stays on one side of a split.
        time: Its column of times, or those of the date and the time.
        date_format: Their form, for strptime, where it is in doubt.
        same_groups: Whether its training and test files may hold the same groups.
    """

    models: ClassVar = {"resnet": ResNet, "lstm": LSTM}

    def __init__(
        self,
        path: Path | None = None,
        name: str | None = None,
        *,
        label: str | None = None,
        ignore: Sequence[str] = (),
        decimal: Decimal | None = None,
        encoding: str = "utf-8",
        axes: Axes | None = None,
        window: int | None = None,
        stride: int | None = None,
        channels: Sequence[str] = (),
        group: str | None = None,
        time: Sequence[str] = (),
        date_format: str | None = None,
        same_groups: bool = False,
    ) -> None:
        self.path, self.name, self.axes = path and Path(expanduser(path)), name, axes
        self.layout = Layout(label, ignore, decimal, encoding)
        self.recordings: Recordings | None = None
        if window is None and (stride is not None or channels or group or time or date_format):
            raise ToughenError(
                "stride, channels, group, time and date_format are for a table with a time step in "
                "each row; set data.window to the steps of a sample."
            )
        if window is not None:
            stride = window if stride is None else stride
            if window < 2 or stride < 1:
                raise ToughenError(
                    f"window must be 2 or more and stride 1 or more, not {window} and {stride}."
                )
            require_series(max(window, stride), "A window")
            self.recordings = Recordings(
                Cutter(window, stride, date_format),
                Chosen(label, group, time, channels, ignore),
                self.layout,
                same_groups,
            )

    def read_for(self, model: str, facts: Mapping[str, Any] | None) -> Splits:
        if self.recordings and facts:
            return self.recordings.read(self._path(), facts.get("columns"))
        return self.read()

    def read(self) -> Splits:
        if self.recordings:
            return self.recordings.read(self._path(), None)
        panels = self._panels()
        train = panels[0]
        classes = ordered_classes(_labels(train))
        samples = [p.samples(class_numbers(_labels(p), classes, p.source)) for p in panels]
        facts = facts_of(samples[0]) | {
            "label_column": train.label_column,
            "names": train.names,
        }
        notes = check_spellings(_labels(train), train.source)
        for panel, part in zip(panels, samples, strict=True):
            notes += panel.notes + _compared(panel, part.whole, facts)
        return Splits(samples[0], samples[1] if samples[1:] else None, classes, facts, notes)

    def suggest(self, splits: Splits) -> dict[str, dict[str, Any]]:
        return suggestions(len(splits.train), splits.facts)

    def measure(self, train: Samples) -> dict[str, Any]:
        return statistics_of(train)

    def corruptions(self, lexicon: Lexicon | None = None) -> dict[str, Corruption]:
        return CORRUPTIONS

    def read_new(self, path: Path, classes: Sequence[str], facts: Mapping[str, Any]) -> Unlabelled:
        if not path.is_file():
            raise ToughenError(f"There is no file {path}; give files of series to predict on.")
        if self.recordings:
            return self.recordings.read_new(path, facts)
        if (parts := self._read_archive(path)) is None:
            table = Table(path, self.layout)
            if not table.names and table.width == facts["channels"] * facts["steps"]:
                table = Table(path, replace(self.layout, ignore=()))  # It holds the values alone.
            panel = table.panel(_label_column_if_any(table, classes, facts))
        else:
            panel = _one_of(parts, "test")
        samples = panel.samples([0] * len(panel.series))
        return Unlabelled(samples, panel.notes + _compared(panel, samples.whole, facts))

    def _path(self) -> Path:
        path = self.path or (fetch(self.name) if self.name else None)
        if path is None:
            raise ToughenError("data.path has no value; set it to a folder or a file of series.")
        return path

    def _panels(self) -> Sequence[Panel]:
        """The training series, and then the test series if there are any."""
        train_file, test_file, unread = find_files(self._path())
        train = self._read(train_file, None)
        first = _one_of(train, "train")
        if unread:
            read = " and ".join(file.name for file in (train_file, test_file) if file)
            first.notes.append(f"Read {read}, and not {', '.join(f.name for f in unread[:6])}.")
        if test_file is not None:
            return [first, _one_of(self._read(test_file, first), "test")]
        return [first, train["test"]] if "test" in train and len(train) > 1 else [first]

    def _read(self, path: Path, train: Panel | None) -> dict[str, Panel]:
        if (parts := self._read_archive(path)) is not None:
            return parts
        table = Table(path, self.layout, training=train is None)
        return {"": table.panel(table.label_column(train.label_column if train else None))}

    def _read_archive(self, path: Path) -> dict[str, Panel] | None:
        match path.suffix.lower():
            case ".npz":
                return read_npz(path, self.axes)
            case ".ts":
                return {"": read_ts(path, self.layout.encoding)}
            case ".arff":
                return {"": read_arff(path, self.layout.encoding)}
            case ".parquet":
                raise ToughenError(
                    f"{path} is read with a time step in each row; set data.window to the steps "
                    "of a sample. Save a table with a series in each row as .csv."
                )
            case ".xlsx" | ".xls" | ".npy" | ".zip" | ".gz":
                raise ToughenError(f"{path} can't be read; save it as .csv, .ts, .arff or .npz.")
        return None


def suggestions(n: int, facts: Mapping[str, Any]) -> dict[str, dict[str, Any]]:
    """A tenth of each channel's spread as the budget, and training scaled to the data."""
    eps, steps = [float(f"{0.1 * std:.4g}") for std in facts["std"]], facts["steps"]
    return {
        "threat": {"eps": eps[0] if len(eps) == 1 else eps},
        "model": {"stride": 1 if steps < 64 else 2 if steps < 1024 else 4},
        "train": suggested_training(n, steps=1000, most_epochs=250),
    }


def _one_of(parts: dict[str, Panel], wanted: str) -> Panel:
    return parts.get(wanted) or parts.get("") or next(iter(parts.values()))


def _labels(panel: Panel) -> Sequence[str]:
    if panel.labels is None:
        raise ToughenError(
            f"{panel.source} has no labels; add them, or use it with `toughen predict`."
        )
    gaps = label_gaps(panel.labels)
    for number, label in enumerate(panel.labels, start=1):
        if label.lower() in gaps:
            raise ToughenError(
                f"{panel.source}: series {number} has no label; add one, or remove it."
            )
    if panel.labels[-1].lower() in TOTALS and panel.labels.count(panel.labels[-1]) == 1:
        raise ToughenError(
            f"{panel.source} ends with a row {panel.labels[-1]}, which isn't a series; remove it."
        )
    return panel.labels


def _compared(panel: Panel, whole: Batch, facts: Mapping[str, Any]) -> list[str]:
    """Refuse other channels or columns than in training, and note another length."""
    _, channels, steps = whole.x.shape
    if channels != facts["channels"]:
        raise ToughenError(
            f"{panel.source} has {channels} channels, but the training data has "
            f"{facts['channels']}; give both the same channels."
        )
    ours, theirs = panel.names, facts["names"]
    if ours and theirs and ours != theirs and (channels > 1 or sorted(ours) == sorted(theirs)):
        raise ToughenError(
            f"{panel.source} has the columns {', '.join(ours[:8])}, but the training data has "
            f"{', '.join(theirs[:8])}; give them the same names, in the same order."
        )
    if facts["shortest"] == facts["steps"] != steps:
        return [
            f"{panel.source.name}: its series have {steps} steps, and those in training "
            f"{facts['steps']}."
        ]
    return []


def _label_column_if_any(
    table: Table, classes: Sequence[str], facts: Mapping[str, Any]
) -> int | None:
    """A table to predict on may have labels, which must not be taken for a time step."""
    if (named := table.named_label_column()) is not None:
        return named
    spare = len(table.value_columns(None)) - facts["channels"] * facts["steps"]
    fixed_length = facts["shortest"] == facts["steps"]
    if (fixed_length and spare == 0) or (table.names and table.layout.label and spare != 1):
        return None
    column = table.label_column(facts["label_column"] or 0)
    cells = {class_name(row.cells[column]) for row in table.rows}
    labelled = all(cell in classes or cell.lower() in MISSING for cell in cells)
    return column if labelled or (fixed_length and spare == 1) else None
