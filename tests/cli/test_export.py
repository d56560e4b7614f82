import json
import sys
from contextlib import ExitStack
from functools import cache, partial
from pathlib import Path
from subprocess import PIPE, Popen

import pytest
import torch
from safetensors.torch import load_file, save_file

from corpora import numbered, save_model, untrained, write_reviews
from helpers import waves, write_ucr
from toughen.core import load
from toughen.core.runs import export

pytestmark = pytest.mark.slow
UNATTACKED = ["train.epochs=1", "method=standard", "threat.eps=0"]


@pytest.fixture(scope="module")
def deployed():
    """Gives an export's logits, from a process without toughen.

    The form `hf` has a process of its own, so that the others can't lean on transformers.
    """
    command = [sys.executable, Path(__file__).with_name("deployed.py")]

    @cache
    def process(is_hf):
        return stack.enter_context(Popen(command, stdin=PIPE, stdout=PIPE, text=True))

    def answers(folder, file):
        user = process(folder.name == "hf")
        print(json.dumps([str(folder), str(file)]), file=user.stdin, flush=True)
        if "answered\n" not in user.stdout:
            process.cache_clear()
            pytest.fail(f"The process that ran {folder} ended with the code {user.wait()}.")
        return load_file(folder / "answers")["logits"]

    with ExitStack() as stack:
        yield answers


def assert_exports_agree(toughen, deployed, run, forms, inputs, file):
    for form in forms:
        toughen("export", run, "--format", form)
    if isinstance(inputs, list):
        file.write_text(json.dumps(inputs))
    else:
        save_file({"x": inputs}, file)
    for form in forms:
        answers = deployed(run / form, file)
        torch.testing.assert_close(answers, load(run)(inputs), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("model", "forms"), [("model.widths=[4, 8]", ["onnx", "pt2"]), ("model=lstm", ["onnx"])]
)
def test_series_of_any_length(toughen, deployed, tmp_path, model, forms):
    keys = [f"data.path={write_ucr(tmp_path / 'data')}", model, *UNATTACKED]
    toughen("run", "timeseries/folder", *keys, "--out", tmp_path / "run")
    series = waves(5, channels=1, steps=37)[0]
    assert_exports_agree(toughen, deployed, tmp_path / "run", forms, series, tmp_path / "x")
    assert b"site-packages" not in (tmp_path / "run/onnx/model.onnx").read_bytes()


@pytest.mark.parametrize(
    ("model", "forms"),
    [("bert", ["onnx", "pt2", "hf"]), ("gpt2", ["onnx", "hf"]), ("lstm", ["onnx", "pt2"])],
)
def test_texts(toughen, deployed, tmp_path, model, forms):
    name = model if model == "lstm" else save_model(tmp_path / "model", *untrained(model))
    keys = [f"data.path={write_reviews(tmp_path / 'data')}", f"model={name}", *UNATTACKED]
    toughen("run", "text/table", *keys, "eval.limit=8", "--out", tmp_path / "run")
    texts = [*numbered(5, 3)[0], "good", "very " * 40]
    assert_exports_agree(toughen, deployed, tmp_path / "run", forms, texts, tmp_path / "x")


def test_nothing_wrong_is_written_and_nothing_is_overwritten(toughen, run, monkeypatch):
    before = sorted(run.iterdir())
    assert "transformers" in toughen("export", run, "--format", "hf", code=2).stderr
    assert "--out" in toughen("export", run, "--format", "pt2", "--out", run, code=2).stderr
    monkeypatch.setitem(
        export.WRITERS, "pt2", lambda plain, *_: lambda inputs: plain(*inputs.values()) + 0.1
    )
    assert "differ" in toughen("export", run, "--format", "pt2", code=2).stderr
    assert sorted(run.iterdir()) == before


def test_an_export_replaces_the_one_before_it_and_nothing_else(toughen, run, tmp_path, monkeypatch):
    def write(name, plain, example, shapes, folder):
        (folder / name).touch()
        return lambda inputs: plain(*inputs.values())

    out = tmp_path / "out"
    for form in ("onnx", "pt2"):
        monkeypatch.setitem(export.WRITERS, form, partial(write, f"model.{form}"))
    toughen("export", run, "--format", "onnx", "--out", out)
    (out / "notes.txt").write_text("mine")
    toughen("export", run, "--format", "pt2", "--out", out)
    assert {file.name for file in out.iterdir()} == {"export.json", "model.pt2", "notes.txt"}


@pytest.mark.parametrize("model", [["model.widths=[4, 4]", "model.stride=2"], ["model=lstm"]])
def test_padded_series_export_for_every_length(toughen, tmp_path, model):
    rows = ["\t".join([str(n % 2), *[str(n % 2 + n / 50)] * (12 + n % 5)]) for n in range(20)]
    width = max(row.count("\t") for row in rows)
    rows = [row + "\tNaN" * (width - row.count("\t")) for row in rows]
    (tmp_path / "series.tsv").write_text("\n".join(rows), "utf-8")
    keys = [f"data.path={tmp_path / 'series.tsv'}", "train.epochs=1", "threat.eps=0", *model]
    toughen("run", "timeseries/folder", *keys, "--out", run := tmp_path / "run")
    toughen("export", run, "--format", "pt2")
    exported, own = torch.export.load(run / "pt2" / "model.pt2").module(), load(run)
    for steps in range(13, 17):
        x, mask = torch.randn(3, 1, steps), torch.arange(steps) < torch.tensor([[5], [8], [16]])
        torch.testing.assert_close(exported(x, mask), own(x, mask), atol=1e-4, rtol=1e-4)
