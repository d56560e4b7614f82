"""Windows of a long signal, as samples."""

import copy
from functools import cached_property

import numpy as np
import torch
from numpy.lib.stride_tricks import sliding_window_view
from pandas import DataFrame
from pandas.util import hash_pandas_object
from torch import Tensor

from toughen.core import Batch, Samples

RUN = 16


class Windows(Samples):
    """Batches shaped (N, channels, size). Overlapping windows share their memory.

    Args:
        signal: All segments end to end, shaped (channels, steps).
        starts: Each window's first step in it.
    """

    def __init__(
        self, signal: Tensor, starts: Tensor, size: int, labels: Tensor, groups: Tensor | None
    ) -> None:
        self.signal, self.starts, self.size = signal, starts, size
        self.labels, self.groups = labels, groups

    def batch(self, rows: Tensor) -> Batch:
        starts = self.starts[rows].to(self.signal.device, non_blocking=True)
        x = self.signal.unfold(1, self.size, 1).transpose(0, 1)[starts].contiguous()
        return Batch(x, self.labels[rows], index=rows, axes="CT").to(x.device)

    def apart(self, rows: Tensor) -> Tensor:
        return _spaced(self.starts[rows], self.size)

    def fingerprints(self) -> Tensor:
        return self._fingerprints

    def origins(self) -> Tensor:
        return self._origins

    @cached_property
    def _fingerprints(self) -> Tensor:
        return super().fingerprints()

    @cached_property
    def _origins(self) -> Tensor:
        """The lowest hash of any run of steps in each window, which a shifted one often shares.

        Unvaried runs occur in any recording, so those windows keep the hash of their whole.
        """
        found = self.fingerprints().clone()
        if self.size <= RUN:
            return found
        runs, hashes = run_hashes(self.signal.cpu().numpy())
        for row, start in enumerate(self.starts.tolist()):
            lowest = start + hashes[start : start + self.size - RUN + 1].argmin()
            if len(set(runs[lowest].tolist())) >= 0.75 * RUN:
                found[row] = int(hashes[lowest])
        return found

    def to(self, device: torch.device) -> Samples:
        moved = copy.copy(self)
        moved.signal = self.signal.to(device)
        return moved


class Forecasts(Windows):
    """Windows whose targets are the `horizon` steps of some channels that follow them.

    Args:
        timelines: For each window, a number for its source. Each source is split in its own time.
        spans: For each window, the times of its first and its last step. By default, their places
            in the signal.
    """

    def __init__(
        self,
        signal: Tensor,
        starts: Tensor,
        size: int,
        horizon: int,
        channels: list[int],
        timelines: Tensor,
        spans: Tensor | None = None,
    ) -> None:
        ahead = signal[channels].unfold(1, horizon, 1).transpose(0, 1)[starts + size]
        super().__init__(signal, starts, size, ahead, None)
        self.horizon, self.timelines = horizon, timelines
        self.spans = (
            torch.stack([starts, starts + size + horizon - 1], 1) if spans is None else spans
        )

    def apart(self, rows: Tensor) -> Tensor:
        """No step is a target twice."""
        return _spaced(self.starts[rows], self.horizon)

    def latest(self, rows: Tensor, share: float) -> tuple[Tensor, Tensor]:
        (starts, ends), timelines = self.spans[rows].T, self.timelines[rows]
        cuts = torch.empty_like(starts)
        for timeline in timelines.unique():
            own = starts[timelines == timeline].sort().values
            cuts[timelines == timeline] = own[min(len(own) - 1, int((1 - share) * len(own)))]
        return ends < cuts, starts >= cuts


def run_hashes(signal: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each run of `RUN` steps of a signal: the hashes of its steps, and one of them all."""
    steps = hash_pandas_object(DataFrame(signal.T), index=False).to_numpy()
    runs = sliding_window_view(steps, RUN)
    return runs, hash_pandas_object(DataFrame(runs, copy=False), index=False).to_numpy().view("i8")


def are_varied(runs: np.ndarray) -> np.ndarray:
    """Unvaried runs occur in any recording."""
    parts = np.array_split(runs, len(runs) // 100_000 + 1)
    return np.hstack([(np.diff(np.sort(own)) != 0).sum(1) + 1 >= 0.75 * RUN for own in parts])


def _spaced(starts: Tensor, length: int) -> Tensor:
    kept, free = [], 0
    for start in starts.tolist():
        kept.append(start >= free)
        free = start + length if kept[-1] else free
    return torch.tensor(kept, dtype=torch.bool)
