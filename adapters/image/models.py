"""Classifiers for images shaped (N, 3, side, side), with values from 0 to 1."""

from collections.abc import Sequence
from functools import partial

from torch import Tensor, nn

from toughen.core import HiddenSequence, ToughenError

from ..shared.networks.layers import Standardise
from ..shared.networks.resnet import Block, convolution, stages

# The statistics of CIFAR-10, which are close to those of most photographs.
MEAN, STD = (0.4914, 0.4822, 0.4465), (0.2471, 0.2435, 0.2616)
LARGEST_SMALL_SIDE = 64


class _Network(nn.Module):
    """The hidden sequence is the rows of the second stage's output."""

    def __init__(self, stem: nn.Module, built: list[nn.Module], width: int, classes: int) -> None:
        super().__init__()
        self.standardise, self.stem = Standardise(MEAN, STD), stem
        self.early, self.late = nn.Sequential(*built[:2]), nn.Sequential(*built[2:])
        self.hidden, self.head = HiddenSequence("CTW"), nn.Linear(width, classes)

    def forward(self, x: Tensor) -> Tensor:
        features = self.late(self.hidden(self.early(self.stem(self.standardise(x)))))
        return self.head(features.mean((2, 3)))


class ResNet(_Network):
    """ResNet-18 (He et al., 2016). Images of side 64 or less keep their size in the stem.

    Args:
        width: The features of the first stage.
        blocks: The blocks in each stage.
    """

    def __init__(
        self, classes: int, side: int = 32, *, width: int = 64, blocks: Sequence[int] = (2, 2, 2, 2)
    ) -> None:
        _require_size(width, blocks)
        built = stages(partial(Block, 2, preactivation=False), width, width, blocks)
        stem = _stem(side, width, activated=True)
        super().__init__(stem, built, width * 2 ** (len(blocks) - 1), classes)


class PreActResNet(_Network):
    """Its pre-activation form, which ends in a BatchNorm and a ReLU."""

    def __init__(
        self, classes: int, side: int = 32, *, width: int = 64, blocks: Sequence[int] = (2, 2, 2, 2)
    ) -> None:
        _require_size(width, blocks)
        super().__init__(*_preactivated(side, width, width, blocks), classes)


class WideResNet(_Network):
    """WRN-`depth`-`widen` (Zagoruyko & Komodakis, 2016), without dropout."""

    def __init__(self, classes: int, side: int = 32, *, depth: int = 28, widen: int = 10) -> None:
        if depth < 10 or depth % 6 != 4 or widen < 1:
            raise ToughenError(
                f"depth must be 10, 16, 22, 28, … and widen 1 or more, not {depth} and {widen}."
            )
        super().__init__(*_preactivated(side, 16, 16 * widen, [depth // 6] * 3), classes)


class PreActBlock(nn.Module):
    """Unlike the video networks' block, a shortcut that resizes takes the activated input."""

    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()
        self.activation = nn.Sequential(*_activation(inputs))
        first, second = (
            convolution(inputs, width, (3, 3), stride),
            convolution(width, width, (3, 3)),
        )
        self.path = nn.Sequential(first, *_activation(width), second)
        resizes = stride > 1 or inputs != width
        self.shortcut = convolution(inputs, width, (1, 1), stride) if resizes else None

    def forward(self, x: Tensor) -> Tensor:
        activated = self.activation(x)
        return self.path(activated) + (x if self.shortcut is None else self.shortcut(activated))


def _preactivated(
    side: int, inputs: int, width: int, blocks: Sequence[int]
) -> tuple[nn.Module, list[nn.Module], int]:
    last = width * 2 ** (len(blocks) - 1)
    built = [*stages(PreActBlock, inputs, width, blocks), nn.Sequential(*_activation(last))]
    return _stem(side, inputs, activated=False), built, last


def _stem(side: int, width: int, activated: bool) -> nn.Module:
    if side > LARGEST_SMALL_SIDE:
        return nn.Sequential(
            convolution(3, width, (7, 7), 2), *_activation(width), nn.MaxPool2d(3, 2, 1)
        )
    return nn.Sequential(convolution(3, width, (3, 3)), *_activation(width) * activated)


def _activation(width: int) -> list[nn.Module]:
    return [nn.BatchNorm2d(width), nn.ReLU(inplace=True)]


def _require_size(width: int, blocks: Sequence[int]) -> None:
    if not blocks or min(width, *blocks) < 1:
        raise ToughenError(f"width and blocks must be 1 or more, not {width} and {list(blocks)}.")
