"""A budget of passes, what a study's methods share, and the trials that choose a network."""

import json
import shutil

import pytest
import torch

from helpers import small_cnn, waves, write_ucr
from toughen.core import LInf, Progress, ToughenError, fit, history_of, load
from toughen.core.config import catalogue
from toughen.core.runs.plan import Plan
from toughen.core.runs.workflow import checked_trainer, read_plan
from toughen.core.studies.grid import StudyGrid
from toughen.core.studies.pending import on_equal_terms

# The first network has one feature at one position, which can't tell a wave's frequency.
NETWORKS = "model.trials=[{widths: [1], positions: 1}, {widths: [8]}]"


@pytest.mark.parametrize("method", ["standard", "fast-at", "pgd-at", "auto", "vfat-ws"])
def test_every_method_spends_its_passes_and_ends_its_schedule(method):
    keys = {"passes": 60, "batch_size": 8, "validation": 0, "axes": "CT"}
    history = history_of(fit(small_cnn(), waves(64), method=method, threat=LInf(0.1), **keys))
    spent = sum(epoch["forward"] + epoch["backward"] for epoch in history) / 64
    assert 60 <= spent <= 66 and history[-1]["lr"] < 1e-5


def test_a_probe_leaves_most_of_the_passes_or_says_that_it_cannot():
    keys = {"threat": LInf(0.1), "lr": "auto", "batch_size": 8, "validation": 0}
    history = history_of(fit(small_cnn(), waves(64), passes=100, **keys))
    assert sum(epoch["forward"] + epoch["backward"] for epoch in history[1:]) > 64 * 60
    with pytest.raises(ToughenError, match=r"over half of train\.passes=2"):
        fit(small_cnn(), waves(64), passes=2, **keys)


def test_a_study_gives_every_method_the_optimiser_that_one_prefers(tmp_path):
    recipe = {"recipe": "timeseries/folder", "data.path": str(write_ucr(tmp_path / "data"))}
    methods = {"pgd-at": None, "auto": None, "trades": {"train.optimizer": "sgd"}}
    (file := tmp_path / "s.yaml").write_text(
        json.dumps({"recipes": {"a": recipe}, "methods": methods})
    )

    def settings(*keys):
        found = on_equal_terms(StudyGrid.read(str(file), keys), Progress(), {})
        configs = (Plan.of(document, Progress()).recipe.train_config for _, document in found)
        return [(config.optimizer, config.average) for config in configs]

    assert settings() == [("muon", 0.99), ("muon", 0.99), ("sgd", 0.99)]
    assert settings("methods=[pgd-at]") == [("adamw", None)]


@pytest.mark.parametrize("name", [n for n in catalogue.studies() if n.endswith("-small")])
def test_a_small_study_trains_all_its_methods_alike(name):
    shared = {}
    for cell, document in StudyGrid.read(name).cells.items():
        train = {
            key: value
            for key, value in document["train"].items()
            if key not in ("view", "consistency", "epochs")
        }
        own = [document["data"], document["model"], train]
        assert train["passes"] and shared.setdefault(cell.recipe, own) == own


@pytest.mark.slow
def test_the_network_that_trials_chose_is_the_runs_own(toughen, tmp_path):
    data, out = f"data.path={write_ucr(tmp_path / 'data', n=96)}", tmp_path / "run"
    keys = ["timeseries/folder", data, NETWORKS, "train.augment=[]", "eval.eps=[]"]
    toughen("run", *keys, "train.epochs=15", "--baseline", "--out", out)
    assert load(out / "baseline").head.in_features == 72
    tried = json.loads((out / "results.json").read_text("utf-8"))["training"]["networks"]
    assert tried["chosen"] == "widths=[8] positions=96" and len(tried["scores"]) == 2
    assert load(out).head.in_features == 72 and tried["chosen"] in (out / "report.html").read_text(
        "utf-8"
    )

    plan = read_plan(keys[0], [*keys[1:], f"model.weights={out / 'model.safetensors'}"], Progress())
    assert not plan.to_try and plan.new_model().head.weight.equal(load(out).head.weight)
    copy = shutil.copy(out / "model.safetensors", tmp_path / "copy.safetensors")
    toughen("eval", *keys, f"model.weights={copy}", "--out", tmp_path / "again")
    assert "Reusing" in toughen("run", out / "recipe.yaml", "--out", out).stderr


def test_a_resumed_run_goes_on_with_the_chosen_network(tmp_path):
    keys = [f"data.path={write_ucr(tmp_path / 'data', n=96)}", NETWORKS, "train.epochs=15"]
    plan = read_plan("timeseries/folder", [*keys, "train.augment=[]"], Progress())

    def stop(history):
        raise KeyboardInterrupt

    whole, resumed = checked_trainer(plan), checked_trainer(plan)
    whole.run(plan.train)
    with pytest.raises(KeyboardInterrupt):
        checked_trainer(plan).run(plan.train, tmp_path / "state", stop)
    resumed.run(plan.train, tmp_path / "state")
    assert whole.model.head.in_features == 72
    torch.testing.assert_close(resumed.model.state_dict(), whole.model.state_dict())


def test_a_stated_key_is_not_varied(tmp_path):
    def to_try(*keys):
        keys = [f"data.path={write_ucr(tmp_path / str(len(keys)))}", NETWORKS, *keys]
        return list(read_plan("timeseries/folder", keys, Progress()).to_try)

    assert to_try("model.widths=[4]") == ["positions=1", "positions=96"]
    assert to_try("model.widths=[4]", "model.positions=2") == []
    with pytest.raises(ToughenError, match="Did you mean kernel"):
        to_try("model.trials=[{kernal: 3}]", "seed=1", "train.epochs=1")
