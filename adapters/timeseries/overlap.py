"""What the test windows of a recording have in common with its training windows."""

from collections.abc import Sequence

import numpy as np

from toughen.core import Caution, Row

from ..shared.manifest.leaks import shared_samples
from ..shared.manifest.selection import Sides
from .cutting import Cutter
from .recordings import signal_of
from .windows import RUN, are_varied, run_hashes


def shared_steps(sides: Sides, cutter: Cutter) -> list[Caution]:
    """Test windows that repeat a run of training steps. A forecast's inputs may, as its context."""
    (train, starts), (test, firsts) = map(signal_of, sides)
    if min(train.shape[1], test.shape[1]) < RUN:
        return []
    edges = np.zeros(train.shape[1] + 1, int)
    np.add.at(edges, starts, 1)
    np.add.at(edges, starts + cutter.size, -1)
    covered = np.convolve(edges.cumsum()[:-1] > 0, np.ones(RUN), "valid") == RUN
    trained = run_hashes(train)[1][covered]
    runs, hashes = run_hashes(test)
    repeats = np.flatnonzero(np.isin(hashes, trained))
    last_steps = repeats[are_varied(runs[repeats])] + RUN - 1
    ends = firsts + cutter.size
    own = cutter.horizon or max(1, cutter.size - RUN + 1)
    count = (last_steps.searchsorted(ends) > last_steps.searchsorted(ends - own)).sum()
    return shared_samples(int(count), len(ends), "windows")


def shared_times(train: Sequence[Row], test: Sequence[Row]) -> list[Caution]:
    """Forecasts of a time that isn't later than all of their group's training data."""
    dated = sorted((row.content.dates[2], row.group) for row in train if row.content.dates)
    latest = {group: end for end, group in dated}
    early = [
        r for r in test if r.content.dates and r.content.dates[1] <= latest.get(r.group, -np.inf)
    ]
    if not early:
        return []
    message = (
        f"{len(early):,} of the {len(test):,} test windows, such as that from {early[0].time}, "
        "forecast a time before the end of the training data, which flatters every figure. Test "
        "on later times or, if they are of other series, name those in data.group."
    )
    return [Caution("shared-times", message, doubt=True)]


def shared_recordings(sides: Sides, intended: bool) -> list[Caution]:
    """Files that each have one label, and that the split cuts in two."""
    rows = [*sides.train, *sides.test]
    files, labelled = {row.source for row in rows}, {(row.source, row.target) for row in rows}
    cut = {(row.source, row.block) for row in sides.train}
    if sides.test:
        cut = {(row.source, number) for number, side in enumerate(sides) for row in side}
    if len({row.group for row in rows}) > 1 or not 1 < len(files) == len(labelled) < len(cut):
        return []
    message = (
        f"Each of the {len(files):,} files has one label, and gives both training and test "
        "windows, so a model may tell the recordings apart and not their labels."
    )
    remedy = (
        " Give five files or more, with two for each class or, if the model is meant for these "
        "very recordings, set data.same_groups=true."
    )
    return [Caution("shared-groups", message if intended else message + remedy, not intended)]
