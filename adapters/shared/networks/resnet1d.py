"""A ResNet for sequences shaped (N, channels, steps), with a mask (N, steps) for padding."""

from collections.abc import Sequence
from itertools import pairwise

import torch
from torch import Tensor, nn

from toughen.core import HiddenSequence, Standardise, ToughenError, masked_norm

from .layers import blank, mean_over_steps


class ResNet(nn.Module):
    """The 1D ResNet of Wang et al. (2017): blocks of three convolutions, of sizes 8, 5 and 3.

    The input is standardised with the training data's statistics, in place of the paper's opening
    BatchNorm.

    Args:
        widths: The features of each block.
        stride: How far each block shortens the series. The paper's network doesn't.
    """

    def __init__(
        self,
        channels: int,
        classes: int,
        mean: Sequence[float] = (0.0,),
        std: Sequence[float] = (1.0,),
        *,
        widths: Sequence[int] = (64, 128, 128),
        stride: int = 1,
    ) -> None:
        super().__init__()
        if not widths or min(widths) < 1 or stride < 1:
            raise ToughenError(f"widths and stride must be 1 or more, not {widths} and {stride}.")
        self.standardise = Standardise(mean, std)
        self.blocks = nn.ModuleList(
            Block1d(*pair, stride) for pair in pairwise([channels, *widths])
        )
        self.hidden = HiddenSequence("CT")
        self.head = nn.Linear(widths[-1], classes)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        # As images of height one, series get the channels-last kernels, which are the fastest.
        features = self.standardise(x).unsqueeze(2).contiguous(memory_format=torch.channels_last)
        valid = None if mask is None else mask.bool().reshape(x.shape[0], 1, 1, -1)
        features = blank(features, valid)
        for block in self.blocks:
            features, valid = block(features, valid)
        steps = None if valid is None else valid.flatten(1)
        hidden = self.hidden(features.squeeze(2), steps)
        return self.head(mean_over_steps(hidden.transpose(1, 2), steps))


class Block1d(nn.Module):
    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.stride = stride
        self.first = Convolution(inputs, width, 8, stride)
        self.second = Convolution(width, width, 5)
        self.third = Convolution(width, width, 3)
        self.shortcut = Convolution(inputs, width, 1)

    def forward(self, x: Tensor, valid: Tensor | None) -> tuple[Tensor, Tensor | None]:
        valid = None if valid is None else valid[..., :: self.stride]
        path = self.third(self.second(self.first(x, valid).relu_(), valid).relu_(), valid)
        # Given the stride itself, a narrow convolution of size one corrupts memory in oneDNN.
        return (path + self.shortcut(x[..., :: self.stride], valid)).relu_(), valid


class Convolution(nn.Module):
    """A convolution and its BatchNorm. Padding leaves as zeros and enters no statistic."""

    def __init__(self, inputs: int, outputs: int, size: int, stride: int = 1) -> None:
        super().__init__()
        self.even, padding = size % 2 == 0, (0, (size - 1) // 2)
        self.convolution = nn.Conv2d(inputs, outputs, (1, size), (1, stride), padding, bias=False)
        self.norm = nn.BatchNorm2d(outputs)

    def forward(self, x: Tensor, valid: Tensor | None) -> Tensor:
        # An even kernel needs one more zero on the right, unless the stride steps over it. An
        # export always gets it, since it has to serve every length.
        stride = self.convolution.stride[1]
        if self.even and (torch.compiler.is_exporting() or (x.shape[-1] - 1) % stride == 0):
            x = nn.functional.pad(x, (0, 1))
        return masked_norm(self.norm, self.convolution(x), valid)
