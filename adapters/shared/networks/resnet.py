"""The blocks of ResNet (He et al., 2016) and ResNeXt (Xie et al., 2017), over one to three axes."""

from collections.abc import Callable, Sequence
from typing import Any

from torch import Tensor, nn

from toughen.core import HiddenSequence

CONVOLUTION: dict[int, Any] = {1: nn.Conv1d, 2: nn.Conv2d, 3: nn.Conv3d}
NORM: dict[int, Any] = {1: nn.BatchNorm1d, 2: nn.BatchNorm2d, 3: nn.BatchNorm3d}


def convolution(
    inputs: int, outputs: int, size: Sequence[int], stride: Any = 1, groups: int = 1
) -> nn.Module:
    """A convolution without a bias, centred, with He's initialisation."""
    kind, padding = CONVOLUTION[len(size)], [side // 2 for side in size]
    layer = kind(inputs, outputs, tuple(size), stride, padding, groups=groups, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return layer


def activation(axes: int, width: int) -> list[nn.Module]:
    return [NORM[axes](width), nn.ReLU(inplace=True)]


class StagedNetwork(nn.Module):
    """A stem, stages and a linear head. The hidden sequence, with `axes`, follows stage two."""

    def __init__(
        self, inputs: nn.Module, stem: nn.Module, built: list[nn.Module], axes: str, head: nn.Module
    ) -> None:
        super().__init__()
        self.standardise, self.stem = inputs, stem
        self.early, self.late = nn.Sequential(*built[:2]), nn.Sequential(*built[2:])
        self.hidden, self.head = HiddenSequence(axes), head

    def forward(self, x: Tensor) -> Tensor:
        features = self.late(self.hidden(self.early(self.stem(self.standardise(x)))))
        return self.head(features.mean(tuple(range(2, x.ndim))))


class Block(nn.Module):
    """Two convolutions and a shortcut. Where the size changes, that is a convolution too."""

    def __init__(
        self, axes: int, inputs: int, width: int, stride: int, preactivation: bool
    ) -> None:
        super().__init__()
        first = convolution(inputs, width, [3] * axes, stride)
        middle = [first, *activation(axes, width), convolution(width, width, [3] * axes)]
        path = activation(axes, inputs) + middle if preactivation else [*middle, NORM[axes](width)]
        self.path, self.shortcut = nn.Sequential(*path), _shortcut(axes, inputs, width, stride)
        self.after = nn.Identity() if preactivation else nn.ReLU(inplace=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.after(self.path(x) + self.shortcut(x))


class Bottleneck(nn.Module):
    """Narrows to half its width, convolves in groups, and widens again."""

    def __init__(self, axes: int, inputs: int, width: int, stride: int, groups: int) -> None:
        super().__init__()
        inner = width // 2
        narrow = [convolution(inputs, inner, [1] * axes), *activation(axes, inner)]
        grouped = [convolution(inner, inner, [3] * axes, stride, groups), *activation(axes, inner)]
        widen = [convolution(inner, width, [1] * axes), NORM[axes](width)]
        self.path = nn.Sequential(*narrow, *grouped, *widen)
        self.shortcut = _shortcut(axes, inputs, width, stride)

    def forward(self, x: Tensor) -> Tensor:
        return (self.path(x) + self.shortcut(x)).relu_()


def stages(
    block: Callable[[int, int, int], nn.Module], inputs: int, width: int, blocks: Sequence[int]
) -> list[nn.Module]:
    """Each stage after the first doubles the width and halves every axis.

    Args:
        block: Takes the features in, the features out and the stride.
    """
    built: list[nn.Module] = []
    for number, count in enumerate(blocks):
        wide = width * 2**number
        opening = block(wide // 2, wide, 2) if number else block(inputs, wide, 1)
        built.append(nn.Sequential(opening, *(block(wide, wide, 1) for _ in range(count - 1))))
    return built


def _shortcut(axes: int, inputs: int, width: int, stride: int) -> nn.Module:
    if stride == 1 and inputs == width:
        return nn.Sequential()
    return nn.Sequential(convolution(inputs, width, [1] * axes, stride), NORM[axes](width))
