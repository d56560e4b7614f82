"""The basic-block ResNet of He et al. (2016), over any of one, two or three axes."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor, nn

CONVOLUTION: dict[int, Any] = {1: nn.Conv1d, 2: nn.Conv2d, 3: nn.Conv3d}
NORM: dict[int, Any] = {1: nn.BatchNorm1d, 2: nn.BatchNorm2d, 3: nn.BatchNorm3d}


def convolution(inputs: int, outputs: int, size: Sequence[int], stride: Any = 1) -> nn.Module:
    """A convolution without a bias, centred, with He's initialisation."""
    padding = [side // 2 for side in size]
    layer = CONVOLUTION[len(size)](inputs, outputs, tuple(size), stride, padding, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return layer


class Block(nn.Module):
    """Two convolutions and a shortcut. Where the size changes, that is a convolution too."""

    def __init__(
        self, axes: int, inputs: int, width: int, stride: int, preactivation: bool
    ) -> None:
        super().__init__()
        norm, size = NORM[axes], [3] * axes
        first, second = convolution(inputs, width, size, stride), convolution(width, width, size)
        middle = [first, norm(width), nn.ReLU(inplace=True), second]
        if preactivation:
            self.path = nn.Sequential(norm(inputs), nn.ReLU(inplace=True), *middle)
        else:
            self.path = nn.Sequential(*middle, norm(width))
        self.shortcut = nn.Sequential()
        if stride > 1 or inputs != width:
            self.shortcut = nn.Sequential(
                convolution(inputs, width, [1] * axes, stride), norm(width)
            )
        self.after = nn.Identity() if preactivation else nn.ReLU(inplace=True)

    def forward(self, x: Tensor) -> Tensor:
        return self.after(self.path(x) + self.shortcut(x))


def stages(axes: int, width: int, blocks: Sequence[int], preactivation: bool) -> list[nn.Module]:
    """Each stage after the first doubles the width and halves every axis."""
    built: list[nn.Module] = []
    for number, count in enumerate(blocks):
        wide, stride = width * 2**number, 2 if number else 1
        opening = Block(axes, wide // stride, wide, stride, preactivation)
        rest = (Block(axes, wide, wide, 1, preactivation) for _ in range(count - 1))
        built.append(nn.Sequential(opening, *rest))
    return built
