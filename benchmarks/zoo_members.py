"""The zoo's members: each a trained network, test samples and a threat.

    python benchmarks/zoo_members.py DATA [NAME ...]

DATA holds reference/, ucr/, ucr-more/, cifar10/, fsdd/, ucf101/ and sst2/. Members are trained on
first use, and kept in runs/zoo.
"""

import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import cifar
import numpy as np
import torch
import zoo_networks as networks
from safetensors.torch import load_file
from torch import nn

from toughen.core import L2, PGD, Adapter, Batch, LInf, Standardise, Threat, evaluate, fit
from toughen.core.config import document
from toughen.core.data.samples import sample_across_classes
from toughen.core.progress import Progress
from toughen.core.runs.plan import Plan

FOLDER, UNIT = Path("runs/zoo"), (0.0, 1.0)


class Member(NamedTuple):
    model: nn.Module
    test: Batch
    threat: Threat


def trained(model: nn.Module, train: Any, test: Batch, threat: Threat, **settings: Any) -> Member:
    if any(map(nn.parameter.is_lazy, model.parameters())):
        model(test.x[:2])
    settings = {"method": "standard", "validation": 0, "precision": "float32"} | settings
    return Member(fit(model, train, threat=threat, **settings), test, threat)


def mnist(data: Path, rows: slice) -> Batch:
    with np.load(data / "reference/mnist_test.npz") as file:
        x, y = torch.tensor(file["x"][rows]), torch.tensor(file["y"][rows])
    return Batch(x.reshape(-1, 1, 28, 28) / 255, y.long(), axes="CHW")


def read(adapter: Adapter, n: int) -> tuple[Any, Batch]:
    splits = adapter.read()
    test = sample_across_classes(splits.test, n, 0)
    return splits.train, test.batch(torch.arange(len(test)))


def series(data: Path, name: str, n: int) -> tuple[Any, Batch]:
    from toughen.adapters.timeseries import TimeSeries

    return read(TimeSeries(next(data.glob(f"ucr*/{name}"))), n)


def images(data: Path, n: int) -> tuple[Any, Batch]:
    x, y = cifar.images(data / "cifar10", "test")
    rows = torch.linspace(0, len(y) - 1, n).long()
    train = cifar.Flipped(Batch(*cifar.images(data / "cifar10", "train")))
    return train, Batch(x[rows], y[rows], axes="CHW")


def published(data: Path, name: str, model: nn.Module, n: int, eps: float) -> Member:
    model.load_state_dict(load_file(data / f"reference/{name}.safetensors"))
    return Member(model, mnist(data, slice(n)), LInf(eps, UNIT))


def cnn_a(data: Path, name: str, eps: float) -> Member:
    """On the 200 images that verifiers are compared on."""
    with np.load(data / f"reference/{name}_sdp200.npz") as file:
        x, y = torch.tensor(file["x"]) / 255, torch.tensor(file["y"]).long()
    x = x.reshape(-1, 1, 28, 28) if name == "mnist" else x
    model = networks.cnn_a(*x.shape[1:3])
    model.load_state_dict(load_file(data / f"reference/{name}-cnn-a-adv.safetensors"))
    if name == "cifar":
        mean, std = np.array([[125.3, 123.0, 113.9], [63.0, 62.1, 66.7]]) / 255
        model = nn.Sequential(Standardise(mean, std), model)
    return Member(model, Batch(x, y, axes="CHW"), LInf(eps, UNIT))


def sentences(data: Path, recipe: str, eps: float, *keys: str) -> Member:
    keys = (f"data.path={data / 'sst2/sentences'}", "method=standard", *keys)
    plan = Plan.of(document.overridden(document.read(recipe), keys), Progress())
    test = sample_across_classes(plan.test, 200, 0).batch(torch.arange(200))
    config = plan.recipe.train_config
    found = trained(plan.new_model(), plan.train, test, LInf(eps), epochs=2, lr=config.lr)
    # A transformers model that has run holds hooks that can't be pickled.
    (fresh := plan.recipe.model(plan.facts)).load_state_dict(found.model.state_dict())
    return found._replace(model=fresh)


def ecg_gru(data: Path) -> Member:
    model = networks.Recurrent(nn.GRU, 4, 32, 2)
    return trained(model, *series(data, "ECG200", 100), LInf(0.15), epochs=100, lr=0.01)


def cifar_maxpool(data: Path) -> Member:
    model = networks.Standardised(networks.pooled(3, 16, 32, 32, classes=10))
    return trained(model, *images(data, 200), LInf(1 / 255, UNIT), epochs=15)


def vowels_transformer(data: Path) -> Member:
    model = networks.Transformer(nn.Conv1d(12, 32, 1), 32, 32, 9)
    return trained(model, *series(data, "JapaneseVowels", 200), LInf(0.08), epochs=60)


def mnist_mlp_l2(data: Path) -> Member:
    model = nn.Sequential(nn.Flatten(), *networks.mlp(784, 128, 128, 10, activation=nn.Tanh))
    parts = mnist(data, slice(2000, None)), mnist(data, slice(300))
    return trained(model, *parts, L2(2.0, UNIT), method="fast-at", epochs=15)


def faces_resnet(data: Path) -> Member:
    from toughen.adapters.timeseries import ResNet

    model, parts = ResNet(1, 14, widths=[16, 16, 16]), series(data, "FacesUCR", 200)
    return trained(model, *parts, LInf(0.1), method="fast-at", epochs=100, batch_size=16, lr=0.01)


