import json
import subprocess
import sys

import pytest
import torch
from safetensors.torch import load_file, save_file

from corpora import numbered, save_model, untrained, write_reviews
from helpers import waves, write_ucr
from toughen.core import load
from toughen.core.runs import export

# What a user would write, in a process of its own. It runs every export that it is given.
USER = """
import json, sys
from pathlib import Path
import torch
from safetensors.torch import load_file, save_file

for folder in map(Path, sys.argv[2:]):
    described = json.loads((folder / "export.json").read_text())
    if (folder / "tokenizer.json").exists():
        from tokenizers import Tokenizer
        texts = json.loads(Path(sys.argv[1]).read_text())
        rows = Tokenizer.from_file(str(folder / "tokenizer.json")).encode_batch(texts)
        parts = dict(input_ids="ids", attention_mask="attention_mask", token_type_ids="type_ids")
        inputs = described["export"] == "hf" or {
            name: torch.tensor([getattr(row, parts[name]) for row in rows])
            for name in described["inputs"]
        }
    else:
        inputs = load_file(sys.argv[1])
    if described["export"] == "hf":
        from transformers import AutoModelForSequenceClassification, AutoTokenizer
        model = AutoModelForSequenceClassification.from_pretrained(folder)
        assert list(model.config.id2label.values()) == described["classes"]
        tokenizer = AutoTokenizer.from_pretrained(folder)
        inputs = tokenizer(texts, padding=True, truncation=True, return_tensors="pt")
        logits = model(**inputs).logits
    elif described["export"] == "pt2":
        logits = torch.export.load(folder / "model.pt2").module()(*inputs.values())
    else:
        import onnxruntime
        session = onnxruntime.InferenceSession(folder / "model.onnx")
        logits = torch.tensor(session.run(None, {k: x.numpy() for k, x in inputs.items()})[0])
    save_file({"logits": logits.detach()}, folder / "answers")
assert not any(name.startswith("toughen") for name in sys.modules)
"""


def assert_exports_agree(toughen, run, forms, inputs, file):
    for form in forms:
        toughen("export", run, "--format", form)
    if isinstance(inputs, list):
        file.write_text(json.dumps(inputs))
    else:
        save_file({"x": inputs}, file)
    subprocess.run([sys.executable, "-c", USER, file, *(run / form for form in forms)], check=True)
    for form in forms:
        answers = load_file(run / form / "answers")["logits"]
        torch.testing.assert_close(answers, load(run)(inputs), atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize("model", ["resnet", "lstm"])
def test_series_of_any_length(toughen, tmp_path, model):
    keys = [f"data.path={write_ucr(tmp_path / 'data')}", f"model={model}", "train.epochs=1"]
    toughen("run", "timeseries/folder", *keys, "eval.eps=[]", "--out", tmp_path / "run")
    series = waves(5, channels=1, steps=37)[0]
    assert_exports_agree(toughen, tmp_path / "run", ["onnx", "pt2"], series, tmp_path / "x")


@pytest.mark.parametrize("model", ["bert", "gpt2", "lstm"])
def test_texts(toughen, tmp_path, model):
    name = model if model == "lstm" else save_model(tmp_path / "model", *untrained(model))
    keys = [f"data.path={write_reviews(tmp_path / 'data')}", f"model={name}", "train.epochs=1"]
    toughen("run", "text/table", *keys, "eval.eps=[]", "eval.limit=8", "--out", tmp_path / "run")
    forms = ["onnx", "pt2", *["hf"] * (model != "lstm")]
    texts = [*numbered(5, 3)[0], "good", "very " * 40]
    assert_exports_agree(toughen, tmp_path / "run", forms, texts, tmp_path / "x")


def test_nothing_wrong_is_written_and_nothing_is_overwritten(toughen, tiny, tmp_path, monkeypatch):
    run = tmp_path / "run"
    toughen("run", *tiny, "--out", run)
    before = sorted(run.iterdir())
    assert "transformers" in toughen("export", run, "--format", "hf", code=2).stderr
    assert "--out" in toughen("export", run, "--format", "pt2", "--out", run, code=2).stderr
    monkeypatch.setitem(
        export.WRITERS, "pt2", lambda plain, *_: lambda inputs: plain(*inputs.values()) + 0.1
    )
    assert "differ" in toughen("export", run, "--format", "pt2", code=2).stderr
    assert sorted(run.iterdir()) == before


def test_an_export_replaces_the_one_before_it_and_nothing_else(toughen, tiny, tmp_path):
    run, out = tmp_path / "run", tmp_path / "out"
    toughen("run", *tiny, "--out", run)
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
