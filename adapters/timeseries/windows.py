"""Windows of a long signal, as samples."""

import copy

import torch
from torch import Tensor

from toughen.core import Batch, Samples


class Windows(Samples):
    """Batches shaped (N, channels, size). Overlapping windows share their memory.

    Args:
        signal: All stretches end to end, shaped (channels, steps).
        starts: Each window's first step in it.
    """

    def __init__(
        self, signal: Tensor, starts: Tensor, size: int, labels: Tensor, groups: Tensor | None
    ) -> None:
        self.signal, self.starts, self.size = signal, starts, size
        self.labels, self.groups = labels, groups

    def batch(self, rows: Tensor) -> Batch:
        x = self.signal.unfold(1, self.size, 1).transpose(0, 1)[self.starts[rows]].contiguous()
        return Batch(x, self.labels[rows], index=rows, axes="CT").to(x.device)

    def to(self, device: torch.device) -> Samples:
        moved = copy.copy(self)
        moved.signal = self.signal.to(device)
        return moved
