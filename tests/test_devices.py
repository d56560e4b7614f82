"""The key `device`, on fake GPUs."""

import json
from contextlib import contextmanager
from unittest.mock import MagicMock

import pytest
import torch
from fake_device import fake_device
from torch import nn

from helpers import small_cnn, waves
from toughen.core import (
    FGSM,
    L1,
    BlackBox,
    LInf,
    Regression,
    ToughenError,
    evaluate,
    fit,
    load,
    open_model,
)
from toughen.core.models.modes import evaluating
from toughen.core.training.replay import capture_cuda

GPUS = ["cuda:1", "mps:0"]
X = torch.randn(8, 6, generator=torch.Generator().manual_seed(0))
PGD = "eval.suite={name: pgd, steps: 1}"


def network():
    return nn.Sequential(nn.Linear(6, 5), nn.ReLU(), nn.Linear(5, 3))


def answered(model):
    return X, model(X).argmax(1)


@pytest.mark.parametrize(
    ("fault", "planted"),
    [
        ("mixed", lambda x: x + torch.arange(6)),
        ("NumPy", lambda x: x + x.detach().numpy().sum()),
        ("float64", lambda x: x.double().float()),
    ],
)
def test_the_fake_device_finds_a_planted_fault(fault, planted):
    model = network()
    model.register_forward_pre_hook(lambda _, inputs: planted(*inputs))
    data = answered(model)
    with pytest.raises(ToughenError, match=fault), fake_device("mps:0"):
        evaluate(model, data, LInf(0.1), suite="pgd", device="mps")


@pytest.mark.parametrize("name", GPUS)
@pytest.mark.parametrize("suite", ["verify", "corruptions", "box", "regression"])
def test_a_gpu_gives_the_verdicts_of_the_cpu_and_the_model_comes_back(name, suite):
    model = network()
    data, given, keys = answered(model), model, {"suite": suite, "effort": 0.1}
    if suite == "corruptions":
        given = nn.Sequential(nn.Flatten(), model)
        data, keys = (X[:, None], data[1]), keys | {"axes": "CT"}
    elif suite == "box":
        given, keys = BlackBox(model, queries=50), {}
    elif suite == "regression":
        given, keys = nn.Sequential(model, nn.Linear(3, 1)), {"suite": FGSM(), "effort": 0.1}
        data, keys = (X, given(X).detach()), keys | {"task": Regression(tolerance=0.02)}
    expected, address = evaluate(given, data, LInf(0.3), **keys), model[0].weight.data_ptr()
    with fake_device(name) as gpu:
        found = evaluate(given, data, LInf(0.3), device=name, **keys)
        assert "linear" in gpu.used and model[0].weight.is_cpu
    assert found.survived.equal(expected.survived) and model[0].weight.data_ptr() == address


@pytest.mark.parametrize("key", ["transfer", "attacker"])
def test_a_second_model_joins_the_first_and_goes_back(key):
    model, second = network(), network()
    data = answered(model)
    with fake_device("cuda:1"):
        result = evaluate(model.to("cuda:1"), data, LInf(0.1), suite="pgd", **{key: second})
        assert result.clean.accuracy == 1 and model[0].weight.is_cuda and second[0].weight.is_cpu


@pytest.mark.filterwarnings("ignore:By the last epoch")
@pytest.mark.parametrize("name", GPUS)
@pytest.mark.parametrize(
    "keys",
    [
        {"method": "fgsm-pgk", "elle": 1, "elle_adaptive": True},
        {"method": "trades", "threat": L1(0.5), "awp": 0.01},
        {"method": "ibp"},
    ],
    ids=lambda keys: keys["method"],
)
def test_fit_leaves_a_model_on_its_gpu(name, keys):
    with fake_device(name):
        model = fit(small_cnn().to(name), waves(16), epochs=1, **{"threat": LInf(0.1), **keys})
        assert {str(weight.device) for weight in model.parameters()} == {name}


def test_an_optimiser_that_has_stepped_follows_the_model():
    model = network()
    optimizer = torch.optim.Adam(model.parameters(), fused=True)
    model(X).sum().backward()
    optimizer.step()
    with fake_device("cuda:0"):
        fit(model, answered(model), method="standard", epochs=1, optimizer=optimizer, device="cuda")
        assert all(t.is_cuda for state in optimizer.state.values() for t in state.values())


