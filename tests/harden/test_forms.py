"""A hardened model comes back as it came, and its own library loads it."""

import copy
import pickle
import shutil
import zipfile
from argparse import Namespace
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
import timm
import torch
import transformers
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from timm.models._hub import save_for_hf
from torch import nn

import corpora
import media
from brittle import NET, QUICK, cues, gain, results
from toughen.core import load

X = cues(16, 5)[0]


def assert_answers_as_the_run(outputs, tolerance=1e-4):
    torch.testing.assert_close(outputs, load("h")(X), atol=tolerance, rtol=tolerance)
    assert gain(Path("h")) > 0.4


def test_a_checkpoint_keeps_its_wrapping_and_all_else_that_it_held(harden, model):
    state = {f"module.{key}": value for key, value in model.state_dict().items()}
    average = {key: value * 1 + value.is_floating_point() for key, value in state.items()}
    moments = {"zeros": [torch.zeros_like(w) for w in model.parameters()], "none": torch.zeros(0)}
    stored = {"args": Namespace(lr=0.1), "ema": average, "state_dict": state, "moments": moments}
    torch.save(stored, "w.pt")
    harden()
    back = torch.load("h/hardened/w.pt", weights_only=False, mmap=True)
    assert list(back) == list(stored) and back["args"] == stored["args"]
    torch.testing.assert_close([back["ema"], back["moments"]], [average, moments], rtol=0, atol=0)
    assert zipfile.ZipFile("h/hardened/w.pt").testzip() is None
    nn.DataParallel(model).load_state_dict(back["state_dict"])
    assert_answers_as_the_run(model(X))


def test_safetensors_keep_their_type_and_their_metadata(harden, model):
    save_file(copy.deepcopy(model).half().state_dict(), "w.safetensors", {"by": "me"})
    harden("model.weights=w.safetensors")
    with safe_open(file := "h/hardened/w.safetensors", "pt") as opened:
        assert opened.metadata() == {"by": "me"}
    assert load_file(file)["head.0.weight"].dtype == torch.half
    model.load_state_dict(load_file(file))
    assert_answers_as_the_run(model(X))


def test_a_file_from_before_torch_zipped_them_stays_so(harden, model):
    torch.save(model.state_dict(), "w.pt", _use_new_zipfile_serialization=False)
    harden()
    assert not zipfile.is_zipfile("h/hardened/w.pt")
    model.load_state_dict(torch.load("h/hardened/w.pt"))
    assert_answers_as_the_run(model(X))


@pytest.mark.parametrize(
    ("path", "file"), [("'w.pt'", "w.pt"), ("'w' + '.' + 'pt'", "state_dict.pt")]
)
def test_code_that_loads_its_own_weights_gets_that_file_back(toughen, model, path, file):
    lines = f"net = Net().requires_grad_(False)\nnet.load_state_dict(torch.load({path}))"
    Path("own.py").write_text(f"import torch\n{NET}\n{lines}")
    toughen("harden", "own.py:net", "data", *QUICK, "--out", "h")
    model.load_state_dict(torch.load(f"h/hardened/{file}"))
    assert_answers_as_the_run(model(X))


def test_a_loader_that_keeps_its_module_leaves_the_baseline_as_it_was(toughen, model):
    Path("own.py").write_text(f"{NET}\nkept = Net()\ndef net():\n    return kept")
    toughen("harden", "own.py:net", "data", "model.weights=w.pt", *QUICK, "--out", "h")
    assert gain(Path("h")) > 0.4


def layers(model):
    return nn.Sequential(model.body, model.head).eval()


def program(model, file):
    shapes = ({0: torch.export.Dim.DYNAMIC},)
    torch.export.save(torch.export.export(layers(model), (X,), dynamic_shapes=shapes), file)


WHOLE = {
    "m.jit": (
        lambda m, f: torch.jit.trace(m, X).save(f, _extra_files={"note": "x"}),
        torch.jit.load,
    ),
    "m.pt2": (program, lambda file: torch.export.load(file).module()),
    "m.pth": (lambda m, f: torch.save(layers(m), f), lambda f: torch.load(f, weights_only=False)),
    "m.pkl": (
        lambda model, file: Path(file).write_bytes(pickle.dumps(layers(model))),
        lambda file: pickle.loads(Path(file).read_bytes()),
    ),
}


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("file", WHOLE)
def test_a_whole_module_comes_back_as_one(toughen, model, file):
    save, read = WHOLE[file]
    save(model, file)
    toughen("harden", file, "data", *QUICK, "--out", "h")
    assert_answers_as_the_run(read(f"h/hardened/{file}")(X))
    if file == "m.jit":
        read(f"h/hardened/{file}", _extra_files=(extras := {"note": ""}))
        assert extras["note"] == b"x"


