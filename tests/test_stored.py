"""What users stored with any release opens whole in this one."""

import json
import shutil

import pytest

from helpers import same_weights, table
from stored import FIXTURES, NAMES, ROOT, trust, unpacked
from toughen.core import load
from toughen.core.runs import migrate
from toughen.core.runs.folder import RunFolder
from toughen.core.runtime.files import FORMAT, read_tensors, write_tensors
from toughen.reports import write_report

FOLDERS = [FIXTURES / f"format-{n}" / name for n in range(1, FORMAT + 1) for name in NAMES]


def stored(path):
    return json.loads(path.read_text("utf-8"))


def numbers(cell):
    """CSV output puts an apostrophe before a cell that a spreadsheet would run as a formula."""
    return [float(number) for number in cell.lstrip("'").split()]


def case(folder):
    marks = [pytest.mark.slow] if folder.name == "video" else []
    return pytest.param(folder, id=f"{folder.parent.name}-{folder.name}", marks=marks)


@pytest.mark.parametrize("source", [case(folder) for folder in FOLDERS])
def test_a_stored_run_answers_as_it_did_and_takes_further_evaluations(toughen, tmp_path, source):
    folder = unpacked(source, tmp_path / "copy")
    run, expected = folder / "run", stored(folder / "expected.json")
    before = stored(run / "results.json")
    flags = trust(folder)
    names = load(run, trust=bool(flags)).class_names
    assert names == before["data"]["classes"]
    assert f"{before['robust']['accuracy']:.1%}" in write_report(run).read_text("utf-8")

    answers = table(toughen("predict", run, folder / expected["sample"], *flags).stdout)
    for now, then in zip(answers, table(expected["answers"]), strict=True):
        assert now.get("label") == then.get("label")
        for column in (column for column in then if column.startswith(("p(", "predicted"))):
            assert numbers(now[column]) == pytest.approx(numbers(then[column]), abs=2e-3)

    keys = [] if ROOT in (source / "run/run.json").read_text() else [f"data.path={folder / 'data'}"]
    suite = "square" if source.name == "black-box" else "pgd"
    toughen("eval", run, *keys, f"eval.suite={suite}", "eval.only=null", *flags)
    after = stored(run / "results.json")["evaluations"]
    assert len(after) > len(before["evaluations"])
    for then, now in zip(before["evaluations"], after, strict=False):
        assert then.items() <= now.items() and now.keys() >= after[-1].keys() - {"editable"}
    assert stored(run / "results.json")["format"] == FORMAT
    if not keys:
        further = after[len(before["evaluations"])]["clean"]
        assert (further["correct"], further["n"]) == (
            before["clean"]["correct"],
            before["clean"]["n"],
        )


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_stored_proof_still_counts_and_is_found_again(toughen, tmp_path, number):
    run = unpacked(FIXTURES / f"format-{number}" / "proof", tmp_path / "copy") / "run"
    proved = stored(run / "results.json")["verified"]
    toughen("eval", run, "eval.suite=pgd")
    assert stored(run / "results.json")["verified"] == proved and proved["correct"]
    toughen("eval", run, "eval.suite=verify")
    assert (
        stored(run / "results.json")["evaluations"][-1]["verified"]["correct"] == proved["correct"]
    )


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_stored_export_answers_as_its_run_did(toughen, tmp_path, number):
    folder = unpacked(FIXTURES / f"format-{number}" / "proof", tmp_path / "copy")
    expected, out = stored(folder / "expected.json"), tmp_path / "audit"
    keys = ["model.queries=20", "eval.eps=[]", "--out", out]
    toughen("audit", folder / "run" / "onnx", folder / expected["sample"], *keys)
    answers = [row["predicted"] for row in table((out / "samples.csv").read_text("utf-8"))]
    assert answers == [row["label"] for row in table(expected["answers"])]


@pytest.mark.parametrize("number", range(1, FORMAT + 1))
def test_a_stored_recipe_and_checkpoint_finish_their_run(toughen, tmp_path, number):
    folder = shutil.copytree(FIXTURES / f"format-{number}" / "timeseries", tmp_path / "copy")
    run = folder / "run"
    finished = load(run)
    (run / "model.safetensors").unlink()
    said = toughen("run", run / "recipe.yaml", f"data.path={folder / 'data'}", "--out", run).stderr
    assert "Resuming after epoch 3" in said and same_weights(load(run), finished)


