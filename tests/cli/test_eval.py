import json
import os

import pytest
import torch
from safetensors.torch import load_file

from helpers import table, write_ucr
from toughen.core import PGD, load
from toughen.core.evaluation.suites import standard


def results_of(folder):
    return json.loads((folder / "results.json").read_text("utf-8"))


def test_evaluations_add_up_and_other_threats_stay_out_of_the_headline(toughen, run):
    before, samples = results_of(run), (run / "samples.csv").read_text()
    toughen("eval", run, "threat.eps=5", "eval.limit=6", "eval.suite=[pgd,fast]")
    after = results_of(run)
    assert after["evaluations"][0] == before["evaluations"][0]
    assert [
        (e["suite"], e["robust"]["n"], e["robust"]["correct"]) for e in after["evaluations"][1:]
    ] == [("pgd", 6, 0), ("fast", 6, 0)]
    assert after["robust"] == before["robust"] and (run / "samples.csv").read_text() == samples
    assert "can't change" in toughen("eval", run, "train.epochs=1", code=2).stderr


@pytest.mark.slow
def test_the_headline_is_each_samples_worst_case(toughen, tiny, tmp_path, monkeypatch):
    out = tmp_path / "run"
    monkeypatch.setattr(standard, "PGD", lambda *_, **__: PGD(1, 1e-3, random_start=False))
    toughen(
        "run",
        *tiny,
        "method=standard",
        "train.epochs=20",
        "threat.eps=2",
        "eval.suite=pgd",
        "--out",
        out,
    )
    weak = results_of(out)["robust"]["correct"]
    toughen("eval", out, "eval.suite=fast", "eval.limit=10")
    assert weak - 10 <= results_of(out)["robust"]["correct"] < weak
    toughen("eval", out, "eval.suite=[fast,pgd]")
    results = results_of(out)
    assert results["robust"]["correct"] == 0 < results["evaluations"][-1]["robust"]["correct"]
    assert {row["survived"] for row in table((out / "samples.csv").read_text())} == {"0"}
    toughen("eval", out, "--require", "robust=0.3", code=1)


def test_a_curve_saved_inputs_and_transfer_in_a_copy(toughen, run, tmp_path):
    out = tmp_path / "copy"
    toughen(
        "eval",
        run,
        "threat.eps=0.5",
        "eval.eps=[0.1,1]",
        "eval.save_adversarial=true",
        f"eval.transfer={run}",
        "--out",
        out,
    )
    assert len(results_of(run)["evaluations"]) == 1
    evaluation = results_of(out)["evaluations"][1]
    assert [point["eps"] for point in evaluation["curve"]] == [0.1, 0.5, 1]
    assert "transfer" in {attack["name"] for attack in evaluation["attacks"]}
    saved = load_file(out / "evaluations" / "2.safetensors")
    assert torch.equal(
        load(out)(saved["adversarial"]).argmax(1) == saved["labels"], saved["survived"]
    )


def test_other_classes_are_refused(toughen, run, tmp_path):
    other = write_ucr(tmp_path / "other", names=("a", "c"))
    assert "trained on a, b" in toughen("eval", run, f"data.path={other}", code=2).stderr


def test_the_gate_uses_the_lower_end_of_the_interval(toughen, run):
    robust = results_of(run)["robust"]
    low = robust["interval"][0]
    assert low + 0.01 < robust["accuracy"]
    toughen("eval", run, "--require", f"robust={low - 0.01}")
    assert (
        "Failed: robust" in toughen("eval", run, "--require", f"robust={low + 0.01}", code=1).stderr
    )
    assert "from 0 to 1" in toughen("eval", run, "--require", "robust=70", code=2).stderr


MINE = """
from torch import nn
def net(width: int = 2):
    return nn.Sequential(nn.Flatten(), nn.Linear(24, width))
"""


@pytest.fixture
def own(tiny, tmp_path):
    (tmp_path / "mine.py").write_text(MINE)
    weights = tmp_path / "weights.pt"
    return [
        "eval",
        *tiny[:2],
        f"model={tmp_path}/mine.py:net",
        f"model.weights={weights}",
        "--out",
        tmp_path / "out",
    ], weights


