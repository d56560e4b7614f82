"""Pretrained classifiers of clips, and those of images applied to clips."""

import torch
from torch import Tensor

from .libraries import Transformers
from .published import Published


class PretrainedVideo(Published):
    """Takes clips shaped (N, 3, frames, height, width), with values from 0 to 1.

    For a video network, frames are repeated or left out evenly, until there are as many as it was
    trained on. An image network takes each frame alone, and its logits are averaged.
    """

    axes = "CTHW"

    def forward(self, x: Tensor) -> Tensor:
        frames, x = self.description.get("frames"), self._prepared(x)
        if frames is None:
            scores = self._chosen(self.network(x.transpose(1, 2).flatten(0, 1)))
            return scores.unflatten(0, (x.shape[0], x.shape[2])).mean(1)
        if x.shape[2] != frames:
            x = x[:, :, (2 * torch.arange(frames) + 1) * x.shape[2] // (2 * frames)]
        time_first = isinstance(self.library, Transformers)
        return self._chosen(self.network(x.transpose(1, 2) if time_first else x))
