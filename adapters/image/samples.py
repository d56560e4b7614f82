"""Decoded images as samples, augmented on the device."""

import copy
import hashlib
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from toughen.core import Batch, Samples

from ..shared.files.cache import Decoded, fingerprints
from ..shared.networks.layers import cropped

MOST_HELD_BYTES = 2**28


class Images(Samples):
    """Batches shaped (N, 3, side, side), from 0 to 1.

    Args:
        source: Bytes shaped (N, side, side, 3), or a cached array for each image. Those are held
            on the device too, if they take little room.
        shift: The most that training moves an image, as a share of its side.
    """

    def __init__(
        self,
        source: np.ndarray | Sequence[Decoded],
        labels: Sequence[int],
        groups: Tensor | None,
        shift: float,
        flip: bool,
    ) -> None:
        self.labels, self.groups, self.shift, self.flip = torch.tensor(labels), groups, shift, flip
        self.device = torch.device("cpu")
        self.files: Sequence[Decoded] = ()
        self.held: Tensor | None = None
        if isinstance(source, np.ndarray):
            self.held = torch.from_numpy(source)
            self.hashes = [hashlib.sha256(image.tobytes()).hexdigest() for image in source]
        else:
            self.files, self.hashes = source, [decoded.sha256 for decoded in source]
            if len(source) * source[0].array().nbytes <= MOST_HELD_BYTES:
                self.held = self._stacked(torch.arange(len(source)))

    def batch(self, rows: Tensor) -> Batch:
        stored = self._stacked(rows) if self.held is None else self.held[rows]
        x = stored.to(self.device).permute(0, 3, 1, 2).contiguous() / 255
        return Batch(x, self.labels[rows], index=rows, axes="CHW").to(self.device)

    def training_batch(self, rows: Tensor) -> Batch:
        """Each image moves by whole pixels, with black coming in, and may be mirrored."""
        batch, n = self.batch(rows), len(rows)
        side = batch.x.shape[-1]
        most = round(self.shift * side)
        shift = torch.randint(-most, most + 1, (2, n), device=self.device) * (2 / side)
        mirror = (torch.rand(n, device=self.device) < 0.5) & self.flip
        x, affine = cropped(batch.x, batch.x.new_ones(n), shift, mirror, side, mode="nearest")
        return replace(batch, x=x, augmentation={"affine": affine})

    def to(self, device: torch.device) -> Samples:
        moved = copy.copy(self)
        moved.device, moved.held = device, None if self.held is None else self.held.to(device)
        return moved

    def fingerprints(self) -> Tensor:
        return fingerprints(self.hashes)

    def origins(self) -> Tensor:
        return fingerprints([image.origin for image in self.files] or self.hashes)

    def _stacked(self, rows: Tensor) -> Tensor:
        # Each is copied at once, since a map holds its file open.
        return torch.from_numpy(
            np.stack([np.array(self.files[row].array()) for row in rows.tolist()])
        )
