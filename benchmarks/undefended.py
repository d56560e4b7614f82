"""Trains the models that `hardening.py` starts from, in plain PyTorch, and saves each as is usual.

    python benchmarks/undefended.py DATA [NAME ...]

They go to runs/undefended. toughen's adapters only decode the clips and cut the windows.
"""

import sys
from argparse import Namespace
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from safetensors.torch import save_file
from torch import Tensor, nn
from undefended_networks import Actions, EngineNoise, RemainingLife

FOLDER = Path("runs/undefended")
SENSORS = [f"s{n}" for n in (2, 3, 4, 7, 8, 9, 11, 12, 13, 14, 15, 17, 20, 21)]
ENGINES = {"window": 30, "stride": 1, "group": "unit", "time": "cycle", "label": "rul"}
ENGINES |= {"channels": SENSORS, "cap": 125, "last": True}
CLIPS = {"frames": 8, "size": 48}


def train(
    model: nn.Module, loss: Callable[[Tensor], Tensor], n: int, epochs: int, size: int, lr: float
) -> torch.optim.Optimizer:
    """`loss` takes the rows of a batch."""
    optimizer = torch.optim.AdamW(model.parameters())
    steps = epochs * -(-n // size)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, lr, total_steps=steps)
    model.train()
    for _ in range(epochs):
        for rows in torch.randperm(n).split(size):
            optimizer.zero_grad()
            loss(rows).backward()
            optimizer.step()
            schedule.step()
    model.eval()
    return optimizer


def series(file: Path, epochs: int = 15) -> tuple[nn.Module, torch.optim.Optimizer]:
    table = torch.from_numpy(np.loadtxt(file, dtype=np.float32))
    x, y = table[:, None, 1:], table[:, 0].unique(return_inverse=True)[1]
    model = EngineNoise(int(y.max()) + 1)
    loss = lambda rows: nn.functional.cross_entropy(model(x[rows]), y[rows])  # noqa: E731
    return model, train(model, loss, len(x), epochs, 64, 3e-3)


def forda(data: Path) -> None:
    model, optimizer = series(data / "ucr/FordA/FordA_TRAIN.tsv")
    state = {"model_state_dict": model.state_dict(), "optimizer": optimizer.state_dict()}
    torch.save({"epoch": 15, "args": Namespace(lr=3e-3), **state}, FOLDER / "forda.pt")
    shapes = ({0: torch.export.Dim.DYNAMIC},)
    torch.onnx.export(
        model,
        (torch.zeros(2, 1, 500),),
        FOLDER / "forda.onnx",
        dynamic_shapes=shapes,
        verbose=False,
    )


def resnet(files: list[Path], out: Path, side: int, epochs: int) -> None:
    """A pretrained ResNet-18, fine-tuned on images in class folders."""
    import timm
    from timm.models._hub import save_for_hf

    classes = sorted({file.parent.name for file in files})
    model = timm.create_model("resnet18.a1_in1k", pretrained=True, num_classes=len(classes))
    inputs = {"input_size": (3, side, side), "crop_pct": 1.0, "test_input_size": None}
    model.pretrained_cfg |= inputs | {"test_crop_pct": None}
    prepare = timm.data.create_transform(**timm.data.resolve_data_config(model.pretrained_cfg))
    x = torch.stack([prepare(Image.open(file)) for file in files])
    y = torch.tensor([classes.index(file.parent.name) for file in files])

    def loss(rows: Tensor) -> Tensor:
        flipped = torch.where(torch.rand(len(rows), 1, 1, 1) < 0.5, x[rows].flip(3), x[rows])
        return nn.functional.cross_entropy(model(flipped), y[rows])

    train(model, loss, len(x), epochs, 64, 2e-3)
    save_for_hf(model, out, safe_serialization=True)


def cifar(data: Path) -> None:
    resnet(sorted(data.glob("cifar10/train/*/*.png")), FOLDER / "cifar", 32, 5)


def ucf101(data: Path) -> None:
    from toughen.adapters.video import Video

    lists = str(data / "ucf101/ucfTrainTestlist_subset")
    clips, model = Video(data / "ucf101/UCF-101", lists=lists, **CLIPS).read().train, Actions()

    def loss(rows: Tensor) -> Tensor:
        batch = clips.training_batch(rows)
        return nn.functional.cross_entropy(model(batch.x), batch.y)

    train(model, loss, len(clips), 30, 16, 3e-3)
    torch.save(model.state_dict(), FOLDER / "ucf101.pth")


def sst2(data: Path) -> None:
    import transformers

    name, lines = "google/bert_uncased_L-2_H-128_A-2", data / "sst2/sentences/train.tsv"
    texts, labels = zip(*(line.split("\t") for line in lines.read_text().splitlines()), strict=True)
    y, tokenizer = (
        torch.tensor(list(map(int, labels))),
        transformers.AutoTokenizer.from_pretrained(name),
    )
    model = transformers.AutoModelForSequenceClassification.from_pretrained(name, num_labels=2)

    def loss(rows: Tensor) -> Any:
        inputs = tokenizer([texts[row] for row in rows], padding=True, return_tensors="pt")
        return model(**inputs, labels=y[rows]).loss

    train(model, loss, len(texts), 3, 32, 3e-4)
    for part in (model, tokenizer):
        part.save_pretrained(FOLDER / "sst2")


def cmapss(data: Path) -> None:
    from toughen.adapters.timeseries import TimeSeries

    windows, model = TimeSeries(data / "cmapss", **ENGINES).read().train, RemainingLife()
    batch = windows.batch(torch.arange(len(windows)))
    x, y = batch.x, batch.y.float().view(-1, 1)
    model.std[:, 0], model.mean[:, 0] = torch.std_mean(x, (0, 2))
    loss = lambda rows: nn.functional.mse_loss(model(x[rows]), y[rows])  # noqa: E731
    train(model, loss, len(x), 10, 128, 2e-3)
    save_file(model.state_dict(), FOLDER / "cmapss.safetensors")


MODELS = {model.__name__: model for model in (forda, cmapss, ucf101, sst2, cifar)}

if __name__ == "__main__":
    FOLDER.mkdir(parents=True, exist_ok=True)
    for name in sys.argv[2:] or MODELS:
        torch.manual_seed(0)
        MODELS[name](Path(sys.argv[1]))
        print(name, flush=True)
