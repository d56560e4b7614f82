"""Pretrained classifiers of clips, from transformers or torchvision."""

import torch
from torch import Tensor

from .libraries import Transformers
from .published import Published


class PretrainedVideo(Published):
    """Takes clips shaped (N, 3, frames, height, width), with values from 0 to 1.

    Frames are repeated or left out evenly, until there are as many as it was trained on.
    """

    axes = "CTHW"

    def forward(self, x: Tensor) -> Tensor:
        frames, x = self.description["frames"], self._prepared(x)
        if x.shape[2] != frames:
            x = x[:, :, (2 * torch.arange(frames) + 1) * x.shape[2] // (2 * frames)]
        time_first = isinstance(self.library, Transformers)
        return self._chosen(self.network(x.transpose(1, 2) if time_first else x))
