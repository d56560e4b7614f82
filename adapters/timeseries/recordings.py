"""Long recordings, with a time step in each row, as a manifest of windows and as samples."""

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import torch

from toughen.core import Row, Samples, ToughenError

from ..shared.limits import require_values
from ..shared.manifest.keys import listed
from ..shared.manifest.reading import Reading
from ..shared.manifest.selection import Sides
from ..shared.manifest.sources import blocks_of, linked
from ..shared.tables.table import column_key
from .cutting import Cutter
from .layouts.listed import tables_of
from .windows import RUN, Forecasts, Windows, are_varied, run_hashes

# With fewer recordings than this and no groups, the split is by blocks of time.
FEWEST_RECORDINGS, BLOCKS = 5, 20
MOST_NOTES = 12


def cutter_of(reading: Reading) -> Cutter:
    """A forecast is made from a window alone, at the end of each group or file."""
    keys = reading.keys
    if keys.horizon and reading.purpose == "predict":
        return Cutter(reading, keys.window, 1, 0)
    stride = keys.stride or (1 if keys.horizon else keys.window)
    return Cutter(reading, keys.window + (keys.horizon or 0), stride, keys.horizon or 0)


def windows_of(files: list[Row], reading: Reading) -> list[Row]:
    """A layout gives each file with its table, or only lists it."""
    cutter, keys, before = cutter_of(reading), reading.keys, len(reading.notes)
    is_listed = files[0].content is None
    tables = tables_of(files, reading) if is_listed else [file.content for file in files]
    rows = []
    for file, table in zip(files, tables, strict=True):
        own = cutter.cut(table, file)
        # A file with labels of its own, such as a subject's, stays on one side.
        for row in own if is_listed and file.target is None and not keys.horizon else ():
            row.group = row.group or file.source
        rows += own
    del reading.notes[before + MOST_NOTES :]
    is_labelled = keys.horizon or reading.columns or any(file.target for file in files)
    if reading.needs_labels and not is_labelled:
        reading.ask(
            f"{tables[0].source}: which column holds the labels? {tables[0].choices('data.label')} "
            "If each file is one class, give their folder and set data.label=file. To forecast "
            "the channels themselves, set data.horizon."
        )
    cutter.finish(len(rows))
    return _forecasts(rows, cutter, reading) if keys.horizon else rows


def _forecasts(rows: list[Row], cutter: Cutter, reading: Reading) -> list[Row]:
    if reading.kind not in (None, "numbers"):
        raise ToughenError("data.horizon makes the task a forecast; leave out one of the two.")
    names = reading.facts["columns"]["channels"]
    if names == ["value"] and reading.guesses.get("group") == ["group"]:
        del reading.guesses["group"]  # The reader's own name for a .tsf file's or a row's series.
    reading.kind, reading.order = (
        "numbers",
        [names[at] for at in forecast_channels(reading.keys, names)],
    )
    if reading.purpose != "predict":
        return rows
    rows = _last(rows)
    if early := [r for r in rows if (str(reading.root / r.source), r.last) not in cutter.ends]:
        raise ToughenError(
            f"{reading.path}: its last whole window ends at row {early[0].last:,}, so a forecast "
            f"would be of times that have passed. Give the last {cutter.size:,} steps without a "
            "long gap, or remove the later rows."
        )
    return rows


def forecast_channels(keys: Any, names: Sequence[str]) -> list[int]:
    wanted = list(map(column_key, listed(keys.label)))
    if lacking := [name for name in wanted if name not in names]:
        raise ToughenError(
            f"data.label names {lacking[0]}, which is no channel, and only those can be forecast. "
            f"The channels are {', '.join(names[:20])}."
        )
    return [names.index(name) for name in wanted or names]


def usable(sides: Sides, reading: Reading) -> Sides:
    """With `data.last`, only the last window of each group is tested on."""
    train, test = sides
    if reading.keys.last and reading.purpose != "predict":
        reading.ignore("there is no test file", last=not test)
        test = [r for r in test if r.split == "train"] + _last(
            [r for r in test if r.split != "train"]
        )
    if reading.needs_labels and not reading.keys.horizon:
        train = _in_blocks(train if reading.stored else _without_repeats(train, reading), reading)
    return Sides(train, test)


def _last(rows: list[Row]) -> list[Row]:
    return list({(row.split, row.source, row.group): row for row in rows}.values())


