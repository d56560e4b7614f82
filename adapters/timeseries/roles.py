"""Decides what each column of a recording holds."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow

from toughen.core import ToughenError

from ..shared.classes import LABEL_NAMES
from ..shared.tables.delimited import column_key
from .headers import TIME_NAMES
from .sheets import Sheet
from .tables import ID_NAMES

UNIT = r"[\W_]*(\(.*\)|\[.*\])|_(s|secs?|seconds|ms|us|ns|utc|local)"
TIMES = "ts|date_?time|time_?st(amp|ep)|unix_?time|elapsed|seconds(_elapsed)?"
TIME = re.compile(rf"({'|'.join(sorted(TIME_NAMES))}|{TIMES})({UNIT})?")
SOURCES = "subject|machine|user|device|patient|participant|person|unit|recording|session|trial|run"
SOURCE = re.compile(rf"({SOURCES})([\W_]*(id|no|nr|number|name))?|.*[\W_]id")
COUNTERS = {*ID_NAMES, "__index_level_0__"}
DATE = re.compile(r"\d+[-/.]\d+[-/.]\d+|\d+:\d\d")
# A column can tell sources apart only if each has so many rows.
FEWEST_ROWS = 10


@dataclass(frozen=True)
class Chosen:
    """The columns that the user has named."""

    label: str | None
    group: str | None
    time: Sequence[str]
    channels: Sequence[str]
    ignore: Sequence[str]

    @property
    def known(self) -> set[str]:
        named = (self.label, self.group, *self.time, *self.channels)
        return {column_key(n) for n in named if n and not re.fullmatch(r"-?\d+", n)} | (
            set() if self.label else LABEL_NAMES
        )


@dataclass(frozen=True)
class Roles:
    """Columns of one sheet, from 0. `guessed` is true if the user didn't name the channels."""

    label: int | None
    group: int | None
    time: list[int]
    channels: list[int]
    guessed: bool = False

    def names(self, sheet: Sheet) -> dict[str, list[str]]:
        """How later files are matched to this one."""
        columns: dict[str, Sequence[int | None]]
        columns = {"channels": self.channels, "group": [self.group], "time": self.time}
        return {role: [sheet.names[c] for c in at if c is not None] for role, at in columns.items()}


def for_training(sheet: Sheet, chosen: Chosen) -> Roles:
    ignored = {sheet.find(name, "data.ignore") for name in chosen.ignore}
    channels = [sheet.find(name, "data.channels") for name in chosen.channels]
    label, group, time = _others(sheet, chosen, {*ignored, *channels}, labelled=True)
    if label in channels or len(set(channels)) < len(channels):
        raise ToughenError("data.channels names a column twice, or the label's; mend it.")
    spare = _spare(sheet, {label, *time, *ignored, *channels}, group)
    for column in spare:
        name = sheet.names[column]
        named = (SOURCE.fullmatch(name) or name in COUNTERS) and (group is None or not channels)
        if named or (group is None and _tells_sources(sheet, column)):
            raise ToughenError(
                f"{sheet.path}: the column {name} may say where each row comes from. If so, set "
                f"data.group={name}, so that no source is on both sides of a split. If not, name "
                "it in data.ignore or data.channels."
            )
    if not (channels or spare):
        raise ToughenError(f"{sheet.path} has no column left to be a channel; add one.")
    for column in channels or spare:
        sheet.find(sheet.names[column], "data.channels")  # Refuses a name that stands twice.
    return Roles(label, group, time, channels or spare, guessed=not channels)


def like_training(
    sheet: Sheet, chosen: Chosen, trained: Mapping[str, list[str]], labelled: bool
) -> Roles:
    """Columns are found by the training data's names. The group and the time may be lacking."""
    channels = [sheet.find(name, "the training data") for name in trained["channels"]]
    ignored = {sheet.names.index(n) for n in map(column_key, chosen.ignore) if n in sheet.names}

    def present(*names: str | None) -> list[str]:
        return list(
            dict.fromkeys(column_key(n) for n in names if n and column_key(n) in sheet.names)
        )

    groups = present(chosen.group, *trained["group"])
    time = present(*chosen.time) or present(*trained["time"])
    chosen = replace(chosen, group=next(iter(groups), None), time=time)
    chosen = chosen if labelled else replace(chosen, label=next(iter(present(chosen.label)), None))
    label, group, time_at = _others(sheet, chosen, {*ignored, *channels}, labelled)
    if trained["group"] and group is None:
        for column in _spare(sheet, {label, *time_at, *ignored, *channels}, None):
            if _tells_sources(sheet, column) or SOURCE.fullmatch(sheet.names[column]):
                raise ToughenError(
                    f"{sheet.path} has no column {trained['group'][0]}, so its rows would be taken "
                    f"as one source's. If {sheet.names[column]} is that column, rename it; if "
                    "not, add it."
                )
    return Roles(label if labelled else None, group, time_at, channels)


def _others(
    sheet: Sheet, chosen: Chosen, taken: set[int], labelled: bool
) -> tuple[int | None, int | None, list[int]]:
    labels = [sheet.find(chosen.label, "data.label")] if chosen.label else []
    groups = [sheet.find(chosen.group, "data.group")] if chosen.group else []
    time = [sheet.find(name, "data.time") for name in chosen.time]
    free = {c: n for c, n in enumerate(sheet.names) if c not in {*taken, *labels, *groups, *time}}
    # In a recording, y is far more often an axis than a label.
    labels = labels or [column for column, name in free.items() if name in LABEL_NAMES - {"y"}]
    groups = groups or [column for column, name in free.items() if name == "group"]
    if labelled and len(labels) != 1:
        raise ToughenError(
            f"{sheet.path}: which column holds the labels? Set data.label to one of "
            f"{', '.join(sheet.names[:20])}."
        )
    if not time:
        time = [column for column, name in free.items() if TIME.fullmatch(name)]
        if len(time) > 1 and sorted(free[column][:4] for column in time) != ["date", "time"]:
            raise ToughenError(
                f"{sheet.path}: {' and '.join(free[column] for column in time)} could each be the "
                "time. Set data.time, and name the others in data.ignore or data.channels."
            )
        time.sort(key=free.__getitem__)
    indices = (column for column, name in free.items() if name in COUNTERS)
    time = time or [column for column in indices if DATE.match(sheet.texts(column)[0])][:1]
    return next(iter(labels), None), next(iter(groups), None), time


def _spare(sheet: Sheet, taken: set[int | None], group: int | None) -> list[int]:
    """The columns without a role, less any index that pandas or a database wrote."""

    def counts_rows(column: int) -> bool:
        codes = sheet.texts(column).codes.astype(int)
        within = 0 if group is None else sheet.texts(group).codes.astype(int)
        return not codes.any() or len(np.unique(within * sheet.rows + codes)) == sheet.rows

    left = (column for column in range(len(sheet.names)) if column not in {*taken, group})
    return [c for c in left if not (sheet.names[c] in COUNTERS and counts_rows(c))]


def _tells_sources(sheet: Sheet, column: int) -> bool:
    """Whether its few values come one after another, or all in turn."""
    if pyarrow.types.is_nested(sheet.columns[column].type):
        return False
    codes = sheet.texts(column).codes
    count = int(codes.max()) + 1
    if not 1 < count <= sheet.rows / FEWEST_ROWS:
        return False
    return bool((np.diff(codes) >= 0).all() or (codes[count:] == codes[:-count]).mean() > 0.99)
