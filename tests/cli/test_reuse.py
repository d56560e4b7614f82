"""A stored result is reused, or merged with another, only for the model that it came from."""

import json
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from onnx import helper, numpy_helper

from toughen.core import GateFailure, require
from toughen.core.config.imports import source_files
from toughen.core.runtime.files import read_tensors, write_tensors

GATE = ["threat.eps=0.5", "eval.eps=[]", "--require", "robust=0.8", "--allow-doubt"]
TRAIN = ["timeseries/folder", "data.path=data.csv", "train.epochs=1", "train.augment=[]"]
TRAIN += ["eval.suite=fgsm", "eval.eps=[]"]
# Each gets every clean sample right. With a bias of 1.8, the second class is 0.2 from the boundary.
STURDY, FRAGILE = 0.0, 1.8
SOURCES = {
    "module": """
import numpy, torch
def model():
    layer = torch.nn.Linear(4, 2)
    weights = torch.from_numpy(numpy.load("w.npy"))
    layer.load_state_dict({"weight": weights[:4].T, "bias": weights[4]})
    return torch.nn.Sequential(torch.nn.Flatten(), layer)
""",
    "tensor outside the state dict": """
import numpy, torch
class model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.w = torch.from_numpy(numpy.load("w.npy"))
    def forward(self, x):
        return x.flatten(1) @ self.w[:4] + self.w[4]
""",
    "service that gives labels": """
import numpy
class Client:
    def predict(self, x):
        w = numpy.load("w.npy")
        return (x.reshape(len(x), -1) @ w[:4] + w[4]).argmax(1)
model = Client()
""",
}
KEYS = {"service that gives labels": ["model.class_names=[0,1]", "model.queries=60"]}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    y = np.arange(40) % 2
    x = 4 * y[:, None] - 2 + np.random.default_rng(0).uniform(-0.05, 0.05, (40, 4))
    np.savetxt("data.csv", np.c_[y, x], "%.4g", ",", header="label,t0,t1,t2,t3", comments="")


def retrain(bias):
    weights = np.float32([[0, 0.25]] * 4 + [[bias, 0]])
    np.save("w.npy", weights)
    return weights


def evaluations(run):
    return json.loads(Path(run, "results.json").read_text("utf-8"))["evaluations"]


@pytest.mark.parametrize("kind", SOURCES)
def test_weights_that_the_code_loads_make_a_new_audit(toughen, kind):
    Path("net.py").write_text(SOURCES[kind])
    command = ["audit", "net.py:model", "data.csv", *KEYS.get(kind, ["eval.suite=pgd"]), *GATE]
    retrain(STURDY)
    assert "Reusing" not in toughen(*command).stderr
    (first,) = Path("runs").iterdir()
    again = toughen(*command).stderr
    assert "Reusing the stored results" in again and "Attacking" not in again

    retrain(FRAGILE)
    assert "another model" in toughen(*command, "--out", first, code=2).stderr
    assert "another model" in toughen("eval", first, "--out", "copy", code=2).stderr
    assert "Reusing" not in toughen(*command, code=1).stderr
    (second,) = set(Path("runs").iterdir()) - {first}
    assert [evaluations(run)[-1]["robust"]["accuracy"] for run in (first, second)] == [1, 0.5]
    assert "Reusing" in toughen(*command, code=1).stderr


@pytest.mark.parametrize("location", ["model.onnx_data", "weights/" + "é" * 70])
def test_onnx_weights_in_a_file_of_any_name_count(toughen, location):
    weights = retrain(STURDY)
    ports = [helper.make_tensor_value_info(n, 1, [None, k]) for n, k in (("x", 4), ("y", 2))]
    stored = [numpy_helper.from_array(weights[:4], "w"), numpy_helper.from_array(weights[4], "b")]
    node = helper.make_node("Gemm", ["x", "w", "b"], ["y"])
    graph = helper.make_graph([node], "g", ports[:1], ports[1:], stored)
    model = helper.make_model(graph, ir_version=9, opset_imports=[helper.make_opsetid("", 17)])
    Path("weights").mkdir()
    onnx.save(model, "model.onnx", save_as_external_data=True, location=location, size_threshold=0)
    command = ["audit", "model.onnx", "data.csv", "model.queries=60", *GATE]
    toughen(*command, "--out", "run")
    require("run", robust=0.8, allow_doubt=True)

    Path(location).write_bytes(retrain(FRAGILE).tobytes())
    assert "differed" in toughen(*command, "--out", "run", code=2).stderr
    assert "has changed since" in toughen("eval", "run", code=2).stderr
    with pytest.raises(GateFailure, match="has changed since"):
        require("run", robust=0.8, allow_doubt=True)
    toughen(*command, code=1)