@pytest.mark.parametrize("device", ["gpu", "cuda:-1", "meta", "cuda:64", "cpu:x"])
def test_a_device_that_is_unknown_or_absent_is_refused(toughen, tiny, device):
    with pytest.raises(ToughenError, match=f"^device (is|must be) .*{device}"):
        evaluate(network(), (X, X[:, 0].long().abs()), LInf(0.1), device=device)
    assert "Error: device " in toughen("check", *tiny, f"device={device}", code=2).output


def test_mps_refuses_weights_in_float64():
    with fake_device("mps:0"), pytest.raises(ToughenError, match=r"float64.*device=cpu"):
        fit(network().double(), answered(network()), method="standard", device="mps")


@pytest.mark.parametrize("name", GPUS)
def test_a_run_from_a_gpu_is_reused_where_there_is_none(toughen, tiny, tmp_path, name):
    out, device = tmp_path / "run", f"device={name}"
    command = ["run", *tiny, "train.epochs=1", PGD, "eval.limit=4", "--out", out]
    data = min((tmp_path / "data").rglob("*TEST*"))
    with fake_device(name) as gpu:
        toughen(*command, device)
        gpu.used.clear()
        there = toughen("predict", out, data, device).stdout
        assert "linear" in gpu.used
        assert str(next(load(out, device=name).parameters()).device) == name
    used = json.loads((out / "results.json").read_text("utf-8"))["versions"]["device"]
    assert used in ("A fake GPU", "mps")
    assert "Reusing the stored results" in toughen(*command).output
    assert toughen("predict", out, data).stdout == there


def test_predict_runs_without_tf32(toughen, run, tmp_path):
    seen = set()
    with nn.modules.module.register_module_forward_hook(
        lambda *_: seen.add(torch.backends.cudnn.conv.fp32_precision)
    ):
        toughen("predict", run, min((tmp_path / "data").rglob("*TEST*")))
    assert seen == {"ieee"}


class Placed(nn.Module):
    """It holds a plain tensor, and makes another on its input's device."""

    def __init__(self):
        super().__init__()
        self.scale = torch.full((6,), 2.0)

    def forward(self, x):
        return x * self.scale + torch.arange(6, device=x.device)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm = nn.LSTM(1, 3, batch_first=True)

    def forward(self, x):
        return self.lstm(x[..., None])[0][:, -1]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("form", ["pt2", "traced", "scripted"])
def test_a_saved_graph_runs_on_any_device(tmp_path, form):
    def saved(model):
        file = tmp_path / f"{type(model).__name__}.{'pt2' if form == 'pt2' else 'pt'}"
        if form == "pt2":
            torch.export.save(torch.export.export(model, (X,)), file)
        else:
            (torch.jit.trace(model, X) if form == "traced" else torch.jit.script(model)).save(file)
        torch.testing.assert_close((found := open_model(file))(X), model(X))
        return found

    # Unlike a fake device, this one is seen inside TorchScript too.
    assert saved(Placed()).to("meta")(X.to("meta")).is_meta
    recurrent = saved(Recurrent().eval())
    with fake_device("cuda:0"), evaluating(recurrent.to("cuda")):
        assert not torch.backends.cudnn.enabled  # It gives no gradient in eval mode.


def test_a_failed_graph_capture_gives_the_stream_back(monkeypatch):
    streams = ["the caller's"]

    @contextmanager
    def made_current(stream):
        streams.append(stream)
        before = len(streams) - 1
        try:
            yield
        finally:
            del streams[before:]

    @contextmanager
    def failing(_, __, stream, **___):
        streams.append(stream)
        yield
        raise RuntimeError("the capture was invalidated")

    for name in ("CUDAGraph", "Stream", "current_stream"):
        monkeypatch.setattr(torch.cuda, name, MagicMock())
    monkeypatch.setattr(torch.cuda, "stream", made_current)
    monkeypatch.setattr(torch.cuda, "graph", failing)
    with pytest.raises(RuntimeError, match="invalidated"):
        capture_cuda(dict, [])
    assert streams == ["the caller's"]
