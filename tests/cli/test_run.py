import json
import shutil

import pytest
from filelock import FileLock

from helpers import same_weights, table, write_ucr
from toughen.cli.display import Display
from toughen.core import ToughenError, load


def results_of(folder):
    return json.loads((folder / "results.json").read_text("utf-8"))


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_a_run_leaves_files_that_agree_with_each_other(toughen, tiny, tmp_path):
    out = tmp_path / "run"
    shown = toughen("run", *tiny, "train.epochs=20", "eval.eps=null", "--out", out)
    results, samples = results_of(out), table((out / "samples.csv").read_text())
    assert results["format"] == 2 and results["data"]["classes"] == ["a", "b"]
    assert (results["data"]["train"], results["data"]["test"]) == (24, 24)
    assert results["clean"]["correct"] == sum(r["label"] == r["predicted"] for r in samples) > 20
    assert results["robust"]["correct"] == sum(r["survived"] == "1" for r in samples)
    assert results["robust"] == results["evaluations"][0]["robust"]
    assert results["cost"]["train_seconds"] > 0 < results["cost"]["eval_seconds"]
    assert len((out / "metrics.jsonl").read_text().splitlines()) == 20
    assert f"{results['robust']['accuracy']:.1%}" in shown.stdout
    assert "\x1b" not in shown.output and "Training" in shown.stderr

    model = load(out)
    assert not model.training and model.class_names == ["a", "b"]
    again = tmp_path / "again"
    toughen("run", out / "recipe.yaml", "eval.eps=[]", "--out", again)
    assert same_weights(load(again), model)


@pytest.mark.slow
def test_an_interrupted_run_resumes_to_the_same_weights(toughen, tiny, tmp_path, monkeypatch):
    def interrupt(self, metrics):
        if metrics["epoch"] == 3:
            raise KeyboardInterrupt

    toughen("run", *tiny, "--out", tmp_path / "whole")
    with monkeypatch.context() as patch:
        patch.setattr(Display, "epoch", interrupt)
        toughen("run", *tiny, "--out", tmp_path / "cut", code=130)
    assert "hasn't finished" in toughen("eval", tmp_path / "cut", code=2).stderr
    assert "Resuming after epoch 3" in toughen("run", *tiny, "--out", tmp_path / "cut").stderr
    assert same_weights(load(tmp_path / "cut"), load(tmp_path / "whole"))


def test_nothing_overwrites_a_run(toughen, tiny, tmp_path):
    out = tmp_path / "run"
    toughen("run", *tiny, "--out", out)
    before = contents(out)
    for change, named in (
        ("method=vat", "method.name is auto"),
        ("seed=1", "seed"),
        ("eval.limit=3", "eval.limit"),
    ):
        assert named in toughen("run", *tiny, change, "--out", out, code=2).stderr
    with FileLock(out / ".lock"):
        assert "Another process" in toughen("run", *tiny, "--out", out, code=2).stderr
    assert "isn't a run folder" in toughen("run", *tiny, "--out", tmp_path / "data", code=2).stderr
    assert "Training" not in toughen("run", *tiny, "--out", out).stderr
    test_file = tmp_path / "data" / "Waves_TEST.tsv"
    test_file.write_text(test_file.read_text().replace("0.", "1.", 1))
    assert "data differed" in toughen("run", *tiny, "--out", out, code=2).stderr
    assert contents(out) == before