def test_a_folder_without_a_fingerprint_is_checked_and_attacked_again(toughen):
    kind = "service that gives labels"
    Path("net.py").write_text(SOURCES[kind])
    command = ["audit", "net.py:model", "data.csv", *KEYS[kind], *GATE, "--out", "run"]
    retrain(STURDY)
    toughen(*command)
    Path("run/fingerprint.safetensors").unlink()
    retrain(3.0)
    assert "answers differed" in toughen(*command, code=2).stderr
    retrain(FRAGILE)
    assert "Reusing" not in toughen(*command, code=1).stderr


def test_an_edited_import_or_new_starting_weights_make_a_new_run(toughen, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "own_losses", raising=False)
    Path("own_losses.py").write_text("from toughen.core import Standard\n")
    Path("method.py").write_text("import own_losses\nclass Mine(own_losses.Standard): pass\n")
    Path("net.py").write_text(SOURCES["module"])
    command = ["run", *TRAIN, "method=method.py:Mine", "model=net.py:model", "model.weights=null"]
    retrain(STURDY)
    toughen(*command)
    (first,) = Path("runs").iterdir()
    assert "Reusing its trained model" in toughen(*command).stderr
    retrain(FRAGILE)
    assert "starting weights differed" in toughen(*command, "--out", first, code=2).stderr
    retrain(STURDY)
    Path("own_losses.py").write_text("from toughen.core import PGDAT, Standard\n")
    assert "code differed" in toughen(*command, "--out", first, code=2).stderr
    assert "Reusing" not in toughen(*command).stderr and len(list(Path("runs").iterdir())) == 2


def test_a_run_whose_weights_were_replaced_is_evaluated_afresh_in_a_copy(toughen):
    toughen("run", *TRAIN, "model=linear", "method=standard", "--out", "run")
    weights, facts = read_tensors(file := Path("run/model.safetensors"))
    write_tensors(file, {name: torch.zeros_like(w) + 1 for name, w in weights.items()}, facts)
    assert "another model" in toughen("eval", "run", code=2).stderr
    assert "another model" in toughen("run", "run/recipe.yaml", "--out", "run", code=2).stderr
    toughen("eval", "run", "--out", "copy")
    (only,) = evaluations("copy")
    assert only["clean"]["accuracy"] <= 0.5 and len(evaluations("run")) == 1


def test_results_under_an_edited_threat_do_not_merge(toughen):
    source = "from toughen.core import LInf\nclass Mine(LInf): pass\n"
    Path("threat.py").write_text(source)
    keys = ["model=linear", "method=standard", "threat=threat.py:Mine", "threat.eps=0.1"]
    toughen("run", *TRAIN, *keys, "--out", "run")
    toughen("eval", "run")
    Path("threat.py").write_text(source + "# Edited.\n")
    toughen("eval", "run", "--trust")
    assert [evaluation["headline"] for evaluation in evaluations("run")] == [True, True, False]


def test_the_users_modules_are_found_without_running_any():
    files = {
        "entry.py": "import json, torch, a.b\ndef f():\n    from c import thing\n",
        "a/__init__.py": "",
        "a/b.py": "from . import d\nfrom ..nowhere import x\n",
        "a/d/__init__.py": "from ..e import *\nimport a.b\n",
        "a/e.py": "import importlib\nimportlib.import_module('f')\n",
        "c.py": "import runpy\nrunpy.run_path('g.py')\n",
        "f.py": "raise SystemExit",
        "g.py": "not python (",
    }
    for name, text in (files | {"a/unused.py": ""}).items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)
    for name in ("entry.py:f", "entry:f"):
        assert sorted(source_files(name)) == sorted(Path(file).resolve() for file in files)
    assert source_files("torch.nn:Linear") == source_files("timm/resnet18.a1_in1k") == []
