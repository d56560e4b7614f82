"""A model's outputs and columns keep their meaning when it is used again, on other data."""

import numpy as np
import pandas
import pytest
import timm
import torch

import media
from stored import FIXTURES, unpacked
from toughen.adapters.shared.networks.published import Published
from toughen.adapters.text import Text
from toughen.core import Progress, ToughenError, load
from toughen.core.runs.workflow import read_plan
from toughen.core.runtime.files import write_tensors

SOURCE = """
from types import SimpleNamespace

import torch
from torch import nn

def fresh():
    return nn.Sequential(nn.Flatten(), nn.Linear(4, 3))

def loaded():
    model = fresh()
    model[1].load_state_dict({"weight": torch.ones(3, 4), "bias": torch.zeros(3)})
    return model

def seeded():
    torch.manual_seed(1)
    return fresh()

def half():
    return fresh().half()

def new_head():
    model = fresh()
    model.config = SimpleNamespace(id2label=dict(enumerate("abcde")))
    return model
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "net.py").write_text(SOURCE)
    table = pandas.DataFrame(np.random.default_rng(0).normal(size=(30, 4))).add_prefix("t")
    table.assign(label=["worn", "ok", "broken"] * 10).to_csv("d.csv", index=False)


def plan_of(*keys, recipe="timeseries/folder", data="d.csv"):
    return read_plan(recipe, [f"data.path={data}", *keys], Progress())


def test_code_that_loads_weights_is_asked_about_if_its_answers_show_no_order():
    with pytest.raises(ToughenError, match=r"3 unnamed outputs.*eval\.classes"):
        plan_of("model=./net.py:loaded")
    plan = plan_of("model=./net.py:loaded", "eval.classes=[worn, ok, broken]")
    assert plan.classes == ["worn", "ok", "broken"]


@pytest.mark.parametrize("name", ["seeded", "new_head"])
def test_code_with_an_untrained_head_takes_the_datas_order(name):
    assert plan_of(f"model=./net.py:{name}").classes == ["broken", "ok", "worn"]


def test_a_model_in_float16_is_trained_and_stays_so(toughen):
    keys = ["model=./net.py:half", "data.path=d.csv", "train.epochs=1", "train.augment=[]"]
    toughen("run", "timeseries/folder", *keys, "eval.eps=[]", "eval.suite=pgd", "--out", "run")
    weight = load("run")[1].weight
    assert weight.dtype == torch.float16 and weight.isfinite().all()
    assert not weight.equal(plan_of(keys[0]).new_model()[1].weight)


def test_a_loaded_black_box_names_its_classes(tmp_path):
    folder = unpacked(FIXTURES / "format-1/black-box", tmp_path / "copy")
    assert load(folder / "run").class_names == ["0", "1"]


def test_a_run_that_kept_some_columns_of_a_head_can_be_trained_further(tmp_path):
    data, classes = media.write_pictures(tmp_path / "d", 3), ["blue", "red <b>"]
    names = {"label_names": ["green", "red <b>", "grey", "blue"]}
    timm.models.save_for_hf(timm.create_model("test_resnet", num_classes=4), "m", names)
    network = Published.describe(str(tmp_path / "m"), classes)
    earlier = Published(network).eval()
    stored = {"classes": classes, "facts": {"classes": 2, "network": network}}
    write_tensors(tmp_path / "w.safetensors", earlier.state_dict(), stored)
    keys = ["model=./m", "model.resize=false", "model.weights=w.safetensors"]
    plan = plan_of(*keys, recipe="image/folder", data=data)
    x, earlier.size = plan.test.batch(torch.arange(2)).x, None
    assert plan.classes == classes and plan.new_model().eval()(x).equal(earlier(x))


def test_no_other_column_stands_in_for_the_trained_text(tmp_path):
    prose = ["it runs very well", "it squeals a lot"] * 3
    table = pandas.DataFrame({"title": prose, "review": prose[::-1], "label": ["ok", "worn"] * 3})
    table.to_csv("a.csv", index=False)
    facts = Text(tmp_path / "a.csv").read().facts

    def read(*header):
        pandas.DataFrame(dict.fromkeys(header, prose)).to_csv("b.csv", index=False)
        return Text().read_new(tmp_path / "b.csv", ["ok", "worn"], facts)

    for header in (["title"], ["review_text", "comment"]):
        with pytest.raises(ToughenError, match="no column review"):
            read(*header)
    assert "b.csv: it has no column review, so text is read instead." in read("title", "text").notes


def test_a_last_column_beside_time_steps_holds_the_classes():
    table = pandas.DataFrame(np.random.default_rng(0).normal(size=(100, 4))).add_prefix("t")
    table.assign(activity=np.arange(100) % 25).to_csv("d.csv", index=False)
    assert plan_of().classes == [str(number) for number in range(25)]


def test_unknown_authors_are_no_group():
    authors = ["[deleted]"] * 90 + [f"user{number}" for number in range(10)]
    texts = [f"review {number // 10} {number % 10}" for number in range(100)]
    table = pandas.DataFrame({"text": texts, "author": authors, "label": ["ok", "worn"] * 50})
    table.to_csv("d.csv", index=False)
    assert len(plan_of("model=lstm", recipe="text/table").test) == 20
