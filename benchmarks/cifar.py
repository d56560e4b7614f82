"""The small CIFAR-10 networks that evaluations are compared on.

    python benchmarks/cifar.py DATA [NAME ...]

DATA holds train/<class>/*.png and test/<class>/*.png. Weights go to runs/benchmarks/cifar.
"""

import sys
from itertools import pairwise
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from safetensors.torch import load_file, save_file
from torch import Tensor, nn

from toughen.core import FGSM, Batch, InMemory, LInf, Loss, Method, fit, logits

WEIGHTS = Path("runs/benchmarks/cifar")


class Collapsing(Method):
    """One step with no random start, which at a large budget learns to fool only that step."""

    def loss(self, model: nn.Module, batch: Batch) -> Loss:
        scores = logits(model, self.perturb(model, batch, FGSM()))
        return Loss(nn.functional.cross_entropy(scores, batch.y), {})


# name: (method, ε in 255ths, epochs)
NETWORKS: dict[str, tuple[str | Method, int, int]] = {
    "standard": ("standard", 8, 20),
    "pgd-at": ("pgd-at", 8, 20),
    "trades": ("trades", 8, 20),
    "collapsed": (Collapsing(), 24, 60),
}


def network() -> nn.Module:
    layers: list[nn.Module] = []
    for inputs, outputs in pairwise([3, 16, 32, 64, 64]):
        convolution = nn.Conv2d(inputs, outputs, 3, 1 if inputs == 3 else 2, 1, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(64 * 4 * 4, 10))


def images(data: Path, part: str) -> tuple[Tensor, Tensor]:
    """ "train", "validation" (every tenth training image) or "test" (every second test image)."""
    files = sorted((data / ("test" if part == "test" else "train")).glob("*/*.png"))
    if part == "train":
        del files[::10]
    else:
        files = files[:: 2 if part == "test" else 10]
    classes = sorted({file.parent.name for file in files})
    pixels = torch.from_numpy(np.stack([np.asarray(Image.open(file)) for file in files]))
    labels = torch.tensor([classes.index(file.parent.name) for file in files])
    return pixels.permute(0, 3, 1, 2).contiguous() / 255, labels


class Flipped(InMemory):
    def training_batch(self, rows: Tensor) -> Batch:
        batch = self.batch(rows)
        flip = torch.rand(len(batch), 1, 1, 1, device=batch.x.device) < 0.5
        return batch.with_inputs(torch.where(flip, batch.x.flip(3), batch.x))


def trained(name: str, data: Path) -> nn.Module:
    """The named network, trained on first use."""
    torch.manual_seed(0)
    model, path = network(), WEIGHTS / f"{name}.safetensors"
    if not path.exists():
        method, eps, epochs = NETWORKS[name]
        fit(
            model,
            Flipped(Batch(*images(data, "train"))),
            method=method,
            threat=LInf(eps / 255, bounds=(0, 1)),
            epochs=epochs,
            schedule="cyclic",
            lr=0.005,
            validation=0,
        )
        WEIGHTS.mkdir(parents=True, exist_ok=True)
        save_file(model.state_dict(), path)
    model.load_state_dict(load_file(path))
    return model.cpu().eval()


if __name__ == "__main__":
    for name in sys.argv[2:] or NETWORKS:
        trained(name, Path(sys.argv[1]))
