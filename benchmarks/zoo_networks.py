"""The zoo's architectures: ordinary PyTorch, written without regard for toughen."""

from itertools import pairwise

import torch
from torch import Tensor, nn


def cnn_a(channels: int = 1, side: int = 28) -> nn.Module:
    """That of Wong & Kolter (2018), and of Dathathri et al. (2020)."""
    first, second = nn.Conv2d(channels, 16, 4, 2, 1), nn.Conv2d(16, 32, 4, 2, 1)
    head = mlp(32 * (side // 4) ** 2, 100, 10)
    return nn.Sequential(first, nn.ReLU(), second, nn.ReLU(), nn.Flatten(), *head)


def trades() -> nn.Module:
    return nn.Sequential(
        *(nn.Conv2d(1, 32, 3), nn.ReLU(), nn.Conv2d(32, 32, 3), nn.ReLU(), nn.MaxPool2d(2)),
        *(nn.Conv2d(32, 64, 3), nn.ReLU(), nn.Conv2d(64, 64, 3), nn.ReLU(), nn.MaxPool2d(2)),
        nn.Flatten(),
        *mlp(1024, 200, 200, 10),
    )


def mlp(*widths: int, activation: type[nn.Module] = nn.ReLU) -> nn.Sequential:
    layers = [layer for pair in pairwise(widths) for layer in (nn.Linear(*pair), activation())]
    return nn.Sequential(*layers[:-1])


def pooled(*widths: int, classes: int, axes: int = 2) -> nn.Module:
    """Convolutions with max-pooling, after VGG."""
    convolution, pool = (getattr(nn, f"{kind}{axes}d") for kind in ("Conv", "MaxPool"))
    blocks = [(convolution(a, b, 3, padding=1), nn.ReLU(), pool(2)) for a, b in pairwise(widths)]
    head = nn.Flatten(), nn.LazyLinear(128), nn.ReLU(), nn.Linear(128, classes)
    return nn.Sequential(*(layer for block in blocks for layer in block), *head)


class Recurrent(nn.Module):
    """Reads a series `stride` values at a time, and answers from its last state."""

    def __init__(self, cell: type[nn.RNNBase], stride: int, width: int, classes: int) -> None:
        super().__init__()
        self.cell, self.head = cell(stride, width, batch_first=True), nn.Linear(width, classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.cell(x.reshape(len(x), -1, self.cell.input_size))[0][:, -1])


class Transformer(nn.Module):
    """Two layers over the tokens that `patches` makes, with a mask for padding."""

    def __init__(self, patches: nn.Module, tokens: int, width: int, classes: int) -> None:
        super().__init__()
        layer = nn.TransformerEncoderLayer(width, 2, 2 * width, 0.0, "gelu", batch_first=True)
        self.patches, self.encoder = patches, nn.TransformerEncoder(layer, 2, None, False)
        self.position = nn.Parameter(0.1 * torch.randn(tokens, width))
        self.head = nn.Linear(width, classes)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        tokens = self.patches(x).flatten(2).mT
        tokens = tokens + self.position[: tokens.shape[1]]
        if mask is None:
            return self.head(self.encoder(tokens).mean(1))
        states = self.encoder(tokens, src_key_padding_mask=~mask) * mask[..., None]
        return self.head(states.sum(1) / mask.sum(1, keepdim=True))


class Standardised(nn.Module):
    def __init__(self, network: nn.Module) -> None:
        super().__init__()
        self.network = network

    def forward(self, x: Tensor) -> Tensor:
        return self.network((x - 0.45) / 0.225)
