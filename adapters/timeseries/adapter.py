"""The time-series adapter."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from os.path import expanduser
from pathlib import Path
from typing import Any, ClassVar

from torch import nn

from toughen.core import Adapter, Corruption, Lexicon, Samples, Splits, ToughenError, Unlabelled

from ..shared.corruptions.signals import CORRUPTIONS
from ..shared.division import Division
from ..shared.files.entries import Entry
from ..shared.keys import ignored_keys
from ..shared.limits import require_series
from ..shared.networks.resnet1d import ResNet
from ..shared.networks.shallow import ShallowSequence
from ..shared.tables.formats import suffix_of
from ..shared.tables.numbers import Decimal
from ..shared.targets.labeller import Labeller, label_keys
from . import cmapss, listed
from .cutting import Cutter
from .defaults import suggestions
from .everything import exported_channels, read_all
from .files import ALIASED, fetch
from .forecasting import Corrected, Linear
from .lstm import LSTM
from .named import ARCHIVES, Axes, read_archive
from .panels import Panels, one_of
from .recordings import Recordings
from .roles import TableKeys
from .series import statistics_of
from .trained import Header, compared, require_names
from .wide import WideTable
from .wide_kernel import WideKernel


class TimeSeries(Adapter):
    """Series of any number of channels and any lengths.

    Args:
        path: A folder with *_TRAIN and *_TEST files, or one file.
        name: A set of the UCR or UEA archive to fetch, if there is no `path`.
        label: A table's label column: its name, or its number from 1, with -1 for the last. A list
            names several targets or, with a `horizon`, the channels to forecast.
        ignore: Columns to leave out, given likewise.
        decimal: The decimal mark, for a table that leaves it in doubt.
        encoding: The encoding of text files.
        axes: The order of channels and time in an array of three axes.
        window: For a table with a time step in each row: the steps of a sample.
        stride: How far apart the windows start; by default a whole window.
        channels: A table's columns of values; by default all that have no other role.
        group: A column of machines or subjects, each of which stays on one side of a split. For a
            long recording it may be several columns, such as a store and an item.
        time: Its column of timestamps, or those of the date and the time.
        date_format: Their format, for strptime, where it is ambiguous.
        same_groups: Whether a source may be on both sides of a split, and none is looked for.
        horizon: To forecast its channels: the steps that follow each window. The stride is then 1.
        last: Whether to test only on the last window of each group, as with remaining lives.
        cap: The most that a numeric target counts as.
        split: The split to report on, or the column that holds the splits.
        fold: The fold to report on.
        skip_bad: Whether to go on if most samples or windows lack values or labels.
    """

    models: ClassVar = {
        "resnet": ResNet,
        "lstm": LSTM,
        "shallow": ShallowSequence,
        "linear": Linear,
        "wide-kernel": WideKernel,
    }
    _later_keys = ("horizon", "last", "cap", "split", "fold", "skip_bad")

    def __init__(
        self,
        path: Path | None = None,
        name: str | None = None,
        *,
        label: str | Sequence[str] | None = None,
        ignore: Sequence[str] = (),
        decimal: Decimal | None = None,
        encoding: str = "utf-8",
        axes: Axes | None = None,
        window: int | None = None,
        stride: int | None = None,
        channels: Sequence[str] = (),
        group: str | Sequence[str] | None = None,
        time: Sequence[str] = (),
        date_format: str | None = None,
        same_groups: bool = False,
        horizon: int | None = None,
        last: bool = False,
        cap: float | None = None,
        split: str | None = None,
        fold: int | str | None = None,
        skip_bad: bool = False,
    ) -> None:
        self.path, self.name, self.axes = path and Path(expanduser(path)), name, axes
        first, further = label_keys(label)
        groups = [group] if isinstance(group, str) else list(group or ())
        division = Division("+".join(groups) or None, split, fold, same_groups, skip_bad)
        parts = groups[1:] and groups
        self.keys = TableKeys(
            first, division, time, channels, ignore, decimal, encoding, further, parts
        )
        self.last, self.cap = last, cap
        self.cutter: Cutter | None = None
        self._names: Sequence[str] = ()
        self._model = ""
        given = stride is not None or horizon is not None
        if window is None and (given or time or date_format or last or parts):
            raise ToughenError(
                "stride, time, date_format, horizon, last and several groups are for a table with "
                "a time step in each row; set data.window to the steps of a sample."
            )
        if window is not None:
            stride = (1 if horizon else window) if stride is None else stride
            if window < 2 or stride < 1:
                raise ToughenError(
                    f"window must be 2 or more and stride 1 or more, not {window} and {stride}."
                )
            if horizon is not None and horizon < 1:
                raise ToughenError(f"horizon must be 1 or more, not {horizon}.")
            require_series(max(window + (horizon or 0), stride), "A window")
            self.cutter = Cutter(window + (horizon or 0), stride, date_format, horizon or 0)

    def read(self) -> Splits:
        return self.read_for("", None)

    def read_for(self, model: str, facts: Mapping[str, Any] | None) -> Splits:
        path, self._model = self._path(), model.lower()
        unused = self.path and self.name and not cmapss.find(path, self.name)
        notes = ignored_keys("data.path is read instead", name=unused)
        aliases = facts is None or ALIASED in facts
        keys = self._keys(self.keys.division.as_trained(facts), facts)
        if recordings := self._recordings(keys):
            splits = recordings.read(path, (facts or {}).get("columns"), aliases)
            notes += ignored_keys("a recording's time runs along its longer axis", axes=self.axes)
            self._names = splits.facts["names"]
        else:
            splits = Panels(keys, self.axes, self._labeller()).read(path, aliases, facts)
        splits = replace(splits, facts={**splits.facts, **keys.division.facts})
        if splits.target_kind != "numbers" or "horizon" in splits.facts:
            notes += ignored_keys("it is for a column of numeric targets", cap=self.cap is not None)
        return replace(splits, notes=[*splits.notes, *notes])

    def read_all(
        self, model: str, facts: Mapping[str, Any] | None, test_only: bool = False
    ) -> Splits:
        keys = self._keys(self.keys.division.as_audited(facts), facts)
        if self.cutter and facts is None and not keys.channels:
            keys = replace(keys, channels=exported_channels(model))
        if recordings := self._recordings(keys, bare=keys.division.guarded):
            return recordings.read_all(self._path(), (facts or {}).get("columns"), test_only)
        panels = Panels(keys, self.axes, self._labeller())
        splits = read_all(self._path(), panels, model, facts, test_only)
        if facts and "shortest" in facts:
            shape = (0, splits.facts["channels"], splits.facts["steps"])
            require_names(self._path(), splits.facts["names"], facts["names"])
            notes = compared(self._path(), shape, facts)
            splits = replace(splits, notes=[*splits.notes, *notes])
        return splits

    def suggest(self, splits: Splits) -> dict[str, dict[str, Any]]:
        return suggestions(len(splits.train), splits.facts, self._model)

    def measure(self, train: Samples) -> dict[str, Any]:
        recordings = self._recordings(self.keys)
        return recordings.measure(train, self._names) if recordings else statistics_of(train)

    def with_head(self, model: nn.Module, facts: Mapping[str, Any]) -> nn.Module:
        if "horizon" not in facts:
            return super().with_head(model, facts)
        return model if isinstance(model, Linear) else Corrected(model, facts)

    def corruptions(self, lexicon: Lexicon | None = None) -> dict[str, Corruption]:
        return CORRUPTIONS

    def read_new(self, path: Path, classes: Sequence[str], facts: Mapping[str, Any]) -> Unlabelled:
        if not path.is_file():
            raise ToughenError(f"There is no file {path}; give files of series to predict on.")
        # Nothing is split, so no groups are looked for.
        keys = self._keys(replace(self.keys.division.as_audited(facts), same_groups=True), facts)
        if recordings := self._recordings(keys):
            return recordings.read_new(path, facts)
        if listed.BY_FILE in facts:
            panel = listed.as_series(path, [Entry(path)], keys, facts["names"])
        elif suffix_of(path) in ARCHIVES:
            parts = read_archive(path, keys, self.axes, ALIASED in facts)
            panel = one_of(parts, "test", "validation")
        else:
            panel = WideTable(path, replace(keys, header=Header.of(facts))).unlabelled(
                classes, facts
            )
        require_names(panel.source, panel.names, facts["names"])
        samples = panel.samples([0] * len(panel.series))
        return Unlabelled(samples, panel.notes + compared(path, samples.whole.x.shape, facts))

    def _keys(self, division: Division, facts: Mapping[str, Any] | None) -> TableKeys:
        """With the names that the model's training data had, if it has been trained."""
        keys = replace(self.keys, division=division)
        if facts is None or not division.guarded:
            return keys
        return replace(keys, header=Header.of(facts), array=facts.get("array"))

    def _recordings(self, keys: TableKeys, bare: bool = False) -> Recordings | None:
        if self.cutter is None:
            return None
        even = bool(self.cutter.horizon) and keys.division.guarded
        cutter = replace(self.cutter, even=even, bare=bare)
        return Recordings(cutter, keys, self._labeller(), self.last, self.name)

    def _path(self) -> Path:
        if (path := self.path or (fetch(self.name) if self.name else None)) is None:
            raise ToughenError("data.path has no value; set it to a folder or a file of series.")
        return path

    def _labeller(self) -> Labeller:
        forecasts = self.cutter is not None and self.cutter.horizon
        if forecasts and self.target_kind not in (None, "numbers"):
            raise ToughenError("data.horizon makes the task a forecast; leave out one of the two.")
        return Labeller("numbers" if forecasts else self.target_kind, self.keys.decimal, self.cap)
