"""Each kind of model comes in the same way from Python and from the command line."""

import json
import runpy
from functools import partial
from types import SimpleNamespace
from urllib.error import HTTPError

import joblib
import numpy as np
import peft
import pytest
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC
from torch import nn

from corpora import plain_logits, save_model, untrained
from helpers import table
from toughen.core import (
    Batch,
    BlackBox,
    Forecast,
    LInf,
    ToughenError,
    Typos,
    evaluate,
    fit,
    logits,
    open_model,
)
from toughen.core.models import throttle

pytestmark = pytest.mark.filterwarnings("ignore:.*torch.jit")

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(20, 1, 6)).astype("f")
Y = (X.sum((1, 2)) > 0).astype(int)
NETWORK = """\
import torch

def network():
    found = torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(6, 2, bias=False))
    found[1].weight.data = torch.tensor([[-1.0] * 6, [1.0] * 6])
    return found

def score(rows):
    return rows.sum((1, 2))[:, None] * [-1, 1]
"""


def saved(kind, folder):
    """The name of a model of this kind, which answers by the sign of a series' sum."""
    (file := folder / "net.py").write_text(NETWORK)
    network, x = runpy.run_path(str(file))["network"]().eval(), torch.from_numpy(X)
    match kind:
        case "network" | "score":
            return f"{file}:{kind}"
        case "torchscript.pt":
            torch.jit.trace(network, x).save(folder / kind)
        case "pickled.pt":
            torch.save(network, folder / kind)
        case "at most four.pt2":
            shapes = ({0: torch.export.Dim("batch", max=4)},)
            program = torch.export.export(network, (x[:3].clone(),), dynamic_shapes=shapes)
            torch.export.save(program, folder / kind)
        case "one at a time.onnx":
            torch.onnx.export(network, (x[:1],), folder / kind, dynamo=False)
        case "estimator.joblib":
            estimator = LogisticRegression().fit(X[:, 0], Y)
            estimator.coef_[:], estimator.intercept_[:] = 1, 0
            joblib.dump(estimator, folder / kind)
    return str(folder / kind)


KINDS = ["network", "score", "torchscript.pt", "pickled.pt", "at most four.pt2"]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize("kind", [*KINDS, "one at a time.onnx", "estimator.joblib"])
def test_python_and_the_command_line_give_the_true_verdicts(toughen, tmp_path, kind):
    name, out = saved(kind, tmp_path), tmp_path / "run"
    np.savez(tmp_path / "data.npz", x=X, y=Y)
    holds = (np.abs(X.sum((1, 2))) > 6 * 0.3).tolist()
    assert 5 < sum(holds) < 15
    keys = {"queries": 200} if kind in ("score", "estimator.joblib") else {}
    typed = [f"model.{key}={value}" for key, value in keys.items()]
    audit = ["threat.eps=0.3", "eval.eps=[]", *typed, "--out", out]
    toughen("audit", name, tmp_path / "data.npz", *audit)
    rows = table((out / "samples.csv").read_text("utf-8"))
    assert [row["survived"] == "1" for row in rows] == holds
    for model in (open_model(name, **keys) if keys else name, out):
        assert evaluate(model, (X, Y), LInf(0.3)).survived.tolist() == holds


@pytest.mark.parametrize("kind", ["network", "torchscript.pt", "pickled.pt"])
def test_a_model_is_trained_and_transferred_from_by_its_name(tmp_path, kind):
    name, x = saved(kind, tmp_path), torch.from_numpy(X)
    trained = fit(name, (X, 1 - Y), method="standard", epochs=30, lr=0.3, validation=0)
    assert (trained(x).argmax(1).numpy() != Y).mean() > 0.8
    assert open_model(name)(x).argmax(1).tolist() == Y.tolist()
    found = evaluate(trained, (X, 1 - Y), LInf(0.01), suite="pgd", transfer=name)
    assert "transfer" in [attack.name for attack in found.attacks]


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_an_audit_takes_the_output_that_is_named(planned, tmp_path):
    class Two(nn.Module):
        def forward(self, x):
            scores = x.sum((1, 2))[:, None] * torch.tensor([-1.0, 1.0])
            return -scores, 2 * scores

    file, x = tmp_path / "two.onnx", torch.from_numpy(X)
    torch.onnx.export(Two(), (x[:1],), file, output_names=["sign", "size"], dynamo=False)
    np.savez(tmp_path / "data.npz", x=X, y=Y)
    _, model = planned(file, tmp_path / "data.npz", "model.output=size")
    assert model(x).argmax(1).tolist() == Y.tolist()


