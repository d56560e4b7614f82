"""Decides what each column of a recording holds."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pyarrow

from toughen.core import ToughenError

from ..shared.division import SOURCES, Division
from ..shared.sources import rank
from ..shared.tables.header import INDEX_NAMES, LABEL_NAMES
from ..shared.tables.numbers import Decimal, is_number
from ..shared.tables.table import TEXT, Dialect, Table, column_key, column_keys
from .channels import TIME_NAMES
from .signals import read_signals
from .trained import Header

ID_NAMES = {*INDEX_NAMES, "row", "name", "sample", "sample_id", "series_id"}
UNIT = r"[\W_]*(\(.*\)|\[.*\])|_(s|secs?|seconds|ms|us|ns|utc|local)"
TIMES = "ts|date_?time|time_?st(amp|ep)|unix_?time|elapsed|seconds(_elapsed)?"
TIME = re.compile(rf"({'|'.join(sorted(TIME_NAMES))}|{TIMES})({UNIT})?")
SUBJECT = re.compile(rf"({SOURCES})([\W_]*(id|no|nr|number|name))?")
SOURCE = re.compile(rf"{SUBJECT.pattern}|.*[\W_]id")
DATE = re.compile(r"\d+[-/.]\d+[-/.]\d+|\d+:\d\d")
# A column can tell sources apart only if each has so many rows.
FEWEST_ROWS = 10
# As the key of the labels: no column holds any, whatever its name.
NO_COLUMN = ""


@dataclass(frozen=True)
class TableKeys:
    """What the recipe says of its tables. `further` are the other columns of targets.

    Attributes:
        group_parts: Columns that name a source only together, and are read as the one `group`.
        header: That of the training table, which other tables with a series in each row follow.
        array: The name of the training data's array of series.
    """

    label: str | None
    division: Division
    time: Sequence[str]
    channels: Sequence[str]
    ignore: Sequence[str]
    decimal: Decimal | None
    encoding: str
    further: Sequence[str] = ()
    group_parts: Sequence[str] = ()
    header: Header | None = None
    array: str | None = None

    @property
    def group(self) -> str | None:
        return self.division.group

    @property
    def names(self) -> set[str]:
        """The columns that it names."""
        return column_keys(self.label, *self.further, self.group, *self.time, *self.channels)

    def for_values(self) -> "TableKeys":
        """For a table that holds no labels."""
        return replace(self, label=None, further=())


@dataclass(frozen=True)
class Roles:
    """Columns of one table, from 0. `guessed` is true if the user didn't name the channels."""

    label: int | None
    group: int | None
    time: list[int]
    channels: list[int]
    guessed: bool = False
    further: Sequence[int] = ()

    def names(self, table: Table) -> dict[str, list[str]]:
        """How later files are matched to this one."""
        columns: dict[str, Sequence[int | None]]
        columns = {"channels": self.channels, "group": [self.group], "time": self.time}
        return {role: [table.names[c] for c in at if c is not None] for role, at in columns.items()}


def read_recording(path: Path, keys: TableKeys, channels: Sequence[str]) -> Table:
    """`channels` are those of the training data, if that has been read."""
    names = keys.names | set(channels) | (set() if keys.label else LABEL_NAMES)
    numbered = any(name.startswith("channel_") for name in channels)
    table = read_signals(
        path, Dialect(keys.encoding), names | column_keys(*keys.group_parts), headed=not numbered
    )
    if not (keys.group and keys.group_parts):
        return table
    parts = [_find(table, name, "data.group") for name in keys.group_parts]
    rows = zip(*map(table.texts, parts), strict=True)
    joined = pyarrow.array([" / ".join(row) if all(row) else "" for row in rows], TEXT)
    kept = [at for at in range(len(table.names)) if at not in parts]
    table.names = [*(table.names[at] for at in kept), column_key(keys.group)]
    table.columns = [*(table.columns[at] for at in kept), joined]
    return table


