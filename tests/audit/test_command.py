import json

import pytest
import torch
from PIL import Image

from helpers import table, write_ucr
from toughen.core import load

QUICK = ["eval.eps=[]", "eval.suite=pgd"]


def results_of(folder):
    return json.loads((folder / "results.json").read_text("utf-8"))


@pytest.fixture
def digits(net, tmp_path):
    """A model of ten outputs, and images of 3 and 7. Output 5 lies just behind output 7."""
    for name, level in (("3", 20), ("7", 200)):
        (tmp_path / "d" / name).mkdir(parents=True)
        for n in range(3):
            Image.new("L", (8, 8), level + n).save(tmp_path / "d" / name / f"{n}.png")
    weight, bias = torch.zeros(10, 1), torch.full((10,), -5.0)
    weight[3], weight[7], bias[3], bias[7], bias[5] = -1, 1, 0.5, -0.5, 0.27
    torch.save({"weight": weight, "bias": bias}, tmp_path / "w.pt")
    return [net, tmp_path / "d", f"model.weights={tmp_path}/w.pt", *QUICK]


def test_a_subset_of_the_classes_is_attacked_with_all_outputs(toughen, digits, tmp_path):
    out = tmp_path / "run"
    said = toughen("audit", *digits, "--out", out, "--require", "robust=0.9", code=1).stderr
    results = results_of(out)
    assert (results["clean"]["correct"], results["robust"]["correct"]) == (6, 3)
    assert {row["attacked"] for row in table((out / "samples.csv").read_text())} == {"3", "5"}
    for note in ("adapter image", "8 × 8 in RGB", "10 outputs by number", "threat is linf"):
        assert note in said and note in " ".join(results["data"]["notes"])

    assert "Attacking" not in toughen("audit", *digits, "--out", out).stderr
    toughen("eval", out, "threat.eps=0")
    assert results_of(out)["evaluations"][-1]["robust"]["correct"] == 6
    (row,) = table(toughen("predict", out, tmp_path / "d" / "7" / "0.png").stdout)
    assert row["label"] == "7" and len(load(out).class_names) == 10
    (tmp_path / "d" / "7" / "0.png").unlink()
    assert "data has changed" in toughen("eval", out, code=2).stderr
    assert "trains nothing" in toughen("audit", *digits, "train.epochs=1", code=2).stderr


def test_one_label_may_stand_for_several_outputs(toughen, digits, tmp_path):
    out = tmp_path / "run"
    toughen("audit", *digits, "eval.classes={7: [5, 7]}", "--out", out)
    toughen("eval", out)
    assert [e["robust"]["correct"] for e in results_of(out)["evaluations"]] == [6, 6]
    assert load(out)(torch.rand(1, 3, 8, 8)).shape == (1, 9)


def test_without_labels_the_models_answers_stand_in(toughen, digits, tmp_path):
    out = tmp_path / "run"
    toughen("audit", digits[0], digits[1] / "7", *digits[2:], "--out", out)
    (evaluation,) = results_of(out)["evaluations"]
    assert (evaluation["clean"]["correct"], evaluation["robust"]["correct"]) == (3, 0)
    assert evaluation["labelled"] is False
    toughen("eval", out, f"data.path={digits[1]}")
    assert results_of(out)["evaluations"][-1]["clean"]["correct"] == 6


def test_eval_holds_samples_out_only_from_the_run_that_learnt_from_them(toughen, run, tmp_path):
    keys = ["timeseries/folder", "model.widths=[8]", f"model.weights={run}/model.safetensors"]
    for name, n in (("TEST", 24), ("TRAIN", 4)):
        path, out = tmp_path / "data" / f"Waves_{name}.tsv", tmp_path / name
        toughen("eval", *keys, *QUICK, f"data.path={path}", "--out", out)
        assert results_of(out)["clean"]["n"] == n
    toughen("eval", tmp_path / "TRAIN")
    assert results_of(tmp_path / "TRAIN")["evaluations"][-1]["clean"]["n"] == 4


def test_a_run_folder_serves_as_the_model(toughen, run, tmp_path):
    toughen("audit", run, tmp_path / "data" / "Waves_TEST.tsv", *QUICK, "--out", tmp_path / "out")
    assert results_of(tmp_path / "out")["clean"] == results_of(run)["clean"]


def test_an_audit_attacks_the_test_split_unless_all_are_asked_for(toughen, net, tmp_path):
    data = write_ucr(tmp_path / "data")
    (data / "Waves_TEST.tsv").write_text(
        "".join((data / "Waves_TEST.tsv").read_text().splitlines(keepends=True)[:10])
    )
    command = ["audit", net, data, *QUICK, "eval.classes=[a,b]"]
    for name, keys, n in (("test", [], 10), ("all", ["data.split=all"], 34)):
        toughen(*command, *keys, "--out", tmp_path / name)
        toughen("eval", tmp_path / name)
        for evaluation in results_of(tmp_path / name)["evaluations"]:
            doubts = {warning["code"] for warning in evaluation["warnings"] if warning["doubt"]}
            assert (evaluation["clean"]["n"], "training-split" in doubts) == (n, name == "all")