def contents(folder):
    return {file: file.read_bytes() for file in folder.rglob("[!.]*") if file.is_file()}


@pytest.mark.parametrize("name", ["annotated", "timestamps"])
def test_format_1_is_found_again_and_repeats_nothing(toughen, tmp_path, monkeypatch, name):
    folder = unpacked(FIXTURES / "format-1" / name, tmp_path / "copy")
    monkeypatch.chdir(tmp_path)
    (tmp_path / "runs").mkdir()
    run = (folder / "run").rename(tmp_path / "runs" / "recipe-auto-0a1b2c")
    before = contents(run)
    said = toughen("run", run / "recipe.yaml").stderr
    assert "Reusing the stored results of fast" in said and list(run.parent.iterdir()) == [run]
    assert before.items() <= contents(run).items()

    toughen("eval", run, "eval.suite=fgsm")
    assert "Reusing the stored results of fast" in toughen("run", run / "recipe.yaml").stderr
    evaluations = stored(run / "results.json")["evaluations"]
    assert [(e["suite"], e["headline"]) for e in evaluations] == [("fast", True), ("fgsm", True)]


def test_an_evaluation_that_format_1_left_unfinished_goes_on(toughen, tmp_path):
    run = unpacked(FIXTURES / "format-1" / "proof", tmp_path / "copy") / "run"
    before = stored(run / "results.json")["evaluations"]
    unfinished = {"format": 1, "request": before[0]["request"], "earlier": 0}
    (run / "unfinished.json").write_text(json.dumps(unfinished))
    toughen("eval", run)
    assert len(stored(run / "results.json")["evaluations"]) == len(before)


def test_format_1_is_read_in_todays_form_and_left_as_it_is(tmp_path):
    folder = RunFolder(unpacked(FIXTURES / "format-1" / "text", tmp_path / "copy") / "run")
    before = contents(folder.path)
    for recipe in (folder.identity()["recipe"], folder.document()):
        assert recipe["task"] == {"name": "classification"} and recipe["guessed"] == []
        assert recipe["train"]["eps_scale"] == 1 and recipe["eval"]["threats"] == []
    assert {sentence["threat"] for sentence in folder.sentences()} == {"word-swaps"}
    assert contents(folder.path) == before
    kinds = {
        e["suite"]: e["kind"] for e in RunFolder(FIXTURES / "format-1/recording/run").evaluations()
    }
    assert kinds == {
        "fast": "attack",
        "unseen": "attack",
        "corruptions": "corruption",
        "certify": "proof",
    }


def test_format_1_may_spell_a_task_otherwise(tmp_path):
    run = unpacked(FIXTURES / "format-1" / "multi-label", tmp_path / "copy") / "run"
    for file in (run / "recipe.yaml", run / "run.json"):
        file.write_text(file.read_text().replace("multi-label", "multilabel"))
    assert load(run).trained_task.name == "multi-label"
    exported = {"task": {"name": "multilabel"}}
    assert migrate.audit_settings(exported) == {"task": {"name": "multi-label"}}


@pytest.mark.parametrize("name", ["recipe.yaml", "run.json", "results.json", "model.safetensors"])
def test_a_newer_format_is_refused(toughen, tmp_path, name):
    folder = shutil.copytree(FIXTURES / f"format-{FORMAT}" / "timeseries", tmp_path / "copy")
    file, newer = folder / "run" / name, {"format": FORMAT + 1}
    if file.suffix == ".safetensors":
        tensors, facts = read_tensors(file)
        write_tensors(file, tensors, facts | newer)
    elif file.suffix == ".json":
        file.write_text(json.dumps(stored(file) | newer))
    else:
        file.write_text(file.read_text().replace(f"format: {FORMAT}", f"format: {FORMAT + 1}"))
    said = toughen("eval", folder / "run", f"data.path={folder / 'data'}", code=2).stderr
    assert f"{name} has format {FORMAT + 1}" in said and "upgrade toughen" in said