def marks_in(table: Table, keys: TableKeys) -> dict[str, int]:
    """The columns of splits and folds."""
    taken = {table.lookup(name) for name in (*keys.ignore, *keys.channels)}
    found = keys.division.columns(table, taken) if keys.division.annotated else {}
    return {field: column for field, column in found.items() if field != "group"}


def marks_of_rows(
    table: Table, keys: TableKeys, taken: Collection[int | None], unsure: bool
) -> dict[str, int]:
    """Where each row is a series, a column such as subject gives the groups, unasked.

    Args:
        unsure: Whether the labels are yet to be found, so that one such as speaker may hold them.
    """
    if not keys.division.annotated:
        return {}
    found = keys.division.columns(table, taken)
    sources = [at for at, name in enumerate(table.names) if SUBJECT.fullmatch(name)]
    free = [at for at in sources if at not in taken]
    if keys.division.guarded:
        return keys.division.with_sources(
            table, found, free if unsure else set(range(len(table.names))) - set(taken)
        )
    return {"group": free[0]} | found if free else found


def has_labels(table: Table, keys: TableKeys) -> bool:
    return bool(keys.label or table.named(LABEL_NAMES - {"y"}))


def for_training(table: Table, keys: TableKeys, labelled: bool = True) -> Roles:
    ignored = {_find(table, name, "data.ignore") for name in keys.ignore}
    channels = [_find(table, name, "data.channels") for name in keys.channels]
    further = [_find(table, name, "data.label") for name in keys.further]
    ignored.update([*further, *marks_in(table, keys).values()])
    label, group, time = _others(table, keys, {*ignored, *channels}, labelled)
    if {label, *further} & set(channels) or len(set(channels)) < len(channels):
        raise ToughenError("data.channels names a column twice, or the label's; fix it.")
    spare = _spare(table, {label, *time, *ignored, *channels}, group)
    for column in spare:
        name = table.names[column]
        known = SOURCE.fullmatch(name) or (keys.division.guarded and rank(name) is not None)
        named = (known or name in ID_NAMES) and (group is None or not channels)
        if named or (group is None and _tells_sources(table, column)):
            raise ToughenError(
                f"{table.source}: the column {name} may say where each row comes from. If so, "
                f"set data.group={name}, so that no source is on both sides of a split. If not, "
                "name it in data.ignore or data.channels."
            )
    for column in [] if channels else list(filter(table.holds_words, spare)):
        spare.remove(column)
        table.note(f"the column {table.title(column)} has no numbers, and was left out.")
    if not (channels or spare):
        raise ToughenError(f"{table.source} has no column left to be a channel; add one.")
    for column in channels or spare:
        _find(table, table.names[column], "data.channels")  # Refuses a name that stands twice.
    return Roles(label, group, time, channels or spare, not channels, further)


def like_training(
    table: Table, keys: TableKeys, trained: Mapping[str, list[str]], labelled: bool
) -> Roles:
    """Columns are found by the training data's names. The group and the time may be lacking."""
    for name in (name for name in trained["channels"] if name not in table.names):
        raise ToughenError(f"{table.source} has no column {name}, a channel in training; add it.")
    channels = [_find(table, name, "data.channels") for name in trained["channels"]]
    ignored = set(table.named(set(map(column_key, (*keys.ignore, *keys.further)))))
    ignored.update(marks_in(table, keys).values())

    def present(*names: str | None) -> list[str]:
        wanted = dict.fromkeys(column_key(name) for name in names if name)
        return [name for name in wanted if name in table.names]

    groups = present(keys.group, *trained["group"])
    time = present(*keys.time) or present(*trained["time"])
    keys = replace(keys, division=replace(keys.division, group=next(iter(groups), None)), time=time)
    if keys.label and not labelled:
        keys = replace(keys, label=next(iter(present(keys.label)), None))
    label, group, time_at = _others(table, keys, {*ignored, *channels}, labelled)
    if trained["group"] and group is None:
        for column in _spare(table, {label, *time_at, *ignored, *channels}, None):
            if _tells_sources(table, column) or SOURCE.fullmatch(table.names[column]):
                raise ToughenError(
                    f"{table.source} has no column {trained['group'][0]}, so its rows would be "
                    f"taken as one source's. If {table.names[column]} is that column, rename it; "
                    "if not, add it."
                )
    further = [_find(table, name, "data.label") for name in keys.further if labelled]
    return Roles(label if labelled else None, group, time_at, channels, further=further)


