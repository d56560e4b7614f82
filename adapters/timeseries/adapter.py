"""The time-series adapter."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar, Literal

import torch
from torch import nn

from toughen.core import Caution, Corruption, Lexicon, Row, Samples, Splits, ToughenError

from ..shared.corruptions.signals import CORRUPTIONS
from ..shared.limits import require_series
from ..shared.manifest.adapter import Facts, ManifestAdapter, Ranks
from ..shared.manifest.keys import listed
from ..shared.manifest.reading import Purpose, Reading
from ..shared.manifest.selection import Sides
from ..shared.manifest.sources import blocks_of, linked, uncommon
from ..shared.networks.resnet1d import ResNet
from ..shared.networks.shallow import ShallowSequence
from ..shared.tables.table import column_key
from . import overlap, recordings
from .defaults import suggestions
from .fetching import fetch
from .forecasting import Corrected, Linear, best_season
from .layouts import cmapss, companions, files, periods, shards
from .layouts import listed as by_file
from .lstm import LSTM
from .series import facts_of, padded, statistics_of
from .signals import without_segments
from .trained import compare, expected, exported_channels, require_names
from .wide_kernel import WideKernel


@dataclass(eq=False, kw_only=True)
class TimeSeries(ManifestAdapter):
    """Series of any number of channels and any lengths.

    Args:
        name: A set of the UCR or UEA archive to fetch, if there is no `path`.
        ignore: Columns to leave out.
        axes: The order of channels and time in an array of three axes.
        window: For a table with a time step in each row: the steps of a sample.
        stride: How far apart the windows start; by default a whole window.
        channels: A table's columns of values; by default all that have no other role.
        time: Its column of timestamps, or those of the date and the time.
        date_format: Their format, for strptime, where it is ambiguous.
        horizon: To forecast the channels that `label` names, or all: the steps that follow each
            window. The stride is then 1.
        even_steps: Whether a forecast's rows are put in time order, one for each step.
        last: Whether to test only on the last window of each group, as with remaining lives.
        cap: The most that a numeric target counts as.
    """

    name: str | None = field(default=None, kw_only=False)
    ignore: Sequence[str] = ()
    axes: Literal["CT", "TC"] | None = None
    window: int | None = None
    stride: int | None = None
    channels: Sequence[str] = ()
    time: Sequence[str] = ()
    date_format: str | None = None
    horizon: int | None = None
    even_steps: bool = True
    last: bool = False
    cap: float | None = None

    noun, suffixes = "series", by_file.KINDS
    usual = "Set data.path to the folder of one data set, with files such as Name_TRAIN.tsv"
    layouts: ClassVar[Ranks] = (
        [cmapss.LAYOUT, companions.LAYOUT, shards.LAYOUT],
        [periods.LAYOUT],
        [by_file.CLASS_FOLDERS, by_file.FILE_TABLE],
        [files.LAYOUT],
    )
    models: ClassVar = {
        "resnet": ResNet,
        "lstm": LSTM,
        "shallow": ShallowSequence,
        "linear": Linear,
        "wide-kernel": WideKernel,
    }
    # What the last reading was for and found, which `suggest` and `measure` go by.
    _model: ClassVar[str] = ""
    _names: ClassVar[Sequence[str]] = ()

    def __post_init__(self) -> None:
        window, stride, horizon = self.window, self.stride, self.horizon
        is_cut = (stride, horizon) != (None, None) or self.time or self.date_format or self.last
        if window is None and is_cut:
            raise ToughenError(
                "stride, time, date_format, horizon and last are for a table with a time step in "
                "each row; set data.window to the steps of a sample."
            )
        for key, least in {"window": 2, "stride": 1, "horizon": 1}.items():
            if (value := getattr(self, key)) is not None and value < least:
                raise ToughenError(f"{key} must be {least} or more, not {value}.")
        require_series(max((window or 0) + (horizon or 0), stride or 0), "A window")

    def located(self) -> Path:
        return fetch(self.name) if self.path is None and self.name else super().located()

    def gather(self, files: list[str], root: Path) -> list[str]:
        return without_segments(by_file.gather(files, bool(self.by_path)), root)

    def load(self, rows: list[Row], reading: Reading) -> list[Row]:
        if self.path and not cmapss.files(reading):
            reading.ignore("data.path is read instead", name=self.name)
        reading.ignore("it is for forecasts", even_steps=not (self.even_steps or self.horizon))
        if self.window:
            reading.ignore("a recording's time runs along its longer axis", axes=self.axes)
            return recordings.windows_of(rows, reading)
        if rows[0].content is None:
            by_file.load_whole(rows, reading)
        return rows

    def identity(self, row: Row) -> Hashable:
        return super().identity(row) if self.window else hash(row.content.tobytes())

    def usable(self, sides: Sides, facts: Facts, reading: Reading) -> Sides:
        if self.cap is not None and reading.kind == "numbers" and not self.horizon:
            reading.note(f"Targets above {self.cap:g} count as {self.cap:g}.")
            for row in (row for side in sides for row in side if row.target):
                row.target = tuple(min(value, self.cap) for value in row.target)
        elif reading.purpose != "predict":
            reading.ignore("it is for a column of numeric targets", cap=self.cap is not None)
        return recordings.usable(sides, reading) if self.window else sides

    def decode(self, rows: list[Row], labels: list[int], facts: Facts, reading: Reading) -> Samples:
        if self.window:
            return recordings.samples_of(rows, labels, reading)
        samples, gaps = padded([row.content for row in rows], labels, lambda at: rows[at].where)
        if gaps:
            missing = f"{sum(gaps):,} missing values in {len(gaps):,} series"
            reading.note(f"{missing} were filled by linear interpolation.")
        copies = uncommon([hash(series.tobytes()) for series in samples.whole.x.numpy()])
        samples.groups = linked(blocks_of(rows), copies)
        return samples

    def leaks(self, sides: Sides, reading: Reading) -> list[Caution]:
        """A forecast is tested on later times of the same groups, so there the times decide."""
        if not self.window:
            return super().leaks(sides, reading)
        steps = overlap.shared_steps(sides, recordings.cutter_of(reading)) if sides.test else []
        if self.horizon:
            return overlap.shared_times(*sides) or steps
        both = {row.group for row in sides.train} & {row.group for row in sides.test} - {""}
        if both and reading.needs_labels and not (self.same_groups or reading.stored):
            raise ToughenError(
                f"The group {min(both)} is in the training and in the test files, which would "
                "inflate the accuracy. Keep each group on one side or, to test on later times of "
                "the same ones, set data.same_groups=true."
            )
        recorded = overlap.shared_recordings(sides, self.same_groups)
        return [*super().leaks(sides, reading), *steps, *recorded]

    def completed(self, splits: Splits, sides: Sides, reading: Reading) -> Splits:
        if self.window:
            return splits if reading.purpose == "predict" else self._of_windows(splits, reading)
        # A budget or a constructor that follows the data's scale does so as it did in training.
        scaled = splits.train if reading.needs_labels else splits.test or splits.train
        if reading.purpose == "audit" and sides.train:
            scaled = padded([r.content for r in sides.train], [0] * len(sides.train), str)[0]
        facts = facts_of(scaled) | {"label_column": None, "names": None} | reading.facts
        trained = reading.trained if reading.trained and "shortest" in reading.trained else facts
        for part in filter(None, (splits.train, splits.test)):
            compare(part.batch(torch.arange(1)).x.shape, trained, reading)
        if reading.purpose == "audit":
            self._check_audit(facts, reading)
        return replace(splits, facts=facts)

    def _check_audit(self, facts: Facts, reading: Reading) -> None:
        if facts["names"] and not reading.trained and "features" not in facts:
            # An export has x for the columns x_0, x_1 and so on.
            names = [re.sub(r"[\W_]*#", "", name).strip("_") or name for name in facts["names"]]
            require_names(reading.path, names, exported_channels(reading.model))
        if expected(reading).get("one_number") and reading.kind in (None, "classes"):
            reading.note(
                "The model gives one number, which is read as the score of the second of two "
                "classes. If it is a quantity, set task=regression."
            )
        size = f"{facts['channels']} × {facts['steps']}"
        reading.note(f"Series of {size} (channels × steps) reach the model unscaled.")

    def _of_windows(self, splits: Splits, reading: Reading) -> Splits:
        names = vars(self)["_names"] = reading.facts["columns"]["channels"]
        unscaled = "" if reading.needs_labels else ", and reach the model unscaled"
        reading.note(f"The channels are {', '.join(names[:20])}{unscaled}.")
        samples = splits.train if reading.needs_labels else splits.test or splits.train
        facts = {"channels": len(names), "steps": self.window, "names": names, **reading.facts}
        return replace(splits, facts=facts | self.measure(samples))

    def _reading(self, purpose: Purpose, model: str, facts: Facts | None) -> Reading:
        """Other files are read by the names that the model was trained on, or that it declares."""
        reading, vars(self)["_model"] = super()._reading(purpose, model, facts), model.lower()
        told = expected(reading)
        reading.kind = reading.kind or told.get("target_kind")
        stated, named = listed(reading.keys.label), (told.get("header") or {}).get("label")
        label = stated if self.window and facts else listed(named)
        if label and len(stated) <= len(label):
            reading.known["label"] = list(map(column_key, label))
        if self.window and purpose == "audit" and not (facts or self.channels):
            reading.keys.channels = exported_channels(model)
        return reading

    def suggest(self, splits: Splits) -> dict[str, dict[str, Any]]:
        return suggestions(len(splits.train), splits.facts, self._model)

    def measure(self, train: Samples) -> dict[str, Any]:
        if not self.horizon:
            return statistics_of(train)
        channels = recordings.forecast_channels(self, self._names)
        task = {"channels": channels, "season": best_season(train, channels)}
        return statistics_of(train) | {"horizon": self.horizon, "task": task}

    def with_head(self, model: nn.Module, facts: Mapping[str, Any]) -> nn.Module:
        if "horizon" not in facts:
            return super().with_head(model, facts)
        return model if isinstance(model, Linear) else Corrected(model, facts)

    def corruptions(self, lexicon: Lexicon | None = None) -> dict[str, Corruption]:
        return CORRUPTIONS