def test_a_key_that_a_file_does_not_take_is_named(tmp_path):
    with pytest.raises(ToughenError, match=r"querys.*queries"):
        open_model(saved("pickled.pt", tmp_path), querys=100)


@pytest.mark.parametrize("parameter", ["signal", "signals", "rows"])
def test_a_function_of_samples_is_one_whatever_it_calls_them(planned, tmp_path, parameter):
    source = f"def f({parameter}):\n    return {parameter}.sum((1, 2)) > 0\n"
    (tmp_path / "f.py").write_text(source)
    np.savez(tmp_path / "data.npz", x=X, y=Y)
    _, model = planned(
        f"{tmp_path}/f.py:f", tmp_path / "data.npz", "model.class_names=[False,True]"
    )
    assert model(torch.from_numpy(X)).argmax(1).tolist() == Y.tolist()


@pytest.mark.slow
def test_a_peft_folder_and_a_published_folder_open_by_name(tmp_path):
    base, tokenizer = untrained("bert")
    save_model(tmp_path / "base", base, tokenizer)
    three = type(base).from_pretrained(
        tmp_path / "base", num_labels=3, ignore_mismatched_sizes=True
    )
    settings = peft.LoraConfig(task_type="SEQ_CLS", r=2, init_lora_weights=False)
    (tuned := peft.get_peft_model(three, settings).eval()).save_pretrained(tmp_path / "tuned")
    texts = ["the film was good", "this plot was dull and weak"]
    expected = plain_logits(tuned, tokenizer, texts)
    model = open_model(tmp_path / "tuned")
    ids = torch.tensor([tokenizer(texts[0])["input_ids"]])
    found = logits(model, Batch(ids, torch.zeros(1).long(), torch.ones_like(ids).bool()))
    torch.testing.assert_close(found, expected[:1], atol=1e-5, rtol=0)
    data = texts, expected.argmax(1).tolist()
    assert evaluate(model, data, LInf(1e-6), suite="pgd").robust.accuracy == 1


@pytest.mark.parametrize(("last", "doubts"), [(False, []), (True, ["layout"])])
def test_a_layout_that_only_runs_is_doubted(planned, tmp_path, last, doubts):
    x = RANDOM.normal(size=(90, 3, 5)).astype("f")
    y = (x[:, 1, 0] > x[:, 2, 1]).astype(int)
    rows = (x.swapaxes(1, 2) if last else x).reshape(90, -1)
    joblib.dump(LogisticRegression().fit(rows, y), tmp_path / "m.joblib")
    np.savez(tmp_path / "data.npz", x=x, y=y)
    arguments = tmp_path / "m.joblib", tmp_path / "data.npz"
    assert [warning.code for warning in planned(*arguments)[0].warnings] == doubts
    assert not planned(*arguments, f"model.channels_last={json.dumps(last)}")[0].warnings


def test_a_receiver_may_have_any_name():
    class Net(nn.Linear):
        def forward(s, x):
            return super().forward(x)

    x, y = torch.randn(8, 3), torch.eye(2)[torch.arange(8) % 2]
    assert evaluate(Net(3, 2), (x, y), LInf(0.1), suite="pgd").clean.n == 8


def test_a_search_around_a_pairwise_svm_gives_its_own_answers():
    y = np.arange(40) % 4
    x = (4 * np.eye(4, 6)[y] + 0.3 * RANDOM.normal(size=(40, 6))).astype("f")
    search = GridSearchCV(SVC(decision_function_shape="ovo"), {"C": [1]}).fit(x, y)
    assert evaluate(BlackBox(search, queries=20), (x[:8], y[:8]), LInf(0.01)).clean.accuracy == 1


