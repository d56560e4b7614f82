"""Makes the run folders that every later release must open, from generated data.

    python tests/stored.py

It writes tests/fixtures/format-N for the current format, and never changes a folder that exists.
Each holds `data`, a `run` and the answers of `toughen predict`; an audit's also holds the model.
"""

import json
import os
import re
import shutil
import tempfile
from pathlib import Path
from urllib.parse import quote, unquote

import pytest
import targets
import torch
from safetensors.torch import save_file
from typer.testing import CliRunner

import media
from helpers import recordings, write_ucr
from modalities import SETTINGS, command
from toughen.cli.commands import app
from toughen.core.runtime.files import FORMAT

FIXTURES = Path(__file__).parent / "fixtures"
METHODS = {
    "timeseries": ["method=atas", "train.average=0.9"],
    "video": ["method=vfat-ws", "data.frames=2", "data.size=8"],
    "text": ["method=fdcr", "model.embedding=4", "model.width=4", "eval.swaps=1"],
    "image": ["method=trades", "data.size=8", "model.width=2"],
    "audio": ["method=fast-at", "data.seconds=0.05", "model.widths=[2]"],
    "recording": ["method=smoothing", "eval.suite=[fast,unseen,corruptions,certify]"],
    "regression": ["model=shallow", "model.hidden=4", "eval.suite=verify"],
    "forecast": ["model.widths=[2]"],
    "multi-label": ["model.widths=[2]", "method=trades"],
    "typos": ["model.embedding=4", "model.width=4", "threat=typos", "threat.eps=1"],
    "proof": ["model=shallow", "model.hidden=4", "method=standard", "eval.suite=[pgd,verify]"],
    "timestamps": ["model.widths=[2]", "data.window=8", "data.horizon=2", "data.group=machine"],
    "annotated": ["data.size=8", "model.width=2", "model.blocks=[1]", "data.group=patient"],
}
# Stands for the folder in which a run was made. Runs from before it existed have nothing there.
ROOT = "/stored"
NETWORK = """\
from torch import nn


class Net(nn.Linear):
    def __init__(self, inputs: int, outputs: int):
        super().__init__(inputs, outputs)

    def forward(self, x):
        return super().forward({features})
"""


def renamed(folder, spell):
    for path in sorted(folder.rglob("*"), reverse=True):
        path.rename(path.with_name(spell(path.name)))
    return folder


def relocate(folder, old, new):
    for file in (file for file in folder.glob("run/**/*") if file.suffix in (".json", ".yaml")):
        file.write_bytes(file.read_bytes().replace(f"{old}/".encode(), f"{new}/".encode()))


def unpacked(source, target):
    """A copy that reads as if it had been made at `target`, with its files' true names.

    The repository escapes what Windows forbids in a name.
    """
    if os.name == "nt" and any(source.rglob("*%*")):
        pytest.skip("a class of this run has a name that no folder can have on Windows")
    relocate(shutil.copytree(source, target), ROOT, target.as_posix())
    return renamed(target, unquote)


def toughen(*arguments):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def write_annotated(folder):
    """Images in one folder, whose labels, patients and splits are in a table beside it."""
    files = sorted(media.write_pictures(folder / "images", side=8).rglob("*.png"))
    rows = ["image_id,patient,split,label"]
    for number, file in enumerate(files):
        patient, label = number % 4, file.parent.name.split()[0]
        file.rename(folder / "images" / f"scan{number}.png")
        rows.append(f"scan{number},p{patient},{'train' if patient else 'test'},{label}")
    for emptied in {file.parent for file in files}:
        emptied.rmdir()
    (folder / "metadata.csv").write_text("\n".join(rows) + "\n")
    return folder


def training(name, folder):
    """The recipe and the keys of a run, whose data this writes."""
    data = folder / "data"
    if name in SETTINGS:
        return command(name, folder)
    if name in targets.SERIES:
        return targets.command(name, folder)
    if name == "typos":
        return command("text", folder)
    if name == "proof":
        return [
            "timeseries/folder",
            f"data.path={write_ucr(data)}",
            "train.epochs=30",
            "threat.eps=0.1",
        ]
    if name == "annotated":
        return ["image/folder", f"data.path={write_annotated(data)}"]
    data.mkdir()
    if name == "timestamps":
        recordings(3, 60).drop(columns="label").to_csv(data / "log.csv", index=False)
        return ["timeseries/folder", f"data.path={data / 'log.csv'}"]
    recordings(4, 30).to_csv(data / "log.csv", index=False)
    keys = ["timeseries/folder", f"data.path={data}", "model=lstm", "model.width=4"]
    return [
        *keys,
        "data.window=10",
        "data.group=machine",
        "eval.only=[burst,drift]",
        "eval.draws=50",
    ]


