"""Decides what each column of a recording holds."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from toughen.core import Manifest, ToughenError

from ..shared.manifest.columns import Roles, role_names, roles_in
from ..shared.manifest.identifiers import ID_NAMES
from ..shared.manifest.keys import FILE, FOLDER, listed
from ..shared.manifest.reading import Reading
from ..shared.manifest.sources import IDENTIFIER, rank
from ..shared.tables.table import Table, column_key, column_keys
from .channels import TIME_NAMES
from .dates import CALENDAR, is_date
from .signals import read_signals

UNIT = r"[\W_]*(\(.*\)|\[.*\])|_(s|secs?|seconds|ms|us|ns|utc|local)"
TIMES = "ts|ds|yyyymm(dd)?|date_?time|time_?st(amp|ep)|unix_?time|elapsed|seconds(_elapsed)?"
TIME = re.compile(rf"({'|'.join(sorted(TIME_NAMES))}|{TIMES})({UNIT})?")
PERIOD = re.compile(r"[A-Za-z]{0,4}\d{1,4}[-_/][A-Za-z]?\d{1,4}")
# A column can tell sources apart only if each has so many rows.
FEWEST_ROWS = 10


class RecordingColumns(NamedTuple):
    """Those of one recording. `guessed` is true if the user didn't name the channels."""

    roles: Roles
    time: list[int]
    channels: list[int]
    guessed: bool = False


def trained_columns(reading: Reading) -> Mapping[str, list[str]]:
    """The names of the `channels`, `group` and `time` in the first table, or in training."""
    return reading.facts.get("columns") or (reading.trained or {}).get("columns") or {}


def read_recording(file: str, reading: Reading) -> Table:
    keys, channels = reading.keys, trained_columns(reading).get("channels", [])
    names = role_names(reading) | column_keys(*channels, *listed(keys.channels), *listed(keys.time))
    headed = not (keys.horizon or any(name.startswith("channel_") for name in channels))
    if (read_recording, file) not in reading.memo:
        table = read_signals(reading.root / file, keys.dialect, names | TIME_NAMES, headed)
        reading.memo[read_recording, file] = table
    return reading.memo[read_recording, file]


def columns_of(table: Table, reading: Reading, has_group: bool) -> RecordingColumns:
    """`has_group` is whether a table of files has named the recording's source already."""
    if trained := trained_columns(reading):
        reading.facts.setdefault("columns", trained)
        return _like_training(table, trained, reading)
    keys = reading.keys
    ignored, channels = (_find(table, getattr(keys, k), k) for k in ("ignore", "channels"))
    if not has_group and listed(keys.group) not in ([FILE], [FOLDER]):
        _find(table, keys.group, "group")
    time = _find(table, keys.time, "time") or _time(table, [*ignored, *channels], reading)
    roles = _roles(table, reading, [*ignored, *channels, *time])
    if len(set(channels)) < len(channels):
        raise ToughenError("data.channels names a column twice; fix it.")
    spare = _spare(table, roles, bool(time))
    _check_sources(table, spare, RecordingColumns(roles, time, channels), reading)
    found = RecordingColumns(roles, time, channels or _with_numbers(table, spare), not channels)
    names = {"channels": found.channels, "group": roles.group, "time": time}
    reading.facts["columns"] = {
        role: [table.names[at] for at in own] for role, own in names.items()
    }
    _find(table, trained_columns(reading)["channels"], "channels")  # No name may stand twice.
    return found


def _roles(table: Table, reading: Reading, taken: list[int]) -> Roles:
    """What is forecast is a channel like any other. So is y, more often an axis than a label."""
    stated = column_keys(*listed(reading.keys.label))
    values = table.named(stated if reading.keys.horizon else {"y"} - stated)
    values = [at for at in values if at not in taken]
    is_own = not (reading.keys.horizon or reading.columns) or stated <= set(table.names)
    labelled = not reading.keys.horizon and is_own
    roles = roles_in(table, reading, [*taken, *values], (lambda free: ()) if labelled else None)
    return replace(roles, free=sorted(roles.free + values))


def _like_training(
    table: Table, trained: Mapping[str, list[str]], reading: Reading
) -> RecordingColumns:
    """Columns are found by the training data's names. The group and the time may be lacking."""
    if lacking := [name for name in trained["channels"] if name not in table.names]:
        raise ToughenError(
            f"{table.source} has no column {lacking[0]}, a channel in training; add it."
        )

    def present(*choices: Sequence[str]) -> list[str]:
        whole = ([*map(column_key, names)] for names in choices)
        return next((names for names in whole if names and set(names) <= set(table.names)), [])

    keys, channels = reading.keys, _find(table, trained["channels"], "channels")
    group = present(listed(keys.group), trained["group"])
    ignored = table.named(set(map(column_key, listed(keys.ignore))))
    time = _find(table, present(listed(keys.time), trained["time"]), "time")
    time = time or _time(table, [*ignored, *channels], reading)
    named = replace(reading, keys=replace(keys, group=group or None, same_groups=True))
    roles = _roles(table, named, [*ignored, *channels, *time])
    reading.columns = named.columns
    others = _spare(table, roles) if trained["group"] and not roles.group else []
    if alike := [at for at in others if _is_named_so(table.names[at]) or _tells_sources(table, at)]:
        raise ToughenError(
            f"{table.source} has no column {trained['group'][0]}, so its rows would be taken as "
            f"one source's. If {table.names[alike[0]]} is that column, rename it; if not, add it."
        )
    return RecordingColumns(roles, time, channels)


