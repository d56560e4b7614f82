"""Decoded clips as samples, cropped and augmented on the device."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from toughen.core import Batch

from ..shared.files.cache import CachedSamples, Decoded
from ..shared.networks.layers import cropped

# The least side of a training crop, as a share of the stored frame's, for whole clips and for
# snippets, which are seen so often that they need more variety.
SMALLEST_CROP, SMALLEST_SNIPPET_CROP = 0.7, 0.35
# Training draws among at least so many snippets of a clip, however few the model answers from.
FEWEST_STORED = 8


def stored_frames(frames: int, snippet: int | None) -> int:
    return frames * math.ceil(FEWEST_STORED * snippet / frames) if snippet else frames


def stored_side(size: int, snippet: int | None) -> int:
    """Evaluation takes the middle 7/8 or, of snippets, 3/4, which is near a usual training crop."""
    return size + 2 * round(size / (6 if snippet else 14))


class Clips(CachedSamples):
    """Batches shaped (N, 3, frames, size, size), from 0 to 1. Only a batch is ever in memory."""

    def __init__(
        self,
        files: list[Decoded],
        labels: list[int],
        groups: Tensor,
        size: int | None,
        flip: bool,
        crop: bool = True,
        snippet: int | None = None,
        frames: int = 0,
    ) -> None:
        """Without a `size`, the clips are cropped already.

        Training takes one `snippet` of each, and evaluation as many as have `frames` in all.
        """
        super().__init__(files, labels, groups)
        self.size, self.flip, self.crop, self.snippet = size, flip, crop, snippet
        self.frames = frames

    def batch(self, rows: Tensor) -> Batch:
        clips = self._middle(self.stacked(rows))
        if self.snippet:
            every = clips.shape[1] // self.frames
            clips = clips.unflatten(1, (-1, self.snippet))[:, every // 2 :: every].flatten(1, 2)
        return self._as_batch(clips, rows)

    def training_batch(self, rows: Tensor) -> Batch:
        """Each clip gets one scale, one crop and one flip, for all of its frames."""
        clips = self.stacked(rows)
        if self.snippet:
            snippets = clips.unflatten(1, (-1, self.snippet))
            drawn = torch.randint(snippets.shape[1], rows.shape, device=self.device)
            clips = snippets[torch.arange(len(rows), device=self.device), drawn]
        whole = self._as_batch(clips if self.crop else self._middle(clips), rows)
        size = self.size or whole.x.shape[-1]
        draws = torch.rand(4, len(rows), device=self.device)
        smallest = SMALLEST_SNIPPET_CROP if self.snippet else SMALLEST_CROP
        smallest = smallest if self.crop else 1
        scale = smallest + (1 - smallest) * draws[0]
        shift, mirror = (2 * draws[1:3] - 1) * (1 - scale), (draws[3] < 0.5) & self.flip
        x, affine = cropped(whole.x, scale, shift, mirror, size, padding_mode="border")
        return replace(whole, x=x, augmentation={"affine": affine})

    def _middle(self, clips: Tensor) -> Tensor:
        if self.size is None:
            return clips
        margin = (stored_side(self.size, self.snippet) - self.size) // 2
        middle = slice(margin, margin + self.size)
        return clips[:, :, middle, middle]

    def _as_batch(self, clips: Tensor, rows: Tensor) -> Batch:
        # Bytes cross to the device, since floats would be four times as much.
        x = clips.permute(0, 4, 1, 2, 3).contiguous() / 255
        return Batch(x, self.labels[rows], index=rows, axes="CTHW").to(self.device)
