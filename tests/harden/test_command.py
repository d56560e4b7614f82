"""What `toughen harden` trains on, what it says of the result, and where reports lead."""

import shutil
from pathlib import Path

import pandas
import pytest
import torch

from brittle import QUICK, codes, cues, gain, results, write_cues
from browser import commands_in
from helpers import recordings, table
from toughen.core import GateFailure, load, require
from toughen.core.runs import hardening, hardening_plan
from toughen.core.runtime.files import read_tensors

H, A = Path("h"), Path("a")
MODEL = ("net.py:Net", "data", "model.weights=w.pt")


def seen(folder):
    return read_tensors(folder / "seen.safetensors")[0]["fingerprints"]


def test_with_no_key_but_the_threat_it_probes_and_compares_with_the_original(toughen, model):
    said = toughen(
        "harden", *MODEL, "threat.eps=0.25", "--out", H, "--require", "robust=0.7"
    ).stdout
    found = results(H)
    x, y = cues(40, 1)
    assert found["before"]["clean"]["correct"] == (model(x).argmax(1) == y).sum()
    assert found["before"]["robust"]["accuracy"] < 0.1 and gain(H) > 0.7
    assert found["before"]["p_values"]["robust"] < 1e-6 and "and the clean one from" in said
    probe = found["training"]["probe"]
    losses = dict(probe["losses"])
    assert losses[probe["lr"]] <= 1.05 * min(losses.values()) < losses[min(losses)]
    assert len(seen(H)) == 120 and not codes(H) & {"seen-in-training", "budget-too-large"}
    torch.testing.assert_close(load(H / "baseline")(x), model(x))


def test_an_audit_leads_to_hardening_with_its_keys_and_its_samples(toughen, model):
    rows = [Path(f"data/{part}.csv").read_text().splitlines() for part in ("train", "test")]
    lines = [
        f"{row},7,{part}"
        for own, part in zip(rows, ("train", "test"), strict=True)
        for row in own[1:]
    ]
    Path("all of it.csv").write_text("\n".join([f'{rows[0][0]},"Temp, avg",part', *lines]))
    keys = "data.ignore=['Temp, avg']", "data.split=part", *QUICK[:2], "eval.limit=30"
    toughen("audit", "net.py:Net", "all of it.csv", "model.weights=w.pt", *keys, "--out", A)
    (words,) = [words for words in commands_in(A) if words[0] == "harden"]
    assert "Reusing" not in toughen(*words, *QUICK[2:], "--out", H).output
    assert results(H)["before"]["robust"] == results(A)["robust"] and gain(H) > 0.4
    before, after = (table((f / "samples.csv").read_text("utf-8")) for f in (A, H))
    assert [row["row"] for row in before] == [row["row"] for row in after]
    assert len(seen(H)) == 120 and "seen-in-training" not in codes(H)


def test_an_audit_of_all_the_data_asks_for_more_and_never_trains_on_its_own(toughen, model):
    write_cues(Path("some.csv"), 40, 1)
    toughen("audit", "net.py:Net", "some.csv", "model.weights=w.pt", *QUICK[:2], "--out", A)
    assert "harden" not in [words[0] for words in commands_in(A)]
    assert "other samples to train on" in (A / "report.html").read_text("utf-8")
    for data in ([], ["some.csv"], [shutil.copy("some.csv", "copy.csv")]):
        assert "Give training data" in toughen("harden", A, *data, *QUICK[2:], code=2).stderr
    tested = Path("some.csv").read_text().splitlines()[1:6]
    Path("more.csv").write_text("\n".join([Path("data/train.csv").read_text(), *tested]))
    said = toughen("harden", A, "more.csv", *QUICK[2:], "--out", H).output
    assert "5 training samples repeat a test sample" in said
    assert len(seen(H)) == 120 and gain(H) > 0.4 and "seen-in-training" not in codes(H)


def test_a_costly_model_is_attacked_on_fewer_samples_unless_told(harden, monkeypatch):
    monkeypatch.setattr(hardening_plan, "COSTLY", 100)
    monkeypatch.setattr(hardening_plan, "FEW_ATTACKED", 10)
    assert "10 of the test samples are attacked" in harden().output
    assert results(H)["before"]["clean"]["n"] == results(H)["clean"]["n"] == 10
    harden("eval.limit=40", "--overwrite")
    assert results(H)["before"]["clean"]["n"] == results(H)["clean"]["n"] == 40


