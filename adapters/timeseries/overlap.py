"""What the test windows of a recording have in common with its training windows."""

from collections.abc import Sequence

import numpy as np

from toughen.core import Caution

from ..shared.leaks import copies
from .cutting import Cutter, Window, Windowed
from .windows import RUN, run_hashes


def shared_steps(train: Windowed, test: Windowed, cutter: Cutter) -> list[Caution]:
    """Test windows that repeat a run of training steps. A forecast's inputs may, as its context."""
    if not (train.windows and test.windows) or min(train.steps, test.steps) < RUN:
        return []
    edges = np.zeros(train.steps + 1, int)
    starts = np.array([window.start for window in train.windows])
    np.add.at(edges, starts, 1)
    np.add.at(edges, starts + cutter.size, -1)
    covered = np.convolve(edges.cumsum()[:-1] > 0, np.ones(RUN), "valid") == RUN
    trained = run_hashes(np.concatenate(train.pieces, 1))[1][covered]
    runs, hashes = run_hashes(np.concatenate(test.pieces, 1))
    repeats = np.flatnonzero(np.isin(hashes, trained))
    # Unvaried runs occur in any recording.
    varied = (np.diff(np.sort(runs[repeats]), axis=1) != 0).sum(1) + 1 >= 0.75 * RUN
    last_steps = repeats[varied] + RUN - 1
    ends = np.array([window.start for window in test.windows]) + cutter.size
    own = cutter.horizon or max(1, cutter.size - RUN + 1)
    count = (last_steps.searchsorted(ends) > last_steps.searchsorted(ends - own)).sum()
    return copies(int(count), len(ends), "windows")


def shared_times(train: Sequence[Window], test: Sequence[Window]) -> list[Caution]:
    """Forecasts of a time that isn't later than all of their group's training data."""
    latest: dict[str | None, int] = {}
    for window in train:
        if window.span:
            latest[window.group] = max(window.span.last, latest.get(window.group, window.span.last))
    early = [w for w in test if w.span and w.group in latest and w.span.ahead <= latest[w.group]]
    if not early:
        return []
    message = (
        f"{len(early):,} of the {len(test):,} test windows, such as that from {early[0].time}, "
        "forecast a time before the end of the training data, which flatters every figure. Test "
        "on later times or, if they are of other series, name those in data.group."
    )
    return [Caution("shared-times", message, doubt=True)]


def shared_recordings(part: Windowed, groups: Sequence[int], intended: bool) -> list[Caution]:
    """Files that each have one label, and that a split by these `groups` will cut in two."""
    files = {window.file for window in part.windows}
    labelled = {(window.file, window.label) for window in part.windows}
    cut = {(window.file, group) for window, group in zip(part.windows, groups, strict=True)}
    named = len({window.group for window in part.windows}) > 1
    if named or not 1 < len(files) == len(labelled) < len(cut):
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
