"""Point clouds for toughen: a reader, an augmentation, a network and a default threat."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from toughen.core import Adapter, Batch, HiddenSequence, InMemory, Splits, ToughenError, Unlabelled

# Each solid is the unit ball of a norm.
SOLIDS = {
    "cube": lambda p: p.abs().amax(1),
    "cylinder": lambda p: torch.maximum(p[:, :2].norm(dim=1), p[:, 2].abs()),
    "octahedron": lambda p: p.abs().sum(1),
    "sphere": lambda p: p.norm(dim=1),
}


class PointNet(nn.Module):
    """The same layers for every point, and then each feature's maximum (Qi et al., 2017)."""

    def __init__(self, classes: int, *, width: int = 32) -> None:
        super().__init__()
        self.points = nn.Sequential(
            *(nn.Conv1d(3, width, 1), nn.BatchNorm1d(width), nn.ReLU()),
            *(nn.Conv1d(width, 2 * width, 1), nn.BatchNorm1d(2 * width), nn.ReLU()),
        )
        self.hidden, self.head = HiddenSequence("CT"), nn.Linear(2 * width, classes)

    def forward(self, x: Tensor) -> Tensor:
        return self.head(self.hidden(self.points(x)).amax(2))


class Clouds(InMemory):
    """Shaped (N, 3, points). P is no axis of time or space, so nothing gets blurred along it."""

    def __init__(self, clouds: Sequence[Tensor], labels: Sequence[int]) -> None:
        x = torch.stack(list(clouds))
        x = x - (x.amax(2, keepdim=True) + x.amin(2, keepdim=True)) / 2
        radius = x.norm(dim=1, keepdim=True).amax(2, keepdim=True).clamp_min(1e-12)
        super().__init__(Batch(x / radius, torch.tensor(labels), axes="CP"))

    def training_batch(self, rows: Tensor) -> Batch:
        batch = self.batch(rows)
        stretch = 0.9 + 0.2 * torch.rand(len(batch), 3, 1, device=batch.x.device)
        return replace(batch, x=batch.x * stretch)


class PointClouds(Adapter):
    """Each cloud is centred and scaled into the unit ball, so ε is a share of its radius.

    Args:
        path: A folder of class folders of .xyz files. Without it, four solids are generated.
        points: How many points of each cloud to use.
    """

    models: ClassVar = {"pointnet": PointNet}

    def __init__(self, path: Path | None = None, *, points: int = 128) -> None:
        if points < 1:
            raise ToughenError(f"points must be 1 or more, not {points}.")
        self.path, self.points = path, points

    def read(self) -> Splits:
        named = self._generated() if self.path is None else self._files(self.path)
        classes = sorted({name for name, _ in named})
        clouds = Clouds([cloud for _, cloud in named], [classes.index(name) for name, _ in named])
        return Splits(clouds, None, classes)

    def suggest(self, splits: Splits) -> dict[str, dict[str, Any]]:
        return {"threat": {"eps": 0.02}}

    def read_new(self, path: Path, classes: Sequence[str], facts: Mapping[str, Any]) -> Unlabelled:
        return Unlabelled(Clouds([self._cloud(path)], [0]))

    def _files(self, folder: Path) -> list[tuple[str, Tensor]]:
        if not (files := sorted(folder.expanduser().glob("[!.]*/[!.]*.[xX][yY][zZ]"))):
            raise ToughenError(f"{folder} has no class folders of .xyz files; fix data.path.")
        return [(file.parent.name, self._cloud(file)) for file in files]

    def _cloud(self, file: Path) -> Tensor:
        try:
            rows = np.loadtxt(file, np.float32, usecols=(0, 1, 2), ndmin=2, encoding="utf-8-sig")
            evenly = np.linspace(0, len(rows) - 1, self.points).round().astype(int)
            return torch.from_numpy(np.asarray_chkfinite(rows[evenly]).T)
        except (OSError, ValueError, IndexError) as error:
            raise ToughenError(f"{file} must hold x y z on each line: {error}") from error

    def _generated(self) -> list[tuple[str, Tensor]]:
        generator, named = torch.Generator().manual_seed(0), []
        for name, norm in SOLIDS.items():
            rays = torch.randn(150, 3, self.points, generator=generator)
            noise = 0.03 * torch.randn(rays.shape, generator=generator)
            named += [(name, cloud) for cloud in rays / norm(rays)[:, None] + noise]
        return named