@pytest.mark.usefixtures("brief_square")
def test_ones_own_constant_model_fails_the_gate(toughen, own, tmp_path):
    command, weights = own
    torch.save(
        {
            "state_dict": {
                "module.1.weight": torch.zeros(2, 24),
                "module.1.bias": torch.tensor([0.0, 1]),
            }
        },
        weights,
    )
    assert "constant" in toughen(*command, "eval.eps=[]", "--require", "robust=0.1", code=1).stderr
    assert results_of(tmp_path / "out")["robust"]["accuracy"] == 0.5
    assert "no sign of robustness" in (tmp_path / "out" / "report.html").read_text("utf-8")


def test_unfit_weights_are_refused_and_a_pickle_is_not_run(toughen, own, tiny, tmp_path):
    class Planted:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    command, weights = own
    torch.save({"1.weight": torch.zeros(3, 24)}, weights)
    assert "it lacks 1.bias; shapes differ in 1.weight" in toughen(*command, code=2).stderr
    torch.save({"1.weight": Planted()}, weights)
    assert "more than tensors" in toughen(*command, code=2).stderr
    assert not (tmp_path / "ran").exists()
    assert "untrained" in toughen("eval", *tiny, code=2).stderr


def test_another_file_is_evaluated_whole_and_training_samples_are_named(toughen, run, tmp_path):
    lines = (tmp_path / "data" / "Waves_TRAIN.tsv").read_text().splitlines()
    (tmp_path / "only_b.tsv").write_text("\n".join(lines[1::2]))
    shown = toughen("eval", run, f"data.path={tmp_path}/only_b.tsv").stdout
    assert "12 of the 12 samples are in the model's training data" in shown
    first, second = results_of(run)["evaluations"]
    assert second["clean"]["per_class"] == [[0, 0], [12, 12]]
    assert not second["headline"] and not first["warnings"]


def test_changed_data_or_an_edited_model_is_refused(toughen, run, tmp_path):
    recipe = (run / "recipe.yaml").read_text()
    (run / "recipe.yaml").write_text(recipe.replace("cosines: 8", "cosines: 4"))
    assert "edited after training" in toughen("eval", run, code=2).stderr
    (run / "recipe.yaml").write_text(recipe)
    write_ucr(tmp_path / "data", n=26)
    assert "data has changed" in toughen("eval", run, code=2).stderr


@pytest.mark.slow
def test_the_gate_judges_the_samples_just_evaluated(toughen, tiny, tmp_path):
    toughen("run", *tiny, "train.epochs=20", "eval.limit=2", "--out", tmp_path / "run")
    toughen("eval", tmp_path / "run", "--require", "clean=0.6", code=1)
    toughen("eval", tmp_path / "run", "eval.limit=null", "--require", "clean=0.6")


@pytest.mark.parametrize("file", ["run.json", "results.json", "metrics.jsonl", "model.safetensors"])
def test_a_damaged_file_is_named(toughen, run, file):
    (run / file).write_text("[]" if file.endswith("json") else "{")
    assert file in toughen("eval", run, code=2).stderr


@pytest.mark.slow
def test_no_other_suite_passes_a_model_that_falls_to_its_own_threat(toughen, tiny, tmp_path):
    out, keys = tmp_path / "run", ["method=standard", "threat.eps=2", "train.epochs=20"]
    toughen("run", *tiny, *keys, "eval.limit=8", "eval.effort=0.05", "--out", out)
    for suite in (
        ["corruptions", "eval.only=drift"],
        ["certify", "eval.sigma=0.01", "eval.draws=99"],
    ):
        command = ["eval", out, f"eval.suite={suite[0]}", *suite[1:], "--require"]
        assert "as low as 0.0000" in toughen(*command, "robust=0.1", code=1).stderr
        toughen(*command, "clean=0.5")
    said = toughen("eval", out, "threat=burst", "eval.suite=[pgd,certify]").stdout
    assert "a burst of 10% of the steps, moved by 2" in said and "set eval.sigma" in said