@pytest.mark.slow
def test_default_folders_differ_by_recipe(toughen, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for method in ("standard", "fast-at", "standard"):
        toughen("run", *tiny, f"method={method}", "train.epochs=1", "eval.suite=pgd")
    assert sorted(f.name[:-7] for f in (tmp_path / "runs").iterdir()) == [
        "folder-fast-at",
        "folder-standard",
    ]


@pytest.mark.parametrize(
    ("override", "extra_row", "message"),
    [
        ("train.epocs=2", "", "Did you mean epochs?"),
        ("data.path=nowhere", "", "There is no file or folder"),
        ("data.path=", "", "data.path has no value"),
        ("seed=0", "a\t1\t2\n", "is ragged: line 25"),
        ("seed=0", "c" + "\t1" * 24 + "\n", "lacks: 'c' (1 samples)"),
        ("threat.bounds=[0,1]", "", "Inputs range from"),
        ("threat.eps=-1", "", "eps must be"),
        ("method.reach=0", "", "In method: reach must be above 0"),
        ("threat.eps=[0.1,0.2]", "", "the data has 1 channels"),
        ("threat.bounds=[-5,inf]", "", "finite"),
        ("seed=" + "9" * 23, "", "seed is"),
        ("model.channels=3", "", "can't run on inputs shaped"),
        ("method={name: fdcr, weighting: band, band: [0.51, 0.52]}", "", "Widen the band"),
        ("eval.transfer=nowhere", "", "isn't a run folder"),
    ],
)
def test_a_mendable_fault_gives_one_message_and_no_folder(
    toughen, tiny, tmp_path, override, extra_row, message
):
    with (tmp_path / "data" / "Waves_TEST.tsv").open("a") as file:
        file.write(extra_row)
    for command in (["run", "--out", tmp_path / "run"], ["check"]):
        errors = toughen(*command, *tiny, override, code=2).stderr
        assert message in errors and errors.count("Error:") == 1
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_one_file_is_split_and_the_report_says_so(toughen, tiny, tmp_path):
    out = tmp_path / "run"
    toughen("run", *tiny, f"data.path={tmp_path}/data/Waves_TRAIN.tsv", "--out", out)
    assert results_of(out)["clean"]["per_class"][0][1] == 2
    assert "stratified split with seed 0" in (out / "report.html").read_text("utf-8")
    toughen("eval", out, "seed=5")
    assert results_of(out)["evaluations"][1]["headline"]


@pytest.mark.slow
def test_predict_gives_the_labels_of_samples_csv_with_or_without_a_label_column(
    toughen, tiny, tmp_path
):
    data, out = write_ucr(tmp_path / "signs", names=("-1", "1", "=1+1")), tmp_path / "run"
    toughen("run", *tiny, f"data.path={data}", "train.epochs=30", "--out", out)
    expected = [row["predicted"] for row in table((out / "samples.csv").read_text())]
    assert set(expected) == {"-1", "1", "'=1+1"}
    bare = tmp_path / "bare.csv"
    lines = (data / "Waves_TEST.tsv").read_text().splitlines()
    bare.write_text("\n".join(",".join(line.split("\t")[1:]) for line in lines))
    labelled = shutil.move(data / "Waves_TEST.tsv", tmp_path)
    shutil.rmtree(data)
    rows = table(toughen("predict", out, labelled, bare).stdout)
    assert [row["label"] for row in rows] == expected * 2
    assert [row["p(1)"] for row in rows[:24]] == [row["p(1)"] for row in rows[24:]]
    assert sum(float(rows[0][f"p({name})"]) for name in ("-1", "1", "=1+1")) == pytest.approx(
        1, abs=1e-5
    )


MINE = """
from pathlib import Path
from torch import nn
Path(__file__).with_name("imported").touch()
class Net(nn.Sequential):
    def __init__(self, classes, steps, width=4):
        super().__init__(nn.Flatten(), nn.Linear(steps, width), nn.Linear(width, classes))
"""


def test_a_run_that_names_code_opens_only_with_trust(toughen, tiny, tmp_path):
    code, out = tmp_path / "mine.py", tmp_path / "run"
    code.write_text(MINE)
    recipe = [*tiny[:3], f"model={code}:Net", "model.width=7", "--out", out]
    toughen("run", *recipe)
    code.write_text(MINE + "# Changed.\n")
    (tmp_path / "imported").unlink()
    assert "--trust" in toughen("eval", out, code=2).stderr
    with pytest.raises(ToughenError, match="trust=True"):
        load(out)
    assert not (tmp_path / "imported").exists()
    assert load(out, trust=True)[1].weight.shape == (7, 24)
    assert "files differed" in toughen("run", *recipe, code=2).stderr


def test_a_newer_format_is_refused(run):
    identity = run / "run.json"
    identity.write_text(identity.read_text().replace('"format": 2', '"format": 3'))
    with pytest.raises(ToughenError, match="upgrade toughen"):
        load(run)


def test_ls_cp_and_check(toughen, tiny, tmp_path):
    assert "timeseries/demo" in toughen("ls").stdout
    copy = tmp_path / "mine.yaml"
    toughen("cp", "timeseries/folder", copy)
    assert "exists already" in toughen("cp", "timeseries/demo", copy, code=2).stderr
    assert "Did you mean timeseries/demo" in toughen("run", "timeseries/dmeo", code=2).stderr
    shown = toughen("check", copy, tiny[1]).stdout
    assert "1 × 24 (axes CT)" in shown and "ε = 0.07" in shown and "epochs: 150" in shown


@pytest.mark.slow(first=True)
def test_the_demo_shows_a_standard_model_falling_and_a_defended_one_holding(toughen, tmp_path):
    for method in ("standard", "fast-at"):
        keys = [f"method={method}", "eval.eps=[]", "eval.effort=0.05"]
        toughen("run", "timeseries/demo", *keys, "--out", tmp_path / method)
    standard, defended = results_of(tmp_path / "standard"), results_of(tmp_path / "fast-at")
    assert standard["clean"]["accuracy"] > 0.9 < defended["clean"]["accuracy"]
    assert standard["robust"]["accuracy"] < 0.35 and defended["robust"]["accuracy"] > 0.65


@pytest.mark.slow
@pytest.mark.parametrize(("name", "epochs"), [("BasicMotions", 15), ("JapaneseVowels", 4)])
def test_the_folder_recipe_learns_real_sets_of_several_channels(
    toughen, real_data, tmp_path, name, epochs
):
    folder = real_data / "ucr" / name
    toughen(
        "run",
        "timeseries/folder",
        f"data.path={folder}",
        f"train.epochs={epochs}",
        "model.widths=[32, 32]",
        "eval.suite=fgsm",
        "eval.eps=[]",
        "--out",
        tmp_path,
    )
    assert results_of(tmp_path)["clean"]["accuracy"] > 0.9
    predicted = table(toughen("predict", tmp_path, folder / f"{name}_TEST.ts").stdout)
    samples = table((tmp_path / "samples.csv").read_text())
    assert [row["label"] for row in predicted] == [row["predicted"] for row in samples]
    assert name != "BasicMotions" or samples[0]["label"] == "Standing"
