"""Classifiers for images shaped (N, 3, side, side), with values from 0 to 1. Grey ones may have
one channel, which standardising spreads over three.
"""

from collections.abc import Sequence
from functools import partial
from typing import Literal

from torch import Tensor, nn

from toughen.core import Standardise, ToughenError

from ..shared.networks.resnet import Block, StagedNetwork, activation, convolution, stages

# The statistics of CIFAR-10, which are close to those of most photographs.
MEAN, STD = (0.4914, 0.4822, 0.4465), (0.2471, 0.2435, 0.2616)
LARGEST_SMALL_SIDE = 64


class _Network(StagedNetwork):
    """The hidden sequence is the rows of the second stage's output."""

    _preactivation = True

    def __init__(
        self, classes: int, side: int, first: int, width: int, blocks: list[int], stride: int = 1
    ) -> None:
        if stride not in (1, 2):
            raise ToughenError(f"stride must be 1 or 2, not {stride}.")
        if not blocks or min(width, *blocks) < 1:
            raise ToughenError(f"width and blocks must be 1 or more, not {width} and {blocks}.")
        last = width * 2 ** (len(blocks) - 1)
        if self._preactivation:
            built = stages(PreActBlock, first, width, blocks)
            built.append(nn.Sequential(*activation(2, last)))
        else:
            built = stages(partial(Block, 2, preactivation=False), first, width, blocks)
        stem = _stem(side, first, stride, activated=not self._preactivation)
        super().__init__(Standardise(MEAN, STD), stem, built, "CTW", nn.Linear(last, classes))


class ResNet(_Network):
    """ResNet-18 (He et al., 2016). Images of side 64 or less keep their size in the stem.

    Args:
        width: The features of the first stage.
        blocks: The blocks in each stage.
        stride: With 2, the stem halves each side once more, for a quarter of the work.
        activation: A smooth one gives training's attack better gradients (Xie et al., 2020).
    """

    _preactivation = False

    def __init__(
        self,
        classes: int,
        side: int = 32,
        *,
        width: int = 64,
        blocks: Sequence[int] = (2, 2, 2, 2),
        stride: int = 1,
        activation: Literal["relu", "silu"] = "relu",
    ) -> None:
        super().__init__(classes, side, width, width, list(blocks), stride)
        for name, layer in list(self.named_modules()):
            if isinstance(layer, nn.ReLU) and activation == "silu":
                self.set_submodule(name, nn.SiLU())


class PreActResNet(ResNet):
    """Its pre-activation form, which ends in a BatchNorm and a ReLU."""

    _preactivation = True


class WideResNet(_Network):
    """WRN-`depth`-`widen` (Zagoruyko & Komodakis, 2016), without dropout."""

    def __init__(self, classes: int, side: int = 32, *, depth: int = 28, widen: int = 10) -> None:
        if depth < 10 or depth % 6 != 4 or widen < 1:
            raise ToughenError(
                f"depth must be 10, 16, 22, 28, … and widen 1 or more, not {depth} and {widen}."
            )
        super().__init__(classes, side, 16, 16 * widen, [depth // 6] * 3)


class PreActBlock(nn.Module):
    """Unlike the video networks' block, a shortcut that resizes takes the activated input."""

    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.activation = nn.Sequential(*activation(2, inputs))
        first = convolution(inputs, width, (3, 3), stride)
        self.path = nn.Sequential(first, *activation(2, width), convolution(width, width, (3, 3)))
        resizes = stride > 1 or inputs != width
        self.shortcut = convolution(inputs, width, (1, 1), stride) if resizes else None

    def forward(self, x: Tensor) -> Tensor:
        activated = self.activation(x)
        return self.path(activated) + (x if self.shortcut is None else self.shortcut(activated))


def _stem(side: int, width: int, stride: int, activated: bool) -> nn.Module:
    after = activation(2, width)
    if side > LARGEST_SMALL_SIDE:
        return nn.Sequential(
            convolution(3, width, (7, 7), 2 * stride), *after, nn.MaxPool2d(3, 2, 1)
        )
    return nn.Sequential(convolution(3, width, (3, 3), stride), *(after if activated else ()))
