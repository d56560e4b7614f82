"""Classes that stand in for a layer's own for a while. The layer keeps its weights and hooks."""

from typing import Any

import torch
from torch import Tensor, nn

from .stems import Stem2d, Stem3d


class LiftedConv1d(nn.Conv1d):
    """Runs as a convolution over two axes, since only those have a channels-last form."""

    def _conv_forward(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if input.ndim != 3:
            return super()._conv_forward(input, weight, bias)
        padding: Any = self.padding if isinstance(self.padding, str) else (0, *self.padding)
        weight = weight.unsqueeze(2).to(memory_format=torch.channels_last)
        shape = (1, *self.stride), padding, (1, *self.dilation), self.groups
        return nn.functional.conv2d(input.unsqueeze(2), weight, bias, *shape).squeeze(2)


class LiftedBatchNorm1d(nn.BatchNorm1d):
    """Likewise, or it would take a slow path on such a convolution's output."""

    def _check_input_dim(self, input: Tensor) -> None:
        pass

    def forward(self, input: Tensor) -> Tensor:
        if input.ndim != 3:
            return super().forward(input)
        return super().forward(input.unsqueeze(2)).squeeze(2)


class FoldedNorm(nn.Module):
    """Its work is done by the convolution before it."""

    def forward(self, input: Tensor) -> Tensor:
        return input


# Exact types, since a subclass may do anything.
CONVOLUTIONS = (nn.Conv1d, LiftedConv1d, nn.Conv2d, nn.Conv3d, Stem2d, Stem3d)
NORMS = (nn.BatchNorm1d, LiftedBatchNorm1d, nn.BatchNorm2d, nn.BatchNorm3d)