def own_network(folder, features, weight, bias):
    (folder / "net.py").write_text(NETWORK.format(features=features))
    save_file({"weight": weight, "bias": bias}, folder / "weights.safetensors")
    keys = [f"model.inputs={weight.shape[1]}", f"model.outputs={len(weight)}"]
    return [
        f"{folder}/net.py:Net",
        folder / "data",
        f"model.weights={folder}/weights.safetensors",
        *keys,
    ]


def audit_by_names(folder):
    """Two labels, which are the model's last and first outputs."""
    media.write_pictures(folder / "data", n=3, side=8)
    (folder / "data" / "red <b>").rename(folder / "data" / "Red")
    model = own_network(folder, "x.mean((2, 3))", 5 * torch.eye(3), torch.tensor([0.5, 0, 0]))
    return [*model, "eval.classes=[red,green,blue]", "threat.eps=0.315"]


def audit_of_splits(folder):
    """The model tells fast waves from slow ones by the size of their steps."""
    write_ucr(folder / "data", n=6)
    weight, bias = torch.tensor([[-2.0], [2.0]]), torch.tensor([1.0, -1.0])
    return [*own_network(folder, "x.diff().abs().mean(2)", weight, bias), "threat.eps=0.2"]


def black_box(folder):
    """An ONNX file of a linear model, on series that it labels itself."""
    from onnx import TensorProto, helper, numpy_helper, save

    frame, _, slope = targets.series(12)
    targets.written(frame.assign(label=(slope > 0).astype(int)), folder / "data")
    weight = torch.linspace(-1, 1, 16)[:, None] * torch.tensor([-0.2, 0.2])
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["x", "weight"], ["logits"])],
        "slope",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", 16])],
        [helper.make_tensor_value_info("logits", TensorProto.FLOAT, ["n", 2])],
        [numpy_helper.from_array(weight.numpy(), "weight")],
    )
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    save(model, folder / "model.onnx")
    return [
        folder / "model.onnx",
        folder / "data" / "data.csv",
        "model.queries=300",
        "threat.eps=0.3",
    ]


AUDITS = {"audit": audit_by_names, "audit-splits": audit_of_splits, "black-box": black_box}
NAMES = [*METHODS, *AUDITS]


def trust(folder):
    """The flag that a run needs if its model is code."""
    return ["--trust"] if (folder / "net.py").exists() else []


def export(run):
    """Leaves an ONNX export in the run, without the exporter's traces of this machine's paths."""
    import onnx

    toughen("export", run, "--format", "onnx")
    model = onnx.load(file := run / "onnx" / "model.onnx")
    for node in model.graph.node:
        node.ClearField("metadata_props")
    onnx.save(model, file)


def make(name, folder):
    run = folder / "run"
    if name in AUDITS:
        toughen("audit", *AUDITS[name](folder), "--out", run)
    else:
        recipe, *keys = training(name, folder)
        toughen(
            "run", recipe, "train.epochs=3", "eval.limit=4", *keys, *METHODS[name], "--out", run
        )
    if name == "proof":
        export(run)
    sample = min(file for file in (folder / "data").rglob("*.*") if file.name.isascii())
    answers = toughen("predict", run, sample, *trust(folder)).replace(str(sample), "")
    expected = {"sample": sample.relative_to(folder).as_posix(), "answers": answers}
    (folder / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    (run / "report.html").unlink()
    relocate(folder, folder, ROOT)


if __name__ == "__main__":
    for name in NAMES:
        if not (target := FIXTURES / f"format-{FORMAT}" / name).exists():
            with tempfile.TemporaryDirectory() as scratch:
                make(name, Path(scratch).resolve())
                shutil.copytree(scratch, target, ignore=shutil.ignore_patterns(".*", "__pycache__"))
                renamed(target, lambda name: re.sub(r'[<>:"|?*%]', lambda m: quote(m[0]), name))
