"""The networks and batches that training is timed on."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import torch
from torch import Tensor, nn

from toughen.adapters.image import ResNet
from toughen.adapters.video import ResNet3D

CLASSES = 10


@dataclass(frozen=True)
class Workload:
    """An epoch is `steps` batches, of values from 0 to 1 or else of `tokens`."""

    name: str
    build: Callable[[], nn.Module]
    shape: tuple[int, ...]
    batch_size: int
    steps: int
    tokens: bool = False

    @property
    def samples(self) -> int:
        return self.batch_size * self.steps

    def data(self) -> tuple[Tensor, Tensor]:
        torch.manual_seed(0)
        shape = (self.samples, *self.shape)
        x = torch.randint(30_000, shape) if self.tokens else torch.rand(shape)
        return x, torch.arange(self.samples) % CLASSES


class Block1d(nn.Module):
    """A block of the 1D ResNet, as one would write it with Conv1d."""

    def __init__(self, inputs: int, width: int, stride: int) -> None:
        super().__init__()

        def layer(inputs: int, size: int, stride: int) -> list[nn.Module]:
            convolution = nn.Conv1d(inputs, width, size, stride, (size - 1) // 2, bias=False)
            return [convolution, nn.BatchNorm1d(width)]

        first, second, third = layer(inputs, 8, stride), layer(width, 5, 1), layer(width, 3, 1)
        pad = nn.ConstantPad1d((0, 1), 0)
        self.path = nn.Sequential(pad, *first, nn.ReLU(), *second, nn.ReLU(), *third)
        self.shortcut = nn.Sequential(*layer(inputs, 1, stride))

    def forward(self, x: Tensor) -> Tensor:
        return (self.path(x) + self.shortcut(x)).relu()


def resnet1d(widths: tuple[int, ...], stride: int) -> nn.Module:
    blocks = [Block1d(*pair, stride) for pair in pairwise((1, *widths))]
    head = nn.AdaptiveAvgPool1d(1), nn.Flatten(), nn.Linear(widths[-1], CLASSES)
    return nn.Sequential(*blocks, *head)


class Bert(nn.Module):
    """It takes embeddings, which is where it is attacked."""

    def __init__(self, layers: int, width: int) -> None:
        from transformers import BertConfig, BertForSequenceClassification

        super().__init__()
        sizes = {"hidden_size": width, "intermediate_size": 4 * width, "num_labels": CLASSES}
        config = BertConfig(num_hidden_layers=layers, num_attention_heads=width // 64, **sizes)
        self.network = BertForSequenceClassification(config)

    def embed(self, ids: Tensor) -> Tensor:
        return self.network.get_input_embeddings()(ids)

    def forward(self, x: Tensor) -> Tensor:
        return self.network(inputs_embeds=x).logits


SMALL = [
    Workload("1d-resnet", partial(resnet1d, (64, 128, 128), 1), (1, 500), 32, 1),
    Workload("resnet18", partial(ResNet, CLASSES, 32), (3, 32, 32), 32, 1),
    Workload(
        "3d-resnet", partial(ResNet3D, CLASSES, width=16, stem=(3, 5, 5)), (3, 8, 40, 40), 16, 2
    ),
    Workload("bert", partial(Bert, 2, 128), (64,), 32, 3, tokens=True),
]
PAPER = [
    Workload("1d-resnet", partial(resnet1d, (64, 128, 128), 1), (1, 500), 64, 20),
    Workload("resnet18", partial(ResNet, CLASSES, 32), (3, 32, 32), 128, 15),
    Workload("3d-resnet", partial(ResNet3D, CLASSES), (3, 16, 112, 112), 16, 3),
    Workload("bert", partial(Bert, 12, 768), (128,), 32, 4, tokens=True),
]