def _find(table: Table, name: str, key: str) -> int:
    """Channels may be named by numbers, so here a name goes before a position."""
    if len(named := table.named({column_key(name)})) > 1:
        raise ToughenError(f"{table.source} has two columns named {name}; rename one.")
    return named[0] if named else table.find(name, key)


def _others(
    table: Table, keys: TableKeys, taken: set[int], labelled: bool
) -> tuple[int | None, int | None, list[int]]:
    labels = [_find(table, keys.label, "data.label")] if keys.label else []
    groups = [_find(table, keys.group, "data.group")] if keys.group else []
    time = [_find(table, name, "data.time") for name in keys.time]
    free = {c: n for c, n in enumerate(table.names) if c not in {*taken, *labels, *groups, *time}}
    # In a recording, y is far more often an axis than a label.
    labels = labels or [column for column, name in free.items() if name in LABEL_NAMES - {"y"}]
    labels = [] if keys.label == NO_COLUMN else labels
    groups = groups or [column for column, name in free.items() if name == "group"]
    if labelled and len(labels) != 1:
        raise ToughenError(
            f"{table.source}: which column holds the labels? {table.choices('data.label')} "
            "If each file is one class, give their folder and set data.label=file. To forecast the "
            "channels themselves, set data.horizon."
        )
    if not time:
        time = [column for column, name in free.items() if TIME.fullmatch(name)]
        paired = sorted(free[column][:4] for column in time) == ["date", "time"]
        # Dates are never a channel, whatever their name. Beside them, T is a temperature.
        others = free if keys.division.annotated and not (time or keys.channels) else time
        if not paired and len(dated := [c for c in others if _holds_dates(table, c)]) == 1:
            time = dated
        if len(time) > 1 and not paired:
            raise ToughenError(
                f"{table.source}: {' and '.join(free[c] for c in time)} could each be the "
                "timestamp. Set data.time, and name the others in data.ignore or data.channels."
            )
        time.sort(key=free.__getitem__)
    indices = (column for column, name in free.items() if name in ID_NAMES)
    time = time or [column for column in indices if DATE.match(table.categories(column)[0])][:1]
    return next(iter(labels), None), next(iter(groups), None), time


def _holds_dates(table: Table, column: int) -> bool:
    first = str(table.columns[column][0])
    return bool(DATE.match(first) or re.fullmatch(r"\d{4}-\d\d", first)) and not is_number(first)


def _spare(table: Table, taken: set[int | None], group: int | None) -> list[int]:
    """The columns without a role, less any index that pandas or a database wrote."""

    def counts_rows(column: int) -> bool:
        codes = table.categories(column).codes.astype(int)
        within = 0 if group is None else table.categories(group).codes.astype(int)
        return not codes.any() or len(np.unique(within * table.rows + codes)) == table.rows

    left = (column for column in range(len(table.names)) if column not in {*taken, group})
    return [c for c in left if not (table.names[c] in ID_NAMES and counts_rows(c))]


def _tells_sources(table: Table, column: int) -> bool:
    """Whether its few values come one after another, or all in turn."""
    if not table.is_plain(column):
        return False
    codes = table.categories(column).codes
    count = int(codes.max()) + 1
    if not 1 < count <= table.rows / FEWEST_ROWS:
        return False
    return bool((np.diff(codes) >= 0).all() or (codes[count:] == codes[:-count]).mean() > 0.99)
