"""Decides what each column of a recording holds."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from toughen.core import ToughenError

from ..classes import LABEL_NAMES
from ..text_files import column_key
from .headers import TIME_NAMES
from .sheets import Sheet
from .tables import ID_NAMES

UNIT = r"[\W_]*(\(.*\)|\[.*\])|_(s|secs?|seconds|ms|us|ns|utc|local)"
TIME = re.compile(rf"({'|'.join(sorted(TIME_NAMES))}|ts|date_time|time_stamp|seconds)({UNIT})?")
SOURCES = "subject|machine|user|device|patient|participant|unit|recording|session|trial|run|engine"
SOURCE = re.compile(rf"({SOURCES})([\W_]*(id|no|nr|number|name))?|.*[\W_]id")
COUNTERS = {*ID_NAMES, "__index_level_0__"}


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
    """Columns of one sheet, from 0."""

    label: int | None
    group: int | None
    time: list[int]
    channels: list[int]


def for_training(sheet: Sheet, chosen: Chosen) -> Roles:
    ignored = {sheet.find(name, "data.ignore") for name in chosen.ignore}
    channels = [sheet.find(name, "data.channels") for name in chosen.channels]
    label, group, time = _others(sheet, chosen, {*ignored, *channels}, labelled=True)
    if label in channels or len(set(channels)) < len(channels):
        raise ToughenError("data.channels names a column twice, or the label's; mend it.")
    spare = [
        c for c in range(len(sheet.names)) if c not in {label, group, *time, *ignored, *channels}
    ]
    counters = [c for c in spare if _counts_rows(sheet, c)]
    spare = [column for column in spare if column not in counters]
    for name in (sheet.names[column] for column in spare):
        if (SOURCE.fullmatch(name) or name in COUNTERS) and not (channels and group is not None):
            raise ToughenError(
                f"{sheet.path}: the column {name} may say where each row comes from. If so, set "
                f"data.group={name}, so that no source is on both sides of a split. If not, name "
                "it in data.ignore or data.channels."
            )
    if not (channels or spare):
        raise ToughenError(f"{sheet.path} has no column left to be a channel; add one.")
    for column in channels or spare:
        sheet.find(sheet.names[column], "data.channels")  # Refuses a name that stands twice.
    return Roles(label, group, time, channels or spare)


def like_training(sheet: Sheet, chosen: Chosen, names: Sequence[str], labelled: bool) -> Roles:
    """The training data's channels are found by their `names`, in whatever order they stand."""
    channels = [sheet.find(name, "the training data") for name in names]
    ignored = {sheet.names.index(n) for n in map(column_key, chosen.ignore) if n in sheet.names}
    return Roles(*_others(sheet, chosen, {*ignored, *channels}, labelled), channels)


def _others(
    sheet: Sheet, chosen: Chosen, taken: set[int], labelled: bool
) -> tuple[int | None, int | None, list[int]]:
    """A file to predict on may lack the group and the time."""

    def given(name: str | None, key: str) -> list[int]:
        lacking = not name or (not labelled and column_key(name) not in sheet.names)
        return [] if lacking else [sheet.find(name or "", key)]

    labels, groups = given(chosen.label, "data.label"), given(chosen.group, "data.group")
    time = [column for name in chosen.time for column in given(name, "data.time")]
    free = {c: n for c, n in enumerate(sheet.names) if c not in {*taken, *labels, *groups, *time}}
    labels = labels or [column for column, name in free.items() if name in LABEL_NAMES]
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
    return labels[0] if labelled else None, next(iter(groups), None), time


def _counts_rows(sheet: Sheet, column: int) -> bool:
    """An index that pandas or a database wrote. It may start again for each source."""
    if sheet.names[column] not in COUNTERS:
        return False
    codes = sheet.texts(column).codes
    varied = 2 * len(set(codes[:64])) > len(codes[:64]) and (codes[1:] != codes[:-1]).all()
    return bool(varied or not codes.any())
