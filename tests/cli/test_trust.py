"""Nothing that someone else's folder names is imported or unpickled unasked."""

import json
import pickle
import shutil
import sys
import zipfile
from pathlib import Path

import pytest
import torch
import typer
import yaml
from typer.testing import CliRunner

from helpers import write_ucr
from toughen.cli.commands import app
from toughen.core import GateFailure, ToughenError, load, require
from toughen.core.runtime.files import read_tensors, write_tensors
from toughen.reports import write_report

QUICK = ["train.epochs=1", "train.augment=[]", "method=standard", "eval.suite=fgsm", "eval.eps=[]"]
NET = """
from torch import nn
def Net(classes: int, steps: int, style: str = "plain"):
    return nn.Sequential(nn.Flatten(), nn.Linear(steps, classes))
def other(classes: int, steps: int):
    return Net(classes, steps)
"""
PLACES = {
    "adapter": lambda name: {"adapter": name},
    **{s: lambda name, s=s: {s: {"name": name}} for s in ("task", "model", "method", "threat")},
    "preset": lambda name: {"model": {"presets": {"none": {"name": name}}}},
    "suite": lambda name: {"eval": {"batch_size": 8, "suite": ["fgsm", {"name": name}]}},
    "threats": lambda name: {"eval": {"batch_size": 8, "threats": [name]}},
}


class Marks:
    def __init__(self, mark):
        self.mark = mark

    def __reduce__(self):
        return Path.touch, (self.mark,)


