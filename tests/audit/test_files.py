import json
import os
import pickle

import joblib
import numpy as np
import onnx.parser
import pytest
import torch
from onnx_graphs import saved
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import nn

import media
from corpora import reviews, write_table
from helpers import recordings, waves, write_ucr
from toughen.core import ToughenError, load, logits

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")


def answers(plan, model):
    return logits(model, plan.test.batch(torch.arange(len(plan.test))))


def training_series():
    x, y = waves(24, 2, 1)
    return x.double().numpy(), np.array(["a", "b"])[y]


@pytest.fixture
def series(tmp_path):
    return write_ucr(tmp_path / "d") / "Waves_TEST.tsv"


@pytest.mark.parametrize("shape", [(2, 10, 12, 3), (4, 1, 9, 9), (1, 192)])
def test_images_are_laid_out_as_a_program_declares(planned, tmp_path, shape):
    theirs = nn.Sequential(nn.Flatten(), nn.Linear(np.prod(shape[1:]), 2))
    torch.export.save(torch.export.export(theirs, (torch.rand(shape),)), tmp_path / "m.pt2")
    keys = ["model.input_mean=0.5", "model.input_std=0.25"]
    plan, model = planned(tmp_path / "m.pt2", media.write_pictures(tmp_path / "d", 3), *keys)
    x = (plan.test.batch(torch.arange(6)).x - 0.5) / 0.25
    torch.testing.assert_close(
        answers(plan, model), theirs(x.movedim(1, -1) if shape[-1] == 3 else x)
    )


def test_an_onnx_file_gives_its_side_and_needs_no_trust(toughen, tmp_path):
    graph = """<ir_version: 8, opset_import: ["": 13]>
    blue (float[1, 12, 12, 3] x) => (float[1, 3] y)
    { y = ReduceMean <axes = [1, 2], keepdims = 0> (x) }
    """
    onnx.save(onnx.parser.parse_model(graph), tmp_path / "m.onnx")
    keys = ["eval.classes=[red <b>, green, blue]", "model.queries=50", "eval.eps=[]"]
    data, out = media.write_pictures(tmp_path / "d", 2), tmp_path / "run"
    assert "12 × 12" in toughen("audit", tmp_path / "m.onnx", data, *keys, "--out", out).stderr
    assert json.loads((out / "results.json").read_text())["robust"]["correct"] == 4
    assert load(out)(torch.rand(2, 3, 12, 12)).shape == (2, 3)


@pytest.mark.parametrize("kind", ["script", "whole", "instance", "function", "builder"])
def test_a_torch_model_comes_in_any_form(planned, series, tmp_path, kind):
    source = "import torch\ntorch.manual_seed(1)\n"
    source += "instance = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(24, 2))\n"
    source += "def function(x): return instance(torch.tensor(x)).detach().numpy()\n"
    source += "def builder(): return instance\n"
    (tmp_path / "mine.py").write_text(source)
    exec(source, names := {})
    name = tmp_path / "m.pt" if kind in ("script", "whole") else f"{tmp_path}/mine.py:{kind}"
    if kind == "script":
        torch.jit.script(names["instance"]).save(name)
    elif kind == "whole":
        torch.save(names["instance"], name)
    plan, model = planned(name, series)
    expected = names["instance"](plan.test.batch(torch.arange(24)).x)
    torch.testing.assert_close(answers(plan, model).float(), expected)


@pytest.mark.slow
def test_an_sktime_estimator_comes_from_its_zip(planned, series, tmp_path):
    from sktime.classification.dummy import DummyClassifier

    DummyClassifier(strategy="constant", constant="b").fit(*training_series()).save(tmp_path / "m")
    plan, model = planned(tmp_path / "m.zip", series)
    assert plan.classes == ["a", "b"] and answers(plan, model).argmax(1).tolist() == [1] * 24


