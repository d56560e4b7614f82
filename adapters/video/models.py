"""Classifiers for clips shaped (N, 3, frames, height, width), with values from 0 to 1."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from toughen.core import HiddenSequence, Standardise, ToughenError

from ..shared.extras import needing
from ..shared.networks.libraries import load_torchvision, torchvision_weights
from ..shared.networks.resnet import Block, Bottleneck, StagedNetwork, convolution, stages

# The statistics of Kinetics-400, which video networks customarily use on any footage.
MEAN, STD = (0.43216, 0.394666, 0.37645), (0.22803, 0.22145, 0.216989)
MOTION_GAIN = 0.7


class MotionCNN(nn.Module):
    """Takes a clip as pairs of frames, and averages their logits.

    2D convolutions with SiLU see each pair's mean, which shows what is there, and its difference,
    which shows how that moves. So it can learn from one pair of each clip, and answer from all.

    Args:
        width: The features of the first stage. Each later one adds as many.
        blocks: The convolutions in each stage. A stage's first halves each side.
    """

    def __init__(
        self, classes: int, *, width: int = 32, blocks: Sequence[int] = (1, 1, 1, 1)
    ) -> None:
        super().__init__()
        if not blocks or min(width, *blocks) < 1:
            raise ToughenError(f"width and blocks must be 1 or more, not {width} and {blocks}.")
        layers, inputs = list[nn.Module](), 6
        for stage, count in enumerate(blocks, 1):
            for stride in (2, *[1] * (count - 1)):
                side, outputs = 3 if layers else 5, stage * width
                shape = (1, side, side), (1, stride, stride), (0, side // 2, side // 2)
                filters = nn.Conv3d(inputs, outputs, *shape, bias=False)
                layers.append(nn.Sequential(filters, nn.BatchNorm3d(outputs), nn.SiLU()))
                inputs = outputs
        self.standardise, self.layers = Standardise(MEAN, STD), nn.Sequential(*layers)
        self.hidden, self.head = HiddenSequence("CTHW"), nn.Linear(inputs, classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.standardise(x)
        if x.shape[2] % 2:
            x = torch.cat([x, x[:, :, -1:]], 2)
        first, second = x[:, :, 0::2], x[:, :, 1::2]
        pairs = torch.cat([(first + second) / 2, MOTION_GAIN * (second - first)], 1)
        return self.head(self.hidden(self.layers(pairs)).mean((2, 3, 4)))


class ResNet3D(StagedNetwork):
    """The 3D ResNet-18 of Hara et al. (2018), with convolutions for shortcuts.

    The hidden sequence is the output of the second stage. Later ones have next to no time left.

    Args:
        width: The features of the first stage.
        blocks: The blocks in each stage.
        stem: The size of the first convolution in time, height and width.
    """

    preactivation, expansion = False, 1

    def __init__(
        self,
        classes: int,
        *,
        width: int = 64,
        blocks: Sequence[int] = (2, 2, 2, 2),
        stem: tuple[int, int, int] = (7, 7, 7),
    ) -> None:
        if not blocks or min(width, *blocks, *stem) < 1:
            raise ToughenError(
                f"width, blocks and stem must be 1 or more: {width}, {blocks}, {stem}."
            )
        first, pool = convolution(3, width, stem, (1, 2, 2)), nn.MaxPool3d(3, 2, 1)
        opening = nn.Sequential(first, nn.BatchNorm3d(width), nn.ReLU(inplace=True), pool)
        built = stages(self.block, width, width * self.expansion, blocks)
        head = nn.Linear(width * self.expansion * 2 ** (len(blocks) - 1), classes)
        super().__init__(Standardise(MEAN, STD), opening, built, "CTHW", head)

    def block(self, inputs: int, width: int, stride: int) -> nn.Module:
        return Block(3, inputs, width, stride, self.preactivation)


class PreActResNet3D(ResNet3D):
    """Its pre-activation form, which has no BatchNorm after the last block."""

    preactivation = True


class ResNeXt3D(ResNet3D):
    """The 3D ResNeXt-101 of Hara et al. (2018), which is ABNN's video network.

    Args:
        width: The features of the stem. The first stage has four times as many.
        groups: Of each block's middle convolution.
    """

    expansion = 4

    def __init__(
        self,
        classes: int,
        *,
        width: int = 64,
        blocks: Sequence[int] = (3, 4, 23, 3),
        stem: tuple[int, int, int] = (7, 7, 7),
        groups: int = 32,
    ) -> None:
        if groups < 1 or 2 * width % groups:
            raise ToughenError(f"groups must divide twice the width, {2 * width}, not {groups}.")
        self.groups = groups
        super().__init__(classes, width=width, blocks=blocks, stem=stem)

    def block(self, inputs: int, width: int, stride: int) -> nn.Module:
        return Bottleneck(3, inputs, width, stride, self.groups)


class TorchVision(nn.Module):
    """One of torchvision's video networks.

    Args:
        network: Its name there, such as r2plus1d_18, mc3_18, s3d, mvit_v2_s or swin3d_s.
        pretrained: Whether training starts from torchvision's Kinetics-400 weights.
    """

    def __init__(self, classes: int, *, network: str = "r3d_18", pretrained: bool = False) -> None:
        super().__init__()
        with needing("video"):
            from torchvision import models

        self.published = torchvision_weights(network, video=True)
        self.pretrained, preprocessing = pretrained, self.published.transforms()
        self.standardise = Standardise(preprocessing.mean, preprocessing.std)
        self.network: Any = models.get_model(network, weights=None, num_classes=classes)
        if hasattr(self.network, "avgpool"):
            self.network.avgpool = nn.Sequential(HiddenSequence("CTHW"), self.network.avgpool)

    def initialise(self) -> None:
        """Fetch the pretrained weights. Opening a run never calls this, so it needs no network."""
        if self.pretrained:
            load_torchvision(self.network, self.published, "or set model.pretrained=false")

    def forward(self, x: Tensor) -> Tensor:
        return self.network(self.standardise(x))


class SwinT(TorchVision):
    """Video Swin-T (Liu et al., 2022), with that paper's dropout before the last layer."""

    def __init__(self, classes: int, *, pretrained: bool = False, dropout: float = 0.5) -> None:
        super().__init__(classes, network="swin3d_t", pretrained=pretrained)
        if not 0 <= dropout < 1:
            raise ToughenError(f"dropout must be from 0 to below 1, not {dropout}.")
        self.network.avgpool.append(nn.Dropout(dropout))
