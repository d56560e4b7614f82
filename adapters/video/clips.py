"""Decoded clips as samples, cropped and augmented on the device."""

import copy
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from toughen.core import Batch, Samples

from ..shared.files.cache import Decoded, fingerprints
from ..shared.networks.layers import cropped

# A training crop's side, as a share of the stored frame's. Evaluation takes the middle 7/8.
SMALLEST_CROP = 0.7


def stored_side(size: int) -> int:
    return size + 2 * round(size / 14)


class Clips(Samples):
    """Batches shaped (N, 3, frames, size, size), from 0 to 1. Only a batch is ever in memory."""

    def __init__(
        self,
        clips: Sequence[Decoded],
        labels: Sequence[int],
        groups: Tensor | None,
        size: int,
        flip: bool,
    ) -> None:
        self.clips, self.labels, self.groups = clips, torch.tensor(labels), groups
        self.size, self.flip, self.device = size, flip, torch.device("cpu")

    def batch(self, rows: Tensor) -> Batch:
        margin = (stored_side(self.size) - self.size) // 2
        middle = slice(margin, margin + self.size)
        return self._batch(rows, self._frames(rows)[..., middle, middle], {})

    def training_batch(self, rows: Tensor) -> Batch:
        """Each clip gets one scale, one crop and one flip, for all of its frames."""
        frames = self._frames(rows)
        draws = torch.rand(4, len(rows), device=self.device)
        scale = SMALLEST_CROP + (1 - SMALLEST_CROP) * draws[0]
        shift, mirror = (2 * draws[1:3] - 1) * (1 - scale), (draws[3] < 0.5) & self.flip
        x, affine = cropped(frames, scale, shift, mirror, self.size, padding_mode="border")
        return self._batch(rows, x, {"affine": affine})

    def to(self, device: torch.device) -> Samples:
        moved = copy.copy(self)
        moved.device = device
        return moved

    def fingerprints(self) -> Tensor:
        return fingerprints(clip.sha256 for clip in self.clips)

    def origins(self) -> Tensor:
        return fingerprints(clip.origin for clip in self.clips)

    def _frames(self, rows: Tensor) -> Tensor:
        stacked = np.stack([self.clips[row].array() for row in rows.tolist()])
        # Bytes cross to the device, since floats would be four times as much.
        return torch.from_numpy(stacked).to(self.device).permute(0, 4, 1, 2, 3).contiguous() / 255

    def _batch(self, rows: Tensor, x: Tensor, augmentation: dict[str, Tensor]) -> Batch:
        batch = Batch(
            x.contiguous(), self.labels[rows], index=rows, axes="CTHW", augmentation=augmentation
        )
        return batch.to(self.device)
