"""A model that is trained further keeps each output for the class that it stood for."""

import json

import numpy as np
import pandas
import pytest
import timm
import torch
from safetensors.torch import save_file

import media
from corpora import reviews, save_model, untrained, write_table
from toughen.core import Progress, ToughenError, load
from toughen.core.runs.workflow import read_plan

SOURCE = """
import torch
from torch import nn

class Net(nn.Linear):
    def __init__(self, classes: int = 3):
        super().__init__(4, classes)
    def forward(self, x):
        return super().forward(x.flatten(1))

class Named(Net):
    class_names = ["Worn", "OK", "Broken"]

def loaded():
    model = Net()
    model.load_state_dict(torch.load("w.pt"))
    return model
"""
OWN = ["worn", "ok", "broken"]
NET = ("model=./net.py:Net", "model.weights=w.pt")


def write_series(names, file="d.csv", used=(0, 1, 2), seed=0):
    """Step k is high in the samples of the class `names[k]`."""
    y = np.array(used * 15)
    x = 4 * np.eye(4)[y] + np.random.default_rng(seed).normal(0, 0.2, (len(y), 4))
    table = pandas.DataFrame(x, columns=[f"t{step}" for step in range(4)])
    table.assign(label=np.array(names)[y]).to_csv(file, index=False)


def write_weights(weight):
    torch.save({"weight": weight, "bias": torch.zeros(len(weight))}, "w.pt")


def plan_of(*keys, recipe="timeseries/folder", data="d.csv"):
    return read_plan(recipe, [f"data.path={data}", *map(str, keys)], Progress())


def accuracy(plan):
    batch = plan.test.batch(torch.arange(len(plan.test)))
    return (plan.new_model()(batch.x).argmax(1) == batch.y).float().mean()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.py").write_text(SOURCE)
    write_weights(torch.eye(3, 4))
    write_series(OWN)


@pytest.mark.parametrize(
    ("keys", "labels", "used", "classes"),
    [
        (NET, OWN, (0, 1, 2), OWN),
        (NET, OWN, (0, 2), ["worn", "1", "broken"]),
        (NET, [1, 2, 3], (0, 1), ["1", "2", "output 2"]),
        (NET, [2, 0, 1], (0, 1, 2), ["2", "0", "1"]),
        (["model=./net.py:loaded"], OWN, (0, 1, 2), OWN),
        (["model=./net.py:Named", NET[1]], OWN, (2, 0), ["Worn", "OK", "Broken"]),
        (["model=./net.py:Named", NET[1]], [0, 1, 2], (0, 1, 2), ["Worn", "OK", "Broken"]),
        ([*NET, "eval.classes=[worn, ok, broken]"], OWN, (0, 2), OWN),
        ([*NET, "eval.classes={worn: 0, ok: 1, broken: 2}"], OWN, (0, 1, 2), OWN),
    ],
)
def test_the_order_comes_from_the_model(keys, labels, used, classes):
    write_series(labels, used=used)
    plan = plan_of(*keys)
    assert plan.classes == classes and accuracy(plan) == 1


def test_one_logit_stays_that_of_its_class():
    write_series(OWN, used=(0, 1))
    write_weights(torch.tensor([[-1.0, 1, 0, 0]]))
    plan = plan_of(*NET)
    assert plan.classes == ["worn", "ok"] and plan.new_model().out_features == 1


def test_a_fresh_model_takes_the_datas_order_or_the_one_that_is_given():
    assert plan_of(NET[0]).classes == sorted(OWN)
    assert plan_of("model=linear", "eval.classes=[worn, ok, broken]").classes == OWN


def test_the_test_split_is_no_evidence_and_without_any_the_user_is_asked(tmp_path):
    (tmp_path / "d").mkdir()
    write_series(OWN, "d/test.csv")
    table = pandas.read_csv("d.csv")
    table.assign(label=sorted(table.label)).to_csv("d/train.csv", index=False)
    with pytest.raises(ToughenError, match=r"3 unnamed outputs.*eval\.classes"):
        plan_of(*NET, data="d")
    assert accuracy(plan_of(*NET, "eval.classes=[worn, ok, broken]", data="d")) == 1


def test_other_classes_get_a_new_head():
    write_weights(torch.ones(5, 4))
    plan = plan_of(*NET, "eval.classes=none")
    assert plan.classes == sorted(OWN) and plan.new_model().out_features == 3


