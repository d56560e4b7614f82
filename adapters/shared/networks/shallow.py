"""Shallow networks of convolutions and ReLUs, whose bounds stay narrow enough to prove."""

import math
from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from toughen.core import HiddenSequence, Standardise, ToughenError

from .layers import blank, mean_over_steps

LONGEST_USUAL_FILTER = 192


class ShallowSequence(nn.Module):
    """A bank of long filters, any further short convolutions, the mean of each, and a hidden layer.

    It takes (N, channels, steps) of any length, with a mask (N, steps) for padding.

    Args:
        widths: The features of each convolution.
        size: The first one's length; by default two fifths of the steps, and 192 at most.
        hop: Its stride; by default a 32nd of its length.
        hidden: The units of the hidden layer.
    """

    def __init__(
        self,
        channels: int,
        classes: int,
        steps: int = 512,
        mean: Sequence[float] = (0.0,),
        std: Sequence[float] = (1.0,),
        *,
        widths: Sequence[int] = (64,),
        size: int | None = None,
        hop: int | None = None,
        hidden: int = 128,
    ) -> None:
        super().__init__()
        size = max(3, min(LONGEST_USUAL_FILTER, 2 * steps // 5)) if size is None else size
        hop = max(1, round(size / 32)) if hop is None else hop
        _require_sizes(widths, hidden=hidden, size=size, hop=hop)
        self.standardise = Standardise(mean, std)
        first = nn.Conv1d(channels, widths[0], size, hop, size // 2)
        later = (nn.Conv1d(*pair, 5, 2, 2) for pair in pairwise(widths))
        self.convolutions = nn.ModuleList([first, *later])
        self.strides = [hop] + [2] * (len(widths) - 1)
        self.hidden, self.head = HiddenSequence("CT"), _head(sum(widths), hidden, classes)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        valid = None if mask is None else mask.bool().reshape(x.shape[0], 1, -1)
        features, means = blank(self.standardise(x), valid), []
        for convolution, stride in zip(self.convolutions, self.strides, strict=True):
            # A filter of even length gives one step too many, which padding would change.
            kept = (features.shape[2] + stride - 1) // stride
            valid = None if valid is None else valid[..., ::stride]
            features = blank(convolution(features)[..., :kept].relu(), valid)
            steps = None if valid is None else valid[:, 0]
            if convolution is self.convolutions[-1]:
                features = self.hidden(features, steps)
            means.append(mean_over_steps(features.transpose(1, 2), steps))
        return self.head(torch.cat(means, 1))


class ShallowWaveform(ShallowSequence):
    """The same on (N, steps), after scaling by a fixed `gain`.

    Args:
        rate: The data's sample rate in Hz.
        size: The first filters' length in steps; by default 16 ms.
        hop: Their stride; by default a quarter of their length.
    """

    def __init__(
        self,
        classes: int,
        rate: int,
        *,
        widths: Sequence[int] = (64, 64),
        size: int | None = None,
        hop: int | None = None,
        hidden: int = 128,
        gain: float = 20.0,
    ) -> None:
        if not 0 < gain < math.inf:
            raise ToughenError(f"gain must be above 0, not {gain}.")
        size = max(4, round(0.016 * rate)) if size is None else size
        hop = max(1, size // 4) if hop is None else hop
        super().__init__(
            1, classes, std=[1 / gain], widths=widths, size=size, hop=hop, hidden=hidden
        )

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        return super().forward(x.unsqueeze(1), mask)


class ShallowGrid(nn.Module):
    """Convolutions that each halve the side, and a hidden layer, on (N, channels, side, side).

    Args:
        widths: The features of each convolution.
        hidden: The units of the hidden layer.
    """

    def __init__(
        self,
        classes: int,
        side: int = 32,
        channels: int = 3,
        *,
        widths: Sequence[int] = (32, 32),
        hidden: int = 128,
    ) -> None:
        super().__init__()
        _require_sizes(widths, hidden=hidden)
        if (last := side >> len(widths)) < 1:
            raise ToughenError(
                f"A side of {side} can't be halved {len(widths)} times; list fewer widths."
            )
        layers = [(nn.Conv2d(*pair, 4, 2, 1), nn.ReLU()) for pair in pairwise([channels, *widths])]
        self.standardise = Standardise([0.5], [0.25])
        self.convolutions = nn.Sequential(*(layer for pair in layers for layer in pair))
        # Larger inputs are averaged down, which keeps the hidden layer small.
        self.pool = nn.AdaptiveAvgPool2d(8) if last > 8 else nn.Identity()
        self.hidden = HiddenSequence("CTW")
        self.head = _head(widths[-1] * min(last, 8) ** 2, hidden, classes)

    def forward(self, x: Tensor) -> Tensor:
        features = self.hidden(self.convolutions(self.standardise(x)))
        return self.head(self.pool(features).flatten(1))


def _head(features: int, hidden: int, classes: int) -> nn.Module:
    return nn.Sequential(nn.Linear(features, hidden), nn.ReLU(), nn.Linear(hidden, classes))


def _require_sizes(widths: Sequence[int], **sizes: int) -> None:
    for name, value in {"widths": min(widths, default=0), **sizes}.items():
        if value < 1:
            raise ToughenError(f"{name} must be 1 or more, not {sizes.get(name, list(widths))}.")