def test_a_pickle_is_loaded_only_when_typed_or_trusted(toughen, series, tmp_path):
    class Planted:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    x, y = training_series()
    file, out = tmp_path / "m.joblib", tmp_path / "run"
    fitted = make_pipeline(StandardScaler(), LogisticRegression()).fit(x[:, 0], y)
    joblib.dump(fitted, file)
    toughen("audit", file, series, "model.queries=50", "eval.eps=[]", "--out", out)
    rows = np.loadtxt(series, dtype=str)
    right = (fitted.predict(rows[:, 1:].astype(float)) == rows[:, 0]).sum()
    assert json.loads((out / "results.json").read_text())["clean"]["correct"] == right
    assert load(out, trust=True).class_names == ["a", "b"]

    file.write_bytes(pickle.dumps(Planted()))
    for command in (["eval", out], ["eval", out / "recipe.yaml"], ["audit", out, series]):
        assert "--trust" in toughen(*command, code=2).stderr
    assert "has changed since" in toughen("eval", out, "--trust", code=2).stderr
    for command in ("run", "check"):
        assert "not trained" in toughen(command, out / "recipe.yaml", "--trust", code=2).stderr
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_an_export_names_its_classes(toughen, planned, run, tmp_path):
    toughen("export", run, "--format", "pt2")
    plan, model = planned(run / "pt2", write_ucr(tmp_path / "b", names=("b",)) / "Waves_TEST.tsv")
    assert plan.classes == ["a", "b"] and plan.test.labels.unique().tolist() == [1]
    expected = load(run)(plan.test.batch(torch.arange(24)).x)
    torch.testing.assert_close(answers(plan, model), expected, atol=1e-4, rtol=1e-4)


def test_what_is_no_model_is_refused_with_the_cause(planned, series, tmp_path):
    torch.save(nn.Linear(2, 2).state_dict(), tmp_path / "w.pth")
    (tmp_path / "m.onnx").write_bytes(b"cut short")
    (tmp_path / "m.h5").write_bytes(b"other")
    causes = {
        "w.pth": "model.weights=w.pth",
        "m.onnx": "can't be loaded",
        "m.h5": "no kind of model",
    }
    for name, cause in (causes | {"gone.pkl": "There is no file"}).items():
        with pytest.raises(ToughenError, match=cause):
            planned(tmp_path / name, series)
    joblib.dump(LogisticRegression(), tmp_path / "m.pkl")
    with pytest.raises(ToughenError, match="isn't a fitted classifier"):
        planned(tmp_path / "m.pkl", write_table(tmp_path / "a.csv", reviews(4)))


def test_a_table_is_read_by_the_names_of_an_estimators_features(planned, tmp_path):
    table = recordings(2, 20)
    fitted = LogisticRegression().fit(table[["flow", "heat"]], table["label"])
    joblib.dump(fitted, tmp_path / "m.pkl")
    table.to_csv(tmp_path / "d.csv", index=False)
    keys = ["adapter=timeseries", "threat.eps={heat: 0.5, flow: 0.1}"]
    plan, model = planned(tmp_path / "m.pkl", tmp_path / "d.csv", *keys)
    found = [plan.classes[n] for n in answers(plan, model).argmax(1)]
    assert found == list(fitted.predict(table[["flow", "heat"]])) and len(set(found)) == 2
    assert plan.recipe.values["threat"]["eps"] == [0.1, 0.5]


def test_a_model_that_declares_nothing_is_tried_flat_and_in_grey(toughen, tmp_path):
    layer, out = nn.Linear(256, 2), tmp_path / "run"
    layer.load_state_dict(
        {"weight": torch.eye(2, 1).expand(2, 256).flip(0), "bias": torch.tensor([84.0, 0])}
    )
    torch.jit.script(layer).save(tmp_path / "m.pt")
    data = media.write_pictures(tmp_path / "d", 2)
    said = toughen(
        "audit", tmp_path / "m.pt", data, "threat.eps=0.2", "eval.eps=[]", "--out", out
    ).stderr
    assert "16 × 16 in grey" in said and "each sample flattened" in said
    toughen("eval", out, "threat.eps=0", "--trust")
    evaluations = json.loads((out / "results.json").read_text())["evaluations"]
    assert [e["robust"]["correct"] for e in evaluations] == [0, 4]


@pytest.mark.parametrize("form", ["onnx", "pt2"])
@pytest.mark.parametrize("shape", [(1, 1, 64), (64, 1)])
def test_a_flat_image_among_axes_of_one_is_square(planned, tmp_path, shape, form):
    theirs = nn.Sequential(nn.Flatten(), nn.Linear(64, 2))
    if form == "onnx":
        source = f"(float{[1, *shape]} x) => (float[1,2] y) {{ f = Flatten(x) y = Gemm(f, w, b) }}"
        file = saved(tmp_path, source, {"w": theirs[1].weight.data.T, "b": theirs[1].bias.data})
    else:
        file = tmp_path / "m.pt2"
        torch.export.save(torch.export.export(theirs, (torch.rand(1, *shape),)), file)
    plan, model = planned(file, media.write_pictures(tmp_path / "d", 3))
    x = plan.test.batch(torch.arange(6)).x
    assert x.shape[1:] == (1, 8, 8)
    torch.testing.assert_close(answers(plan, model), theirs(x))
