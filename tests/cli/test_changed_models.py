"""Further ways in which a model changes, and ways in which an unchanged one only seems to."""

import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from toughen.core import GateFailure, load, require
from toughen.core.config.imports import source_files
from toughen.core.runtime.files import read_tensors, write_tensors

AUDIT = ["audit", "net.py:model", "data.csv", "threat.eps=0.2", "eval.eps=[]", "--out", "run"]
TRAIN = ["run", "timeseries/folder", "data.path=data.csv", "train.epochs=1", "train.augment=[]"]
TRAIN += ["model=linear", "method=standard", "eval.suite=fgsm", "eval.eps=[]", "--out", "run"]
NETWORK = """
import numpy, torch
class model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.shift = torch.nn.Parameter(torch.zeros(4))
        self.w = torch.from_numpy(numpy.load("w.npy"))
    def forward(self, x):
        return (x.flatten(1) + {noise}) @ self.w
"""
SERVICE = """
import numpy
def model(x):
    return (x.reshape(len(x), -1) @ numpy.load("w.npy")).argmax(1)
"""
LAZY = """
import numpy
loaded = []
def model(x):
    if not loaded:
        loaded.append(numpy.load("w.npy"))
    return x.reshape(len(x), -1) @ loaded[0]
"""
MAX_NORM = """
import torch
class model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.w = torch.nn.Parameter(torch.tensor([[-1.0, 1.0]] * 4))
    def forward(self, x):
        self.w.data = self.w.data.renorm(2, 1, 0.33)
        return x.flatten(1) @ self.w
"""
SETTLING = {"lazy": (LAZY, "model.queries=30"), "max-norm": (MAX_NORM, "eval.suite=fgsm")}


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    y = np.arange(40) % 2
    x = 4 * y[:, None] - 2 + np.random.default_rng(0).uniform(-0.05, 0.05, (40, 4))
    np.savetxt("data.csv", np.c_[y, x], "%.4g", ",", header="label,t0,t1,t2,t3", comments="")
    rely_on(0)


def rely_on(feature):
    """Every feature gives the same labels, on the samples and on their blends."""
    np.save("w.npy", np.float32(np.outer(np.arange(4) == feature, [-1, 1])))


def as_a_new_process():
    for name in [name for name in sys.modules if name.startswith("_toughen_")]:
        del sys.modules[name]


def test_a_service_that_relies_on_another_feature_is_another_model(toughen, monkeypatch):
    Path("net.py").write_text(SERVICE)
    command = [*AUDIT, "model.class_names=[0,1]", "model.queries=30"]
    toughen(*command)
    require("run", robust=0.8, allow_doubt=True)
    rely_on(3)
    assert "answers differed" in toughen(*command, code=2).stderr
    with pytest.raises(GateFailure, match="another model"):
        require("run", robust=0.8, allow_doubt=True)
    monkeypatch.setenv("XDG_CACHE_HOME", "another user's")
    require("run", robust=0.8, allow_doubt=True)  # Their gate doesn't run the code.


def test_a_random_network_is_itself_until_its_weights_change(toughen):
    noise = "torch.tensor(numpy.random.randn(len(x), 4) / 99).float()"
    Path("net.py").write_text(NETWORK.format(noise=noise))
    toughen(*AUDIT, "eval.suite=fgsm", "eval.limit=4")
    assert "Reusing" in toughen(*AUDIT, "eval.suite=fgsm", "eval.limit=4").stderr
    np.save("w.npy", 3 * np.load("w.npy"))
    assert "answers differed" in toughen("eval", "run", code=2).stderr


@pytest.mark.parametrize("kind", SETTLING)
def test_a_model_may_load_or_project_its_weights_when_it_runs(toughen, kind):
    source, key = SETTLING[kind]
    Path("net.py").write_text(source)
    toughen(*AUDIT, key)
    as_a_new_process()
    require("run", clean=0.8)


def test_require_notices_an_edited_import_and_replaced_weights(toughen, monkeypatch):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.delitem(sys.modules, "own_layers", raising=False)
    Path("own_layers.py").write_text(NETWORK.format(noise="self.shift"))
    Path("net.py").write_text("from own_layers import model\n")
    toughen(*TRAIN, "model=net.py:model")
    require("run", clean=0.5)
    shutil.copytree("run", "replaced")
    weights, facts = read_tensors(file := Path("replaced/model.safetensors"))
    write_tensors(file, {name: w + 1 for name, w in weights.items()}, facts)
    with pytest.raises(GateFailure, match=r"model\.safetensors has changed"):
        require("replaced", clean=0.5)
    Path("own_layers.py").write_text("")
    with pytest.raises(GateFailure, match=r"own_layers\.py has changed"):
        require("run", clean=0.5)


@pytest.mark.parametrize(
    ("source", "argument"),
    [
        ("importlib.import_module(f'losses.{kind}')", "focal"),
        ("def f(kind='focal'): importlib.import_module('losses.' + kind)", "other"),
        ("__import__(name.partition(':')[0])", "losses.focal:Loss"),
        ("spec_from_file_location('m', Path(__file__).parent / 'losses' / 'focal.py')", "other"),
        ("load(path)", "losses/focal.py:Loss"),
    ],
)
def test_a_module_whose_name_is_computed_counts(source, argument):
    Path("losses").mkdir()
    for name, text in {"entry.py": source, "losses/focal.py": "", "losses/unused.py": ""}.items():
        Path(name).write_text(text)
    assert [file.name for file in source_files("entry.py:f", [argument])] == [
        "entry.py",
        "focal.py",
    ]


def test_an_export_in_its_run_is_not_gated_on_the_training_samples(toughen):
    toughen(*TRAIN)
    Path("run/pt2").mkdir()
    torch.save(load("run"), "run/pt2/model.pt")
    command = ["audit", "run/pt2/model.pt", "data.csv", "eval.suite=fgsm", "eval.eps=[]", "--trust"]
    failed = toughen(*command, "--require", "clean=0", "--allow-doubt", code=1).stderr
    assert "seen-in-training" in failed


def test_a_copy_of_a_read_only_run_can_be_written_to(toughen, run):
    for path in (*run.rglob("*"), run):
        path.chmod(0o555)
    toughen("eval", run, "eval.suite=fgsm", "eval.limit=2", "--out", "copy")
    assert all(path.stat().st_mode & 0o200 for path in (Path("copy"), *Path("copy").rglob("*")))


class Marks:
    def __reduce__(self):
        return Path.touch, (Path("mark"),)


def test_typing_a_folder_does_not_name_the_pickle_in_it(toughen):
    Path("theirs").mkdir()
    Path("theirs/export.json").write_text('{"classes": ["a", "b"]}')
    torch.save(Marks(), "theirs/model.pt2")
    assert "--trust" in toughen("audit", "theirs", "data.csv", code=2).stderr
    assert not Path("mark").exists()


def test_another_programs_files_do_not_make_a_project_someone_elses(toughen):
    Path("export.json").write_text('{"format": "csv"}')
    Path("run.json").write_text('{"files": ["data.csv"]}')
    Path("method.py").write_text("from toughen.core import Standard\n")
    Path("mine.yaml").write_text("adapter: timeseries\nmethod: method.py:Standard\n")
    toughen("check", "mine.yaml", "data.path=data.csv", "model=linear")
