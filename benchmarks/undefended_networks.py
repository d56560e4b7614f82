"""Networks as a user would write them. They import nothing of toughen."""

from itertools import pairwise

import torch
from torch import Tensor, nn


class EngineNoise(nn.Module):
    def __init__(self, classes: int = 2) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise([1, 32, 64, 64]):
            layers += [nn.Conv1d(inputs, outputs, 7, padding=3), nn.BatchNorm1d(outputs), nn.ReLU()]
            layers.append(nn.MaxPool1d(2))
        self.features, self.head = nn.Sequential(*layers), nn.Linear(64, classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features(x).mean(2))


class Actions(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise([3, 16, 32, 64]):
            stride = (1 if inputs == 3 else 2, 2, 2)
            layers += [nn.Conv3d(inputs, outputs, 3, stride, 1), nn.BatchNorm3d(outputs), nn.ReLU()]
        self.features, self.head = nn.Sequential(*layers), nn.Linear(64, 7)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.features((x - 0.45) / 0.25).mean((2, 3, 4)))


class RemainingLife(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(14, 1))
        self.register_buffer("std", torch.ones(14, 1))
        convolutions = nn.Conv1d(14, 32, 5), nn.ReLU(), nn.Conv1d(32, 32, 5), nn.ReLU()
        dense = nn.Linear(32 * 22, 64), nn.ReLU(), nn.Dropout(0.2), nn.Linear(64, 1)
        self.layers = nn.Sequential(*convolutions, nn.Flatten(), *dense)

    def forward(self, x: Tensor) -> Tensor:
        return 125 * self.layers((x - self.mean) / self.std)