class Deployed(nn.Sequential):
    def forward(self, x):
        return super().forward((x - torch.full((1, 1, 8), 0.01)) / 1.01).softmax(1)


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")
@pytest.mark.parametrize("external", [False, True])
def test_an_onnx_file_keeps_its_graph_and_its_constants(toughen, model, external):
    torch.onnx.export(Deployed(model).eval(), (X[:1],), "m.onnx", dynamo=False, input_names=["x"])
    apart = {"save_as_external_data": external, "location": "m.data", "size_threshold": 64}
    onnx.save(onnx.load("m.onnx"), "m.onnx", **apart)
    toughen("harden", "m.onnx", "data", *QUICK, "--out", "h")
    assert {f.name for f in Path("h/hardened").iterdir()} == {"m.onnx", *["m.data"] * external}
    old, new = (onnx.load(file).graph for file in ("m.onnx", "h/hardened/m.onnx"))
    assert (old.node, old.input, old.output) == (new.node, new.input, new.output)
    assert all(a != b for a, b in zip(old.initializer, new.initializer, strict=True))
    session = onnxruntime.InferenceSession("h/hardened/m.onnx")
    outputs = np.vstack([session.run(None, {"x": x[None].numpy()})[0] for x in X])
    # The user puts it in the old one's place, and the run still opens.
    shutil.copytree("h/hardened", ".", dirs_exist_ok=True)
    assert_answers_as_the_run(torch.from_numpy(outputs))
    toughen("eval", "h", "eval.suite=pgd", "--require", "robust=0.5")
    toughen("harden", "h", "data", *QUICK, "--out", "twice")
    assert results(Path("twice"))["before"]["robust"] == results(Path("h"))["robust"]


@pytest.mark.slow
def test_a_transformers_folder_comes_back_with_its_config_and_its_tokenizer(toughen, tmp_path):
    network, tokenizer = corpora.untrained(id2label={0: "pos", 1: "neg"})
    network.save_pretrained(old := tmp_path / "bert", max_shard_size="8KB")
    tokenizer.save_pretrained(old)
    kept = {file.name for file in old.iterdir()}
    (old / "tf_model.h5").write_text("the old weights")
    data, out = corpora.write_reviews(tmp_path / "data"), tmp_path / "h"
    more = corpora.write_table(tmp_path / "more.csv", corpora.reviews(40, seed=3))
    keys = "threat=typos", "train.epochs=3", "train.lora=2", f"data.unlabelled={more}"
    toughen("harden", old, data, *keys, "eval.limit=4", "--out", out)
    new = out / "hardened"
    assert {file.name for file in new.iterdir()} == kept and len(kept) > 5
    assert all((new / n).read_bytes() == (old / n).read_bytes() for n in kept if "json" in n)
    back = transformers.AutoModelForSequenceClassification.from_pretrained(new)
    before, after = network.state_dict(), back.state_dict()
    change = next(after[key] - before[key] for key in before if "query.weight" in key)
    assert torch.linalg.matrix_rank(change, rtol=1e-3) == 2
    ids = tokenizer("the film was fine .", return_tensors="pt").input_ids
    torch.testing.assert_close(back(ids).logits, load(out)(ids), atol=1e-4, rtol=1e-4)


@pytest.mark.slow
def test_a_timm_folder_keeps_every_output_in_its_order(toughen, tmp_path):
    network = timm.create_model("test_resnet", num_classes=3).eval()
    names = ["red <b>", "green", "blue"]
    network.pretrained_cfg |= {"input_size": (3, 16, 16)}
    save_for_hf(network, tmp_path / "net", {"label_names": names}, safe_serialization=False)
    data, out = media.write_pictures(tmp_path / "data", n=16), tmp_path / "h"
    keys = "threat.eps=4/255", "train.epochs=12", "train.lr=0.01", "eval.eps=[]"
    said = toughen("harden", tmp_path / "net", data, *keys, "--out", out).output
    assert "held-out-late" in said
    assert {f.name for f in (out / "hardened").iterdir()} == {"config.json", "pytorch_model.bin"}
    back = timm.create_model(f"local-dir:{out / 'hardened'}", pretrained=True).eval()
    prepare = timm.data.create_transform(**timm.data.resolve_data_config(back.pretrained_cfg))
    x = torch.stack([prepare(media.Image.open(data / name / "0.png")) for name in names[::2]])
    assert back(x).argmax(1).tolist() == [0, 2]


def test_mirroring_is_left_out_where_it_changes_the_class(toughen, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    y = np.arange(40) % 2
    x = np.random.default_rng(0).integers(0, 50, (40, 8, 8, 3), dtype="u1")
    x[y == 0, :, :4] += 200
    x[y == 1, :, 4:] += 200
    np.savez("sides.npz", x_train=x[:32], y_train=y[:32], x_test=x[32:], y_test=y[32:])
    network = nn.Sequential(nn.AdaptiveAvgPool2d((1, 2)), nn.Flatten(), nn.Linear(6, 2, bias=False))
    network[2].weight.data = torch.eye(2).repeat(1, 3)
    torch.save(network, "m.pt")
    said = toughen("harden", "m.pt", "sides.npz", "adapter=image", *QUICK, "--out", "h").output
    assert "so it trains without them" in said and results(Path("h"))["clean"]["accuracy"] == 1


def test_what_cannot_come_back_is_refused_before_any_folder_is_made(toughen, harden, model):
    Path("box.py").write_text("def answer(x):\n    return x[:, 0, :2]")
    assert "gives no gradients" in toughen("harden", "box.py:answer", "data", code=2).stderr
    assert "adds layers" in harden("method=oudefend", "method.layers=[body.2]", code=2).stderr
    assert "no weight matrix" in harden("train.lora=64", code=2).stderr
    assert "there is none" in harden("train.max_clean_drop=3", "train.validation=0", code=2).stderr
    assert not Path("h").exists() and not Path("runs").exists()
