"""`toughen harden` on the models of undefended.py: the tables of docs/harden.md.

    python benchmarks/undefended.py DATA
    python benchmarks/hardening.py DATA [NAME ...]

Each command runs in a process of its own, on one thread. Its folder is kept in runs/hardening.
"""

import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from tables import record
from undefended import CLIPS, ENGINES, FOLDER

NETWORKS, OUT = Path(__file__).with_name("undefended_networks.py"), Path("runs/hardening")


def commands(data: Path) -> dict[str, tuple[str, list[Any]]]:
    """By name, a title and the arguments. The `data` keys only say how the model takes its data."""
    forda, lists = data / "ucr/FordA", data / "ucf101/ucfTrainTestlist_subset"
    clips, engines = (
        [f"data.{key}={value}".replace("'", "") for key, value in keys.items()]
        for keys in (CLIPS | {"lists": str(lists)}, ENGINES)
    )
    weights = {file.stem: f"model.weights={file}" for file in FOLDER.glob("*.[ps][ta]*")}
    return {
        "forda": (
            "1D CNN, FordA, L∞ 0.1",
            [f"{NETWORKS}:EngineNoise", forda, weights["forda"], "threat.eps=0.1"],
        ),
        "cifar": (
            "timm ResNet-18, CIFAR-10, L∞ 2/255",
            [FOLDER / "cifar", data / "cifar10", "threat.eps=2/255"],
        ),
        "ucf101": (
            "3D CNN, UCF-101, L∞ 4/255",
            [
                f"{NETWORKS}:Actions",
                data / "ucf101/UCF-101",
                weights["ucf101"],
                *clips,
                "threat.eps=4/255",
            ],
        ),
        "sst2": (
            "Two-layer BERT, SST-2, three synonyms",
            [FOLDER / "sst2", data / "sst2/sentences", "threat=synonyms"],
        ),
        "cmapss": (
            "1D CNN, C-MAPSS, RMSE, L∞ of 0.1 deviations",
            [
                f"{NETWORKS}:RemainingLife",
                data / "cmapss",
                weights["cmapss"],
                *engines,
                "task=regression",
            ],
        ),
    }


def toughen(out: Path, *arguments: Any) -> tuple[dict[str, Any], float]:
    """The command's results, and its wall time. A finished command isn't repeated."""
    if not (clock := out.with_suffix(".seconds")).exists():
        command, began = (
            [sys.executable, "-m", "toughen.cli", *arguments, "--out", out],
            time.time(),
        )
        subprocess.run(
            list(map(str, command)), check=True, env=os.environ | {"OMP_NUM_THREADS": "1"}
        )
        clock.write_text(str(time.time() - began))
    return json.loads((out / "results.json").read_text("utf-8")), float(clock.read_text())


def figures(results: dict[str, Any]) -> str:
    scores = results["clean"], results["robust"]
    return " / ".join(f"{s.get('rmse') or 100 * s['accuracy']:.1f}" for s in scores)


def own_model(name: str, title: str, arguments: list[Any], limited: bool) -> None:
    found, seconds = toughen(OUT / name, "harden", *arguments)
    cells = {"Before": figures(found["before"]), "After": figures(found)}
    cells["Minutes: training / all"] = (
        f"{found['cost']['train_seconds'] / 60:.1f} / {seconds / 60:.1f}"
    )
    if limited:
        keys = "harden", OUT / name / "baseline", "train.max_clean_drop=3"
        cells["With `max_clean_drop=3`"] = figures(toughen(OUT / f"{name}-3", *keys)[0])
    record("hardening", {"Model": title}, cells)


def forda(data: Path) -> None:
    """The same network as a module, as an ONNX file, and trained from the start."""
    module, files = commands(data)["forda"][1], data / "ucr/FordA"
    OUT.mkdir(parents=True, exist_ok=True)
    (recipe := OUT / "bare.yaml").write_text("adapter: timeseries\n")
    quick = "threat.eps=0.1", "eval.eps=[]"
    ways = {
        "`harden`, the module": ("forda", "harden", *module),
        "`harden`, with `train.epochs=5`": (
            "forda-short",
            "harden",
            OUT / "forda/baseline",
            "train.epochs=5",
        ),
        "`harden`, its ONNX export": ("forda-onnx", "harden", FOLDER / "forda.onnx", files, *quick),
        "`run`, from the start": (
            "forda-run",
            "run",
            recipe,
            f"model={module[0]}",
            f"data.path={files}",
            *quick,
        ),
    }
    for title, (name, *arguments) in ways.items():
        found = toughen(OUT / name, *arguments)[0]
        cells = {"Clean / robust": figures(found)}
        cells["Passes, thousands"] = f"{sum(found['training']['passes'].values()) / 1000:.0f}"
        record("hardening-forda", {"Way": title}, cells)


if __name__ == "__main__":
    data = Path(sys.argv[1]).resolve()
    os.environ.setdefault("WNSEARCHDIR", str(data / "wordnet"))
    known = commands(data)
    for name in sys.argv[2:] or [*(f"{name}-3" for name in known), "ways"]:
        if name == "ways":
            forda(data)
        else:
            own_model(model := name.removesuffix("-3"), *known[model], limited=name != model)