def test_a_run_keeps_the_order_wherever_it_is_used(toughen, tmp_path):
    write_series(["w", "o", "b"], used=(0, 2))
    keys = ["model=./net.py:Named", NET[1], "eval.classes={w: Worn, b: Broken}", "eval.eps=[]"]
    keys += ["data.path=d.csv", "train.epochs=1", "train.augment=[]", "eval.suite=pgd"]
    toughen("run", "timeseries/folder", *keys, "--out", "run")
    model = load("run", trust=True)
    assert model.class_names == ["Worn", "OK", "Broken"]
    assert model(4 * torch.eye(3, 4)[[0, 2]]).argmax(1).tolist() == [0, 2]
    write_series(["w", "ok", "b"], "other.csv", seed=1)
    toughen("eval", "run", "threat.eps=0.01", "--trust")
    toughen("eval", "run", "data.path=other.csv", "--trust")
    found = json.loads((tmp_path / "run/results.json").read_text())["evaluations"]
    assert [(e["clean"]["correct"], e["clean"]["n"]) for e in found] == [(6, 6), (6, 6), (45, 45)]
    again = plan_of(NET[0], "model.weights=run/model.safetensors")
    assert again.classes == model.class_names and accuracy(again) == 1


@pytest.mark.parametrize("task", ["regression", "multi-label"])
def test_several_targets_follow_the_outputs(task, planned):
    x = np.random.default_rng(0).normal(size=(80, 4))
    y = x[:, :3] if task == "regression" else (x[:, :3] > 0).astype(int)
    table = pandas.DataFrame(x, columns=[f"t{step}" for step in range(4)])
    table.assign(**dict(zip(OWN, y.T, strict=True))).to_csv("d.csv", index=False)
    keys = [NET[1], f"task={task}", "data.label=[broken, ok, worn]"]
    plan = plan_of(NET[0], *keys)
    batch = plan.test.batch(torch.arange(len(plan.test)))
    assert plan.classes == OWN
    torch.testing.assert_close(batch.task.predict(plan.new_model()(batch.x)), batch.y)
    audits = [planned(f"./net.py:{name}", "d.csv", *keys)[0] for name in ("Net", "Named")]
    assert [[w.code for w in plan.warnings] for plan in audits] == [["class-order"], []]
    torch.testing.assert_close(audits[1].test.labels, torch.tensor(y).float())


def test_an_audit_doubts_an_assumed_order_that_the_answers_contradict(planned):
    (warning,) = planned("./net.py:Net", "d.csv", NET[1])[0].warnings
    assert warning.doubt and "eval.classes={broken: 2, ok: 1, worn: 0}" in warning.message
    write_series(["a", "b", "c"])
    assert not planned("./net.py:Net", "d.csv", NET[1])[0].warnings


def test_a_published_head_stays_whole(tmp_path):
    data = media.write_pictures(tmp_path / "d", 3)
    names = [*sorted((folder.name for folder in data.iterdir()), reverse=True), "other"]
    theirs = timm.create_model("test_resnet", num_classes=3)
    timm.models.save_for_hf(theirs, tmp_path / "m", {"label_names": names})
    plan = plan_of(f"model={tmp_path}/m", recipe="image/folder", data=data)
    assert plan.classes == names and plan.new_model().network.fc.weight.equal(theirs.fc.weight)
    assert plan.train.labels[[0, -1]].tolist() == [1, 0]


def test_a_nameless_head_of_transformers_keeps_its_order(tmp_path):
    model, tokenizer = untrained()
    texts, labels = zip(*reviews(48), strict=True)
    batch, y = tokenizer(texts, padding=True, return_tensors="pt"), torch.arange(1, 49) % 2
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    for _ in range(30):
        optimizer.zero_grad()
        model(**batch, labels=y).loss.backward()
        optimizer.step()
    save_model(tmp_path / "m", model, tokenizer)
    write_table(tmp_path / "d.csv", zip(texts, labels, strict=True))
    plan = plan_of(f"model={tmp_path}/m", recipe="text/table")
    assert plan.classes == ["pos", "neg"]
    assert plan.new_model().network.config.id2label == {0: "pos", 1: "neg"}


def test_a_copy_of_a_runs_weights_still_names_its_classes():
    stored = {"toughen": json.dumps({"classes": OWN, "facts": {"classes": 3}})}
    save_file({"weight": torch.zeros(3, 4), "bias": torch.zeros(3)}, "w.safetensors", stored)
    assert plan_of(NET[0], "model.weights=w.safetensors").classes == OWN