def cricket_lstm(data: Path) -> Member:
    model, parts = networks.Recurrent(nn.LSTM, 20, 64, 12), series(data, "CricketX", 200)
    return trained(model, *parts, LInf(0.05), epochs=100, lr=0.01, clip=1.0)


def mnist_vit(data: Path) -> Member:
    model = networks.Transformer(nn.Conv2d(1, 48, 7, 7), 16, 48, 10)
    parts = mnist(data, slice(2000, None)), mnist(data, slice(200))
    return trained(model, *parts, LInf(0.1, UNIT), method="fast-at", epochs=8, eps_warmup=0.3)


def resnet18(data: Path) -> Member:
    import timm

    model = networks.Standardised(timm.create_model("resnet18.a1_in1k", True, num_classes=10))
    return trained(model, *images(data, 100), LInf(1 / 255, UNIT), epochs=2, lr=0.002)


def digit_pairs(data: Path) -> Member:
    def paired(digits: Batch) -> Batch:
        small = nn.functional.avg_pool2d(digits.x, 2)
        other = torch.randperm(len(digits))
        return Batch(
            torch.cat([small, small[other]], 3), 10 * digits.y + digits.y[other], axes="CHW"
        )

    train = Batch.join([paired(mnist(data, slice(2000, None))) for _ in range(3)])
    model, test = networks.pooled(1, 16, 32, classes=100), paired(mnist(data, slice(200)))
    return trained(model, train, test, LInf(0.04, UNIT), epochs=5)


def mnist_large_eps(data: Path) -> Member:
    parts = mnist(data, slice(2000, None)), mnist(data, slice(200))
    method = {"name": "pgd-at", "steps": 5}
    model = networks.pooled(1, 8, 16, classes=10)
    return trained(model, *parts, LInf(0.3, UNIT), method=method, epochs=10, eps_warmup=0.5)


def fsdd_mel(data: Path) -> Member:
    from toughen.adapters.audio import Audio, MelResNet

    def fixed(batch: Batch) -> Batch:
        """Half a second at unit peak, so that the peer can take it as 64 × 64."""
        x = nn.functional.pad(batch.x, (0, 4096 - batch.x.shape[1]))
        return Batch(x / x.abs().amax(1, keepdim=True), batch.y, axes="T")

    train, test = read(Audio(data / "fsdd"), 100)
    parts = fixed(train.batch(torch.arange(len(train)))), fixed(test)
    return trained(MelResNet(10, 8000, widths=(16, 16, 32)), *parts, LInf(5e-4), epochs=15)


def ucf_3d(data: Path) -> Member:
    from toughen.adapters.video import Video

    lists = data / "ucf101/ucfTrainTestlist_subset"
    parts = read(Video(data / "ucf101/UCF-101", lists=lists, frames=4, size=24), 98)
    model = networks.Standardised(networks.pooled(3, 8, 16, classes=7, axes=3))
    return trained(model, *parts, LInf(4 / 255, UNIT), method="fast-at", epochs=20, batch_size=16)


def cifar_at(data: Path) -> Member:
    method = {"name": "pgd-at", "steps": 3}
    return trained(
        cifar.network(), *images(data, 200), LInf(8 / 255, UNIT), method=method, epochs=8
    )


Builders = dict[str, Callable[[Path], Member]]
# The cascade's constants were set on the first half alone.
TUNING: Builders = {
    "wong-kolter": lambda d: published(d, "mnist-wong-kolter", networks.cnn_a(), 300, 0.1),
    "mnist-trades": lambda d: published(d, "mnist-trades", networks.trades(), 300, 0.3),
    "cifar-cnn-a": lambda d: cnn_a(d, "cifar", 2 / 255),
    "ecg-gru": ecg_gru,
    "cifar-maxpool": cifar_maxpool,
    "vowels-transformer": vowels_transformer,
    "mnist-mlp-l2": mnist_mlp_l2,
    "faces-resnet": faces_resnet,
    "sst2-lstm": lambda d: sentences(
        d, "text/sst2-lstm", 0.03, "model.width=32", "model.layers=1", "model.embedding=32"
    ),
}
REPORTED: Builders = {
    "mnist-cnn-a": lambda d: cnn_a(d, "mnist", 0.3),
    "cricket-lstm": cricket_lstm,
    "mnist-vit": mnist_vit,
    "resnet18": resnet18,
    "digit-pairs": digit_pairs,
    "mnist-large-eps": mnist_large_eps,
    "fsdd-mel": fsdd_mel,
    "ucf-3d": ucf_3d,
    "cifar-at": cifar_at,
    "sst2-bert": lambda d: sentences(d, "text/sst2-small", 0.03),
}


def member(name: str, data: Path) -> Member:
    path = FOLDER / f"{name}.pt"
    if not path.exists():
        torch.manual_seed(0)
        model, test, threat = (TUNING | REPORTED)[name](data)
        FOLDER.mkdir(parents=True, exist_ok=True)
        torch.save((model.eval().requires_grad_(False), test, threat), path)
    return Member(*torch.load(path, weights_only=False))


if __name__ == "__main__":
    for name in sys.argv[2:] or TUNING | REPORTED:
        model, test, threat = member(name, Path(sys.argv[1]))
        print(name, evaluate(model, test, threat, suite=PGD(5)), flush=True)