def test_a_decision_function_gives_no_probabilities():
    def decision_function(x):
        return 0.1 + 0.01 * x[:, 0] ** 2

    data = X[:, 0], np.ones(len(X), int)
    assert evaluate(BlackBox(decision_function, queries=20), data, LInf(0.1)).clean.accuracy == 1


@pytest.mark.parametrize("names", [None, ["fine", "toxic"]])
@pytest.mark.parametrize("ranked", [False, True])
def test_a_label_with_its_score_is_an_answer(names, ranked):
    def answer(text):
        best, other = ("toxic", "fine") if "rude" in text else ("fine", "toxic")
        both = [{"label": best, "score": 0.9}, {"label": other, "score": 0.1}]
        return both if ranked else both[0]

    box = BlackBox(lambda texts: list(map(answer, texts)), class_names=names)
    result = evaluate(box, (["so rude", "so kind"], ["toxic", "fine"]), Typos(1))
    assert (result.clean.accuracy, result.survived.tolist()) == (1, [False, True])


@pytest.mark.parametrize("horizon", [3, 5])
def test_a_forecast_is_the_same_with_its_channels_last(horizon):
    class Repeating(nn.Module):
        def __init__(self, time):
            super().__init__()
            self.time = time

        def forward(self, x):
            return 1.0 * x.narrow(self.time, 0, horizon)

    scales = torch.tensor([1.0, 10.0, 100.0])[:, None]
    x = scales * torch.randn(30, 3, 8)
    y, threat = x[..., :horizon] + 0.3 * scales * torch.randn(30, 3, horizon), LInf(1.2)
    task = partial(Forecast, [2.0, 9.0, 90.0])
    first = evaluate(Repeating(2), (x, y), threat, task=task(), axes="CT", suite="pgd")
    last = Repeating(1), (x.mT, y.mT), threat
    found = evaluate(*last, task=task(channels_last=True), axes="TC", suite="pgd")
    assert found.survived.equal(first.survived) and 0 < found.robust.accuracy < 1
    assert found.baseline.rmse == pytest.approx(first.baseline.rmse)
    with pytest.raises(ToughenError, match="channels_last=True"):
        evaluate(*last, task=task(), axes="TC", suite="pgd")


@pytest.fixture
def slept(monkeypatch):
    """The waits, which pass at once on a clock that nothing else moves."""
    waits = []
    clock = SimpleNamespace(sleep=waits.append, monotonic=lambda: sum(waits))
    monkeypatch.setattr(throttle, "time", clock)
    return waits


def failing(*errors):
    left = list(errors)

    def scores(x):
        if left:
            raise left.pop(0)
        return x.sum((1, 2))[:, None] * [-1, 1]

    return scores


def http(status, **headers):
    return HTTPError("", status, "", headers, None)


def test_a_service_that_fails_for_a_moment_is_asked_again(slept):
    errors = http(503), RuntimeError("HTTP 502"), TimeoutError(), http(429, **{"Retry-After": "20"})
    answers = BlackBox(failing(*errors))(torch.from_numpy(X))
    assert answers.argmax(1).tolist() == Y.tolist() and slept == [1, 2, 4, 20]


@pytest.mark.parametrize(
    ("errors", "waits"), [([http(401)], 0), ([ValueError("500 rows")], 0), ([http(503)] * 7, 6)]
)
def test_other_failures_and_lasting_ones_end_the_attack(slept, errors, waits):
    with pytest.raises(ToughenError, match="failed on 20 samples"):
        BlackBox(failing(*errors))(torch.from_numpy(X))
    assert len(slept) == waits


def test_queries_keep_to_their_rate(slept):
    box = open_model(failing(), queries_per_second=40)
    for _ in range(3):
        box(torch.from_numpy(X))
    assert slept == [0, 0.5, 0.5]
