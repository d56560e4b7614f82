"""A quick network for series, whose first filters are long."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from toughen.core import HiddenSequence, Standardise, ToughenError, masked_norm

from ..shared.networks.layers import blank


class WideKernel(nn.Module):
    """Convolutions with SiLU, the first of them long and strided (after Zhang et al., 2017).

    The head sees each feature's maximum, and its first cosine coefficients over the valid steps.
    The lowest is the mean, and the others tell roughly when something happened.

    Args:
        steps: The length of the training series, which sets the first layer's stride.
        widths: The features of each layer.
        stride: How far each later layer shortens the series.
        kernel: The most steps of the first filters. They span a quarter of a series at most.
        cosines: How many coefficients. With 1, position doesn't count.
        positions: The first layer's stride leaves about so many steps.
    """

    def __init__(
        self,
        channels: int,
        classes: int,
        steps: int,
        mean: Sequence[float] = (0.0,),
        std: Sequence[float] = (1.0,),
        *,
        widths: Sequence[int] = (32, 48, 64),
        stride: int = 2,
        kernel: int = 64,
        cosines: int = 8,
        positions: int = 96,
    ) -> None:
        super().__init__()
        if not widths or min(*widths, stride, kernel, cosines, positions) < 1:
            raise ToughenError(
                f"widths, stride, kernel, cosines and positions must be 1 or more, not {widths}, "
                f"{stride}, {kernel}, {cosines} and {positions}."
            )
        first = max(1, round(steps / positions))
        shapes = [(max(3, min(kernel, steps // 4), 2 * first), first)]
        shapes += [(max(5, stride), stride)] * (len(widths) - 1)
        self.standardise = Standardise(mean, std)
        self.layers = nn.ModuleList(
            _Layer(inputs, width, size | 1, step)
            for inputs, width, (size, step) in zip(
                [channels, *widths], widths, shapes, strict=False
            )
        )
        self.hidden, self.cosines = HiddenSequence("CT"), cosines
        self.head = nn.Linear(widths[-1] * (cosines + 1), classes)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        # As images of height one, series get the channels-last kernels, which are the fastest.
        features = self.standardise(x).unsqueeze(2).contiguous(memory_format=torch.channels_last)
        valid = None if mask is None else mask.bool().reshape(x.shape[0], 1, 1, -1)
        features = blank(features, valid)
        for layer in self.layers:
            features, valid = layer(features, valid)
        steps = None if valid is None else valid.flatten(1)
        return self.head(self._pooled(self.hidden(features.squeeze(2), steps), steps))

    def _pooled(self, features: Tensor, steps: Tensor | None) -> Tensor:
        count = features.shape[2]
        places, turns = (torch.arange(n, device=features.device) for n in (count, self.cosines))
        length = count if steps is None else steps.sum(1).clamp_min(1)[:, None, None]
        waves = (math.pi * (places[:, None] + 0.5) * turns / length).cos() / length
        # SiLU never falls below −1.
        peaks = features if steps is None else features.where(steps[:, None], -1)
        coefficients = blank(features, None if steps is None else steps[:, None]) @ waves.to(
            features
        )
        return torch.cat([coefficients.flatten(1), peaks.amax(2)], 1)


class _Layer(nn.Module):
    def __init__(self, inputs: int, width: int, size: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.convolution = nn.Conv2d(
            inputs, width, (1, size), (1, stride), (0, size // 2), bias=False
        )
        self.norm = nn.BatchNorm2d(width)

    def forward(self, x: Tensor, valid: Tensor | None) -> tuple[Tensor, Tensor | None]:
        valid = None if valid is None else valid[..., :: self.stride]
        return nn.functional.silu(masked_norm(self.norm, self.convolution(x), valid)), valid
