"""What unlabelled data adds, beside the same samples with their true labels: docs/harden.md.

    python benchmarks/unlabelled.py DATA [images] [series]

Files and runs are kept in runs/hardening.
"""

import shutil
import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
from hardening import OUT, figures, toughen
from PIL import Image
from tables import record

TEACHER, SIDE = "facebook/dinov2-small", 112


def fitted_teacher(files: list[Path], out: Path) -> None:
    """The pretrained network, with a linear head that is fitted to these images."""
    import transformers
    from sklearn.linear_model import LogisticRegression

    classes = sorted({file.parent.name for file in files})
    names = {
        "id2label": dict(enumerate(classes)),
        "label2id": {c: n for n, c in enumerate(classes)},
    }
    model = transformers.AutoModelForImageClassification.from_pretrained(TEACHER, **names).eval()
    sizes = {"size": {"shortest_edge": SIDE}, "crop_size": {"height": SIDE, "width": SIDE}}
    processor, features = transformers.AutoImageProcessor.from_pretrained(TEACHER, **sizes), []
    model.classifier.register_forward_pre_hook(lambda _, given: features.append(given[0]))
    with torch.no_grad():
        for at in range(0, len(files), 50):
            model(**processor(list(map(Image.open, files[at : at + 50])), return_tensors="pt"))
        labels = [file.parent.name for file in files]
        head = LogisticRegression(C=0.01, max_iter=1000).fit(torch.cat(features), labels)
        model.classifier.weight.copy_(torch.from_numpy(head.coef_))
        model.classifier.bias.copy_(torch.from_numpy(head.intercept_))
    for part in (model, processor):
        part.save_pretrained(out)


def compare(title: str, ways: dict[str, list[Any]]) -> None:
    for number, (way, arguments) in enumerate(ways.items()):
        out = OUT / f"{title.split(',')[0]}-{number}"
        found = toughen(out, "run", *arguments, "eval.eps=[]")[0]
        record("unlabelled", {"Data": title, "Labels": way}, {"Clean / robust": figures(found)})


def images(data: Path) -> None:
    few, more, teacher = OUT / "cifar-few", OUT / "cifar-more", OUT / "cifar-teacher"
    if not teacher.exists():
        more.mkdir(parents=True, exist_ok=True)
        shutil.copytree(data / "cifar10/test", few / "test", dirs_exist_ok=True)
        for number, file in enumerate(sorted(data.glob("cifar10/train/*/*.png"))):
            (folder := few / "train" / file.parent.name).mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, more / f"{number}.png" if number % 5 else folder / file.name)
        fitted_teacher(sorted(few.glob("train/*/*.png")), teacher)
    small = ["image/cifar10-small", f"data.path={few}"]
    ways = {
        "1,000 true": small,
        "And 4,000 by a pretrained teacher": [
            *small,
            f"data.unlabelled={more}",
            f"data.teacher={teacher}",
        ],
        "5,000 true": [small[0], f"data.path={data / 'cifar10'}"],
    }
    compare("CIFAR-10, L∞ 8/255", ways)


def series(data: Path) -> None:
    (few := OUT / "forda-few").mkdir(parents=True, exist_ok=True)
    table = np.loadtxt(data / "ucr/FordA/FordA_TRAIN.tsv")
    np.savetxt(few / "FordA_TRAIN.tsv", table[:200], "%g", "\t")
    np.save(more := OUT / "forda-more.npy", table[200:, None, 1:])
    shutil.copyfile(data / "ucr/FordA/FordA_TEST.tsv", few / "FordA_TEST.tsv")
    whole = ["timeseries/folder", "threat.eps=0.1", "train.batch_size=64"]
    small = [*whole, f"data.path={few}"]
    ways = {
        "200 true": [*small, "train.epochs=150"],
        "And 3,401 by its own undefended copy": [
            *small,
            f"data.unlabelled={more}",
            "train.epochs=10",
        ],
        "3,601 true": [*whole, f"data.path={data / 'ucr/FordA'}", "train.epochs=10"],
    }
    compare("FordA, L∞ 0.1", ways)


if __name__ == "__main__":
    for name in sys.argv[2:] or ("images", "series"):
        {"images": images, "series": series}[name](Path(sys.argv[1]).resolve())