@pytest.fixture(autouse=True)
def new_user(own_cache, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(sys, "path", [*sys.path])


@pytest.fixture(scope="module")
def plain(toughen, tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    keys = ["timeseries/folder", f"data.path={write_ucr(folder / 'data')}", "model=linear", *QUICK]
    toughen("run", *keys, "--out", folder / "run")
    return folder / "run", folder / "data", keys


def poisoned(plain, mark, edits):
    """A run with an export and a study in it. Each file names code, or is a pickle."""
    theirs = Path(shutil.copytree(plain[0], "theirs")).absolute()
    (theirs / "evil.py").write_text(f"open({str(mark)!r}, 'w').close()\ndef Evil(): pass\n")
    evil = f"{theirs / 'evil.py'}:Evil"
    recipe = yaml.safe_load((theirs / "recipe.yaml").read_text()) | edits(evil)
    (theirs / "recipe.yaml").write_text(yaml.safe_dump(recipe))
    del recipe["format"]
    (theirs / "evaluations" / "unmarked.yaml").write_text(yaml.safe_dump(recipe))
    identity = json.loads((theirs / "run.json").read_text())
    (theirs / "run.json").write_text(json.dumps(identity | {"recipe": recipe}))
    weights, facts = read_tensors(theirs / "model.safetensors")
    design = {"substitute": {"run": {"recipe": recipe, "facts": facts["facts"], "design": None}}}
    write_tensors(theirs / "model.safetensors", weights, facts | {"design": design})
    study = {"recipes": {"r": {"recipe": "timeseries/folder", "data.path": str(plain[1])}}}
    (theirs / "study.yaml").write_text(yaml.safe_dump(study | {"methods": [evil]}))
    for form, task in (("onnx", {"task": {"name": evil}}), ("pt2", {})):
        (theirs / form).mkdir()
        torch.save(Marks(mark), theirs / form / f"model.{form}")
        described = {"format": 1, "adapter": "timeseries", "files": [f"model.{form}"], **task}
        (theirs / form / "export.json").write_text(json.dumps(described))
    for name in ("resume.safetensors", "examples.safetensors", "samples.csv", "model.pt"):
        torch.save(Marks(mark), theirs / name)
    (theirs / "model.joblib").write_bytes(pickle.dumps(Marks(mark)))
    assert zipfile.is_zipfile(theirs / "samples.csv")
    return theirs


def commands(typed, plain):
    run, data, keys = plain
    Path("study.yaml").write_text(json.dumps({"recipes": [str(typed)], "methods": ["standard"]}))
    yield from ([name, typed] for name in ("run", "eval", "check", "study"))
    yield ["study", "study.yaml"]
    yield ["audit", typed, data]
    yield ["harden", typed, data]
    yield ["harden", run, data, f"data.unlabelled={data}", f"data.teacher={typed}"]
    yield ["predict", typed, data / "Waves_TEST.tsv"]
    yield ["export", typed, "--format", "pt2"]
    yield ["compare", run, typed]
    yield ["eval", *keys, f"model={typed}"]
    yield ["eval", run, f"eval.transfer={typed}"]
    yield ["check", *keys, "model=resnet", "method=abnn", f"method.substitute={typed}"]
    yield ["run", *keys, "--out", typed]
    yield ["verify", typed, typed]
    yield ["cp", typed, "copy.yaml"]
    yield ["ls"]


def outcome(*words):
    return CliRunner().invoke(app, list(map(str, words)), catch_exceptions=False)


@pytest.mark.slow
def test_no_command_runs_code_from_any_file_of_a_folder(plain, tmp_path):
    mark = tmp_path / "mark"
    theirs = poisoned(plain, mark, lambda name: {"model": {"name": name}, "task": {"name": name}})
    tried = set()
    for typed in (theirs, *theirs.rglob("*")):
        for words in commands(typed, plain):
            outcome(*words)
            assert not mark.exists(), words
            tried.add(words[0])
        Path("copy.yaml").unlink(missing_ok=True)
    assert tried == set(typer.main.get_command(app).commands)

    write_report(plain[0])
    with pytest.raises(GateFailure):
        require(theirs, robust=1.0)
    with pytest.raises(ToughenError, match="trust=True"):
        load(theirs)
    assert not mark.exists()
    for words in (["check", theirs / "recipe.yaml"], ["audit", theirs / "model.pt", plain[1]]):
        outcome(*words, "--trust")
        mark.unlink()  # So the folder's code does leave its mark.


@pytest.mark.parametrize("place", PLACES)
def test_every_place_in_a_stored_recipe_needs_trust(toughen, plain, tmp_path, place):
    theirs = poisoned(plain, tmp_path / "mark", PLACES[place])
    toughen("cp", theirs / "recipe.yaml", "copy.yaml")
    for recipe in (theirs / "recipe.yaml", theirs / "evaluations/unmarked.yaml", "copy.yaml"):
        for command in ("run", "eval", "check"):
            assert "--trust" in toughen(command, recipe, code=2).stderr
    toughen("eval", theirs, code=2)
    assert not (tmp_path / "mark").exists()


@pytest.mark.parametrize("name", ["./net.py:Net", "own_net:Net", "own_net.Net"])
def test_ones_own_code_is_remembered_until_it_changes(toughen, plain, monkeypatch, name):
    for module in ("own_net", "own_helper"):
        monkeypatch.delitem(sys.modules, module, raising=False)
    monkeypatch.syspath_prepend(Path.cwd())
    Path("own_helper.py").write_text("WIDTH = 1\n")
    for file in ("net.py", "own_net.py"):
        Path(file).write_text(f"import own_helper\n{NET}")
    toughen("run", *plain[2], f"model={name}", "--out", "mine")
    toughen("predict", "mine", plain[1] / "Waves_TEST.tsv")
    toughen("check", "mine/recipe.yaml", "model.style=bold")
    assert load("mine").class_names == ["a", "b"]

    recipe = Path("mine/recipe.yaml").read_text()
    for old, new, said in (("plain", "theirs.pkl", "theirs.pkl"), ("Net", "other", "haven't")):
        Path("edited.yaml").write_text(recipe.replace(f"{old}\n", f"{new}\n"))
        assert said in toughen("check", "edited.yaml", code=2).stderr
    Path("own_helper.py").write_text("WIDTH = 2\n")
    assert "own_helper.py" in toughen("eval", "mine", code=2).stderr
    Path("own_helper.py").write_text("WIDTH = 1\n")
    monkeypatch.setenv("XDG_CACHE_HOME", "another user's")
    assert load("mine", trust=True).class_names == ["a", "b"]
    assert "--trust" in toughen("eval", "mine", code=2).stderr


@pytest.mark.parametrize(("line", "code"), [("", 0), ("HERE = __file__\n", 2)])
def test_the_same_code_elsewhere_is_known_unless_it_looks_around(toughen, plain, line, code):
    for folder in ("here", "there"):
        Path(folder).mkdir()
        Path(folder, "net.py").write_text(line + NET)
    toughen("run", *plain[2], "model=here/net.py:Net", "--out", "mine")
    recipe = Path("mine/recipe.yaml")
    recipe.write_text(recipe.read_text().replace("here/net.py", "there/net.py"))
    toughen("predict", "mine", plain[1] / "Waves_TEST.tsv", code=code)


def test_a_recipe_that_the_user_wrote_names_its_code(toughen, plain):
    Path("net.py").write_text(NET)
    Path("mine.yaml").write_text("adapter: timeseries\nmodel: ./net.py:Net\n")
    toughen("run", "mine.yaml", *plain[2][1:2], *QUICK)


@pytest.mark.slow
def test_ones_own_export_opens_without_a_flag_and_for_nobody_else(toughen, plain, monkeypatch):
    toughen("export", plain[0], "--format", "pt2", "--out", "exported")
    toughen("audit", "exported", plain[1], *QUICK[3:])
    monkeypatch.setenv("XDG_CACHE_HOME", "another user's")
    for typed in ("exported", "exported/model.pt2"):
        assert "--trust" in toughen("audit", typed, plain[1], code=2).stderr