def _without_repeats(rows: list[Row], reading: Reading) -> list[Row]:
    """Exports that overlap hold some steps twice, with the same times and values."""
    parts = {id(row.content.piece): row.content for row in rows}
    if len(parts) < 2:
        return rows
    signal = np.hstack([part.piece for part in parts.values()])
    is_timed = all(part.times is not None for part in parts.values())
    times = np.hstack([w.times if is_timed else _stand_ins(w.piece) for w in parts.values()])
    _, firsts, codes = np.unique(times, return_index=True, return_inverse=True)
    repeated, start, size = {}, 0, cutter_of(reading).size
    for key, part in parts.items():
        first = firsts[codes[start : start + part.piece.shape[1]]]
        again, start = (first < start) & (is_timed | (times[first] != 0)), start + len(first)
        own, earlier = part.piece[:, again], signal[:, first[again]]
        # Idle machines agree without being copies, and filled gaps may differ in a copy.
        is_copy = (own != own[:, :1]).any() and (own == earlier).all(0).mean() > 0.95
        repeated[key] = again & is_copy
    steps = (repeated[id(r.content.piece)][r.content.start :][:size] for r in rows)
    kept = [row for row, own in zip(rows, steps, strict=True) if not np.any(own)]
    if lost := len(rows) - len(kept):
        reading.note(f"{lost:,} windows repeat earlier rows, and were left out.")
    return kept


def _stand_ins(piece: np.ndarray) -> np.ndarray:
    """For want of times, a hash of the run from each step; or 0 where it could recur by chance."""
    found = np.zeros(piece.shape[1], np.int64)
    if len(found) >= RUN:
        runs, hashes = run_hashes(piece)
        _, codes, counts = np.unique(hashes, return_inverse=True, return_counts=True)
        found[: len(hashes)] = np.where(are_varied(runs) & (counts[codes] == 1), hashes, 0)
    return found


def _in_blocks(rows: list[Row], reading: Reading) -> list[Row]:
    """A split keeps the named groups whole; or else files, segments or blocks of time."""
    if len({row.group for row in rows}) > 1:
        return rows
    cutter, choices = cutter_of(reading), list[Sequence[Hashable]]()
    choices += [row.source for row in rows], [id(row.content.piece) for row in rows]
    found = next((keys for keys in choices if _are_enough(keys, rows, reading)), None)
    if found is None and reading.stored:  # The windows across the blocks' borders are gone.
        found = _runs(rows, cutter.size)
    if found is None:
        overlap = math.ceil(cutter.size / cutter.stride) - 1
        length = max(2 * overlap + 1, math.ceil(len(rows) / BLOCKS))
        kept = [n for n in range(len(rows)) if n % length < length - overlap]
        reading.note(
            "There are too few recordings to keep whole, so they were divided into blocks of time "
            f"that share no step, which hold {len(kept):,} of the {len(rows):,} windows. "
            "Figures from a split of these say little about another machine or subject; for that, "
            "set data.group."
        )
        rows, found = [rows[n] for n in kept], [n // length for n in kept]
    for row, block in zip(rows, found, strict=True):
        row.block = (block,)
    return rows


def _are_enough(keys: Sequence[Hashable], rows: list[Row], reading: Reading) -> bool:
    strata = [row.target if reading.kind == "classes" else None for row in rows]
    held = Counter(label for label, _ in set(zip(strata, keys, strict=True)))
    return len(set(keys)) >= FEWEST_RECORDINGS and min(held.values()) > 1


def _runs(rows: list[Row], size: int) -> list[int]:
    """A number for each window, the same for all that overlap in a chain."""
    starts = signal_of(rows)[1]
    order, runs = starts.argsort(), np.empty(len(rows), int)
    runs[order] = np.r_[0, (np.diff(starts[order]) >= size).cumsum()]
    return runs.tolist()


def signal_of(rows: Sequence[Row]) -> tuple[np.ndarray, np.ndarray]:
    """The segments of these windows end to end, and each window's first step there."""
    pieces = {id(row.content.piece): row.content.piece for row in rows}
    ends = np.cumsum([0, *(piece.shape[1] for piece in pieces.values())])
    offsets = dict(zip(pieces, ends.tolist(), strict=False))
    starts = [offsets[id(row.content.piece)] + row.content.start for row in rows]
    return np.concatenate(list(pieces.values()), 1), np.array(starts)


def samples_of(rows: list[Row], labels: list[int], reading: Reading) -> Samples:
    cutter, (signal, starts) = cutter_of(reading), map(torch.from_numpy, signal_of(rows))
    if not cutter.horizon:
        return Windows(signal, starts, cutter.size, torch.tensor(labels), linked(blocks_of(rows)))
    channels = forecast_channels(reading.keys, reading.facts["columns"]["channels"])
    require_values(len(rows) * len(channels) * cutter.horizon, "At this data.stride, the targets")
    # With dates, a group's files are split at one time, as those of several years must be.
    dates = [row.content.dates[::2] for row in rows]
    spans = torch.tensor(dates) if all(dates) else None
    timelines = linked([(row.source if spans is None else "", row.group) for row in rows])
    return Forecasts(
        signal, starts, reading.keys.window, cutter.horizon, channels, timelines, spans
    )