def _find(table: Table, names: str | Sequence[str] | None, key: str) -> list[int]:
    """Channels may be named by numbers, so here a name goes before a position."""
    found = []
    for name in listed(names):
        if len(named := table.named({column_key(name)})) > 1:
            raise ToughenError(f"{table.source} has two columns named {name}; rename one.")
        found += named or [table.find(name, f"data.{key}")]
    return found


def _time(table: Table, taken: list[int], reading: Reading) -> list[int]:
    """By a usual name, or the only column of dates, or a year and its parts."""
    free = {at: name for at, name in enumerate(table.names) if at not in taken}
    found = [at for at, name in free.items() if TIME.fullmatch(name)]
    if sorted(free[at][:4] for at in found) == ["date", "time"]:
        return sorted(found, key=free.__getitem__)
    # Dates are never a channel, whatever their name. Beside them, T is a temperature.
    if len(dated := [at for at in found or free if is_date(str(table.columns[at][0]))]) == 1:
        return dated + _hour(table, free, dated[0])
    if reading.keys.horizon:
        found = found or dated
    if found[1:]:
        reading.ask(
            f"{table.source}: {' and '.join(map(free.__getitem__, found))} could each be the "
            "timestamp. Set data.time, and name the others in data.ignore or data.channels."
        )
    return found[:1] or _calendar(free)


def _hour(table: Table, free: dict[int, str], date: int) -> list[int]:
    """The column of hours, if the dates recur."""
    hours = [at for at, name in free.items() if CALENDAR.get(name) == "hour"]
    return hours[:1] if len(set(table.texts(date))) < table.rows / 4 else []


def _calendar(free: dict[int, str]) -> list[int]:
    """Beside a `year`, mm is likelier the rainfall."""
    names = CALENDAR.keys() - (set() if "yyyy" in free.values() else {"mm", "dd"})
    parts = {CALENDAR[name]: at for at, name in free.items() if name in names}
    return list(parts.values()) if "year" in parts else []


def _spare(table: Table, roles: Roles, is_timed: bool = False) -> list[int]:
    """The columns without a role, less any index that pandas or a database wrote."""

    def counts_rows(column: int) -> bool:
        rows = zip(*map(table.texts, [column, *roles.group]), strict=True)
        return len(set(table.texts(column))) == 1 or len(set(rows)) == table.rows

    spare = [at for at in roles.free if not (table.names[at] in ID_NAMES and counts_rows(at))]
    first = table.texts(0) if spare[1:] and spare[0] == 0 and is_timed else []
    return spare[1:] if len(first) > FEWEST_ROWS and Manifest.counts_rows(first) else spare


def _with_numbers(table: Table, spare: list[int]) -> list[int]:
    wordy = [at for at in spare if table.holds_words(at) or _names_periods(table, at)]
    for column in wordy:
        table.note(f"the column {table.title(column)} has no numbers, and was left out.")
    if len(wordy) == len(spare):
        raise ToughenError(f"{table.source} has no column left to be a channel; add one.")
    return [column for column in spare if column not in wordy]


def _names_periods(table: Table, column: int) -> bool:
    """As dates do, and labels such as Q1_86 or 1-01 that follow no known calendar."""
    if is_date(first := str(table.columns[column][0])):
        return True
    return bool(PERIOD.fullmatch(first)) and all(map(PERIOD.fullmatch, table.texts(column)))


def _check_sources(
    table: Table, spare: list[int], found: RecordingColumns, reading: Reading
) -> None:
    """Where no timestamp recurs, a forecast is of one series, whatever its other columns."""
    times = zip(*map(table.texts, found.time), strict=True)
    if reading.keys.horizon and found.time and len(set(times)) > 0.98 * table.rows:
        return
    is_open = not found.roles.group
    named = [
        at for at in spare if _is_named_so(table.names[at]) and (is_open or not found.channels)
    ]
    doubtful = named + [
        at for at in spare if is_open and at not in named and _tells_sources(table, at)
    ]
    if names := ", ".join(table.names[at] for at in doubtful):
        which = f"the columns {names}" if doubtful[1:] else f"the column {names}"
        reading.ask(
            f"{table.source}: {which} may say where each row comes from. If so, set "
            f"data.group={f'[{names}]' if doubtful[1:] else names}, so that no source is on both "
            "sides of a split. Name any that doesn't in data.ignore or data.channels."
        )


def _is_named_so(name: str) -> bool:
    return name in ID_NAMES or rank(name) is not None or bool(IDENTIFIER.fullmatch(name))


def _tells_sources(table: Table, column: int) -> bool:
    """Whether its few values come one after another, or all in turn."""
    if not table.is_plain(column):
        return False
    codes = table.categories(column).codes
    count = int(codes.max()) + 1
    if not 1 < count <= table.rows / FEWEST_ROWS:
        return False
    return bool((np.diff(codes) >= 0).all() or (codes[count:] == codes[:-count]).mean() > 0.99)
