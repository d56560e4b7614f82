"""Audits of estimators on tables and on texts say no more than they measured."""

import json

import joblib
import numpy as np
import pandas
import pytest
import torch
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from torch import nn

from browser import commands_in
from toughen.core import (
    BlackBox,
    GateFailure,
    LInf,
    MultiLabel,
    Regression,
    ToughenError,
    Typos,
    evaluate,
    require,
)

BRIEFLY = ("model.queries=60", "eval.eps=[]")


@pytest.fixture
def table(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return pandas.DataFrame(np.random.default_rng(0).normal(size=(20, 2)), columns=["age", "pay"])


def test_a_table_has_no_corruptions_and_its_next_steps_run(toughen, table, tmp_path, drawn):
    joblib.dump(LogisticRegression().fit(table, table.pay > 0), "m.joblib")
    table.assign(label=table.pay > 0).to_csv("t.csv", index=False)
    toughen("audit", "m.joblib", "t.csv", *BRIEFLY, "threat.eps=[2,2]", "--out", "a")
    for words in (steps := commands_in(tmp_path / "a")):
        toughen(*words)
    assert steps and not any("--trust" in words for words in steps)
    toughen("eval", "a", "eval.suite=[unseen,corruptions]")
    results = json.loads((tmp_path / "a/results.json").read_text("utf-8"))
    assert {e["suite"] for e in results["evaluations"]} == {"fast"}
    toughen(
        "audit",
        "m.joblib",
        "t.csv",
        *BRIEFLY,
        "threat.eps=[2,2]",
        "model.gives=labels",
        "--out",
        "b",
    )
    assert "another attacker" in " ".join(toughen("compare", "a", "b").stdout.split())


def test_a_regressor_brings_its_task_to_data_without_targets(planned, table):
    joblib.dump(Ridge().fit(table, table.pay), "m.joblib")
    table.to_csv("t.csv", index=False)
    assert planned("m.joblib", "t.csv")[0].recipe.values["task"]["name"] == "regression"


def test_sentences_are_no_signal_and_may_come_as_a_frame():
    texts, labels = pandas.DataFrame({"review": ["fine film", "dull film"] * 2}), [1, 0] * 2
    model = make_pipeline(CountVectorizer(), LogisticRegression()).fit(texts.review, labels)
    assert evaluate(model, (texts, labels), Typos(1)).clean.correct == 4
    with pytest.raises(ToughenError, match="They need"):
        evaluate(model, (texts, labels), Typos(1), suite="unseen")


def test_a_regressor_that_errs_the_other_way_doesnt_pass_the_gate():
    x = torch.linspace(-1, 1, 12)[:, None]
    result = evaluate(
        nn.Identity(), (x, x[:, 0] + 1), LInf(0.5), task=Regression(1, direction="over")
    )
    assert result.robust.bias == pytest.approx(-0.5) and "toward overestimates" in str(result)
    with pytest.raises(GateFailure, match="one-direction"):
        require(result, robust_rmse=0.6)
    with pytest.raises(GateFailure, match="size of the robust bias"):
        require(result, robust_bias=0.4, allow_doubt=True)


def test_several_labels_need_more_queries_than_one():
    model, x = nn.Linear(5, 3), torch.randn(8, 5)
    box = BlackBox(lambda x: model(torch.as_tensor(x)).sigmoid().detach(), queries=100)
    result = evaluate(box, (x, (model(x) > 0).float()), LInf(0.001), task=MultiLabel())
    assert "queries-exhausted" in [warning.code for warning in result.warnings]