def test_without_labels_its_own_answers_stand_in(toughen, model):
    toughen("audit", *MODEL, *QUICK[:2], "--out", A)
    write_cues(Path("inputs.npy"), 120, 4, labels=None)
    said = toughen("harden", A, "inputs.npy", *QUICK[2:], "--out", H).output
    assert "own answers stand in" in said and gain(H) > 0.4


def test_data_without_splits_is_divided_by_its_groups_and_stays_so(toughen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    recordings(10).to_csv("log.csv", index=False)
    Path("own.py").write_text(
        "from torch import nn\n"
        "net = nn.Sequential(nn.BatchNorm1d(2), nn.Flatten(), nn.Linear(16, 2))"
    )
    keys = "data.window=8", "data.stride=2", "data.group=machine"
    toughen("harden", "own.py:net", "log.csv", *keys, *QUICK, "--out", H)
    tested = {row["group"] for row in table((H / "samples.csv").read_text("utf-8"))}
    assert len(tested) == 2 and not codes(H) & {"shared-groups", "seen-in-training"}
    toughen("eval", H, "eval.suite=pgd")
    assert len({entry["test_sha256"] for entry in results(H)["evaluations"]}) == 1
    toughen("harden", H / "baseline", *QUICK[2:], "--out", "again")
    assert seen(Path("again")).equal(seen(H)) and "held-out-late" in codes(Path("again"))
    assert "held-out-late" in str(results(H)["evaluations"][-1]["warnings"])


def test_an_audit_of_each_groups_last_window_keeps_those(toughen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    log = recordings(6).assign(label=lambda table: table.index % 60 / 7)
    Path("logs").mkdir()
    log[:240].to_csv("logs/train.csv", index=False)
    log[240:].to_csv("logs/test.csv", index=False)
    Path("own.py").write_text(
        "from torch import nn\nnet = nn.Sequential(nn.Conv1d(2, 1, 8), nn.Flatten())"
    )
    keys = "data.window=8", "data.stride=2", "data.group=machine", "data.last=true"
    toughen("audit", "own.py:net", "logs", *keys, "task=regression", *QUICK[:2], "--out", A)
    toughen("harden", A, *QUICK[2:], "--out", H)
    assert [row["last_row"] for row in table((H / "samples.csv").read_text("utf-8"))] == [
        row["last_row"] for row in table((A / "samples.csv").read_text("utf-8"))
    ]
    assert results(H)["clean"]["n"] == 2 < 100 < results(H)["data"]["train"]


@pytest.mark.parametrize("labels", [[], ["eval.classes=none"]])
def test_a_forecast_never_trains_on_the_tested_period(toughen, tmp_path, monkeypatch, labels):
    monkeypatch.chdir(tmp_path)
    log = pandas.DataFrame({"load": torch.randn(200).cumsum(0), "heat": torch.randn(200)})
    log.to_csv("all.csv", index=False)
    log[150:].to_csv("recent.csv", index=False)
    Path("own.py").write_text("from torch import nn\nnet = nn.Linear(8, 2)")
    keys = "data.window=8", "data.horizon=2", "task.tolerance=1", *labels
    toughen("audit", "own.py:net", "recent.csv", *keys, *QUICK[:2], "eval.limit=4", "--out", A)
    toughen("harden", A, "all.csv", "train.epochs=1", "train.lr=0.01", "--out", H)
    assert 140 <= results(H)["data"]["train"] <= 146


def test_the_audits_samples_are_no_validation_split(toughen, model):
    write_cues(Path("data/val.csv"), 30, 2)
    toughen("audit", "net.py:Net", "data/val.csv", "model.weights=w.pt", *QUICK[:2], "--out", A)
    toughen("harden", A, "data", *QUICK[2:], "--out", H)
    assert len(seen(H)) == 120 and "seen-in-training" not in codes(H)


def test_overwriting_spares_what_the_command_needs_and_any_export(toughen, harden):
    harden()
    write_cues(Path("more.npy"), 30, 3, labels=None)
    lines = "net = Net()\nnet.load_state_dict(torch.load('h/hardened/w.pt'))"
    Path("own.py").write_text(f"import torch\n{Path('net.py').read_text()}\n{lines}")
    again = toughen("harden", "own.py:net", "data", *QUICK, "--out", H, "--overwrite", code=2)
    taught = harden("data.unlabelled=more.npy", "data.teacher=h", "--overwrite", code=2)
    assert "This command needs" in again.stderr and "This command needs" in taught.stderr
    toughen("export", H, "--format", "pt2")
    assert "export of the old model" in harden("seed=1", "--overwrite", code=2).stderr
    assert (H / "hardened/w.pt").exists()


def test_labels_that_mean_other_outputs_are_asked_about(harden):
    for part, seed in (("train", 0), ("test", 1)):
        write_cues(Path(f"data/{part}.csv"), 60, seed, labels=("1", "0"))
    assert "'eval.classes={0: 1, 1: 0}'" in harden(code=2).stderr
    harden("eval.classes={0: 1, 1: 0}")
    x, y = cues(40, 2)
    assert (load(H)(x).argmax(1) == y).float().mean() > 0.9


def test_no_gain_is_called_that_and_fails_every_gate(toughen, harden):
    gate = "--require", "robust=0", "--allow-doubt"
    said = harden("train.lr=1e-9", "train.epochs=1", *gate, code=1)
    assert "no better than the original" in said.stdout and "no-gain" in said.stderr
    assert "no-gain" in toughen("eval", H, "eval.suite=pgd", *gate, code=1).stderr
    with pytest.raises(GateFailure, match="no-gain"):
        require(H, robust=0)
    (words,) = [words for words in commands_in(H) if words[0] == "harden"]
    assert "train.epochs=3" in words and "train.lr=1e-9" in words
    toughen(*words, "train.lr=0.05", "--out", "longer")
    assert gain(Path("longer")) > 0.4


def test_a_budget_that_cannot_be_learnt_is_named_first_with_one_that_can(toughen, harden):
    said = harden("threat.eps=3", "train.lr=auto", "train.epochs=30").output
    assert "threat.eps=" in said.partition("epoch 1")[0] and "budget-too-large" in codes(H)
    (words,) = commands_in(H)
    toughen(*words, "--out", "less")
    assert "budget-too-large" not in codes(Path("less")) and gain(Path("less")) > 0.3


def test_the_step_on_a_clean_cost_holds_it(toughen, harden):
    for part, n, seed in (("train", 400, 0), ("test", 100, 1)):
        x, y = cues(n, seed)
        x[..., 4:] += torch.randn(n, 1, 1)
        write_cues(Path(f"data/{part}.csv"), n, seed, samples=(x, y))
    harden("train.anchor=0")
    (words,) = [words for words in commands_in(H) if "train.max_clean_drop=3" in words]
    toughen(*words, "--out", "held")
    cost = [
        found["before"]["clean"]["accuracy"] - found["clean"]["accuracy"]
        for found in map(results, (H, Path("held")))
    ]
    assert cost[1] < 0.06 < cost[0]


def test_a_command_that_was_cut_short_ends_with_the_same_files(harden, monkeypatch):
    harden("train.lr=auto", "train.max_clean_drop=5")
    whole = torch.load("h/hardened/w.pt")
    shutil.rmtree(H)
    with monkeypatch.context() as patch:
        patch.setattr(hardening, "TOLERANCE", -1)
        assert "weren't kept" in harden("train.lr=auto", "train.max_clean_drop=5", code=2).stderr
    assert not (H / "hardened").exists()
    assert "Resuming" in harden("train.lr=auto", "train.max_clean_drop=5").output
    torch.testing.assert_close(torch.load("h/hardened/w.pt"), whole, rtol=0, atol=0)


def test_a_gate_with_a_fixed_folder_takes_new_weights(toughen, harden):
    gate = "audit", *MODEL, *QUICK[:2], "--out", A, "--require", "robust=0.6"
    toughen(*gate, "--overwrite", code=1)
    harden()
    (A / "notes.txt").write_text("mine")
    shutil.copy("h/hardened/w.pt", "w.pt")
    assert "--overwrite" in toughen(*gate, code=2).stderr
    toughen(*gate, "--overwrite")
    assert results(A)["robust"] == results(H)["robust"] and (A / "notes.txt").exists()
    assert "same command" in toughen("audit", *MODEL, "--out", H, "--overwrite", code=2).stderr
    require(H, robust=0.6)


def test_the_baseline_of_ones_own_weights_is_the_model_as_it_came(toughen, model):
    keys = "data.path=data", "model=net.py:Net", "model.weights=w.pt", "train.augment=[]"
    toughen("run", "timeseries/folder", *keys, *QUICK, "method.beta=null", "--baseline", "--out", H)
    x = cues(8, 1)[0]
    torch.testing.assert_close(load(H / "baseline")(x), model(x))
    assert results(H / "baseline")["training"] is None and gain(H) > 0.4


@pytest.mark.slow
def test_ones_own_hardened_run_exports_quietly(toughen, harden, capfd):
    harden()
    said = toughen("export", H, "--format", "onnx")
    assert said.stderr == "" and capfd.readouterr().err == ""
