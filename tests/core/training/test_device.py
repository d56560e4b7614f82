"""A step must never wait for a device, and must survive being replayed."""

import threading

import pytest
import torch
from torch import nn

from dispatch import Tape, crossings
from helpers import METHODS, same_weights, small_cnn, waves
from modalities import SETTINGS, command
from toughen.adapters.shared.files.cache import CachedSamples
from toughen.core import ABNN, FDCR, L2, Batch, FastAT, FreeLB, LInf, Progress, fit, history_of
from toughen.core.runs.workflow import checked_trainer, read_plan
from toughen.core.runtime.precision import tf32
from toughen.core.speedups.bfloat16 import falls_to_float16
from toughen.core.training import replay
from toughen.core.training.stepping import Stepper

CASES = {name: {"method": name} for name in METHODS} | {
    "fdcr": {"method": {"name": "fdcr", "layer": "5", "weighting": "learned", "steps": 2}},
    "atas": {"method": {"name": "atas", "warmup": 0}},
    "awp": {"method": "fast-at", "awp": 0.01},
    "elle": {"method": "fast-at", "elle": 100, "elle_adaptive": True},
    "sgd": {"method": "fast-at", "optimizer": "sgd", "accumulate": 2, "clip": 1, "average": 0.9},
    "l2": {"method": "fast-at", "threat": L2(1.0)},
    "channels": {"method": "auto", "threat": LInf([0.1, 0.2], ([-9, -8], [9, 8]))},
}
# These draw a number on the host, which involves no device.
ON_THE_HOST = {
    "aat": {"_local_scalar_dense in draw"},
    "awp": {"_local_scalar_dense in record"},
}


class Said(Progress):
    def __init__(self):
        self.lines = []

    def say(self, text):
        self.lines.append(text)


def trained(name, **keys):
    (x, y), model = waves(48), small_cnn()
    settings = {"threat": LInf(0.2), "epochs": 2, "batch_size": 8, "validation": 0}
    settings |= {"eps_warmup": 1} | CASES[name] | keys
    if name == "abnn":
        settings["method"] = ABNN(substitute=small_cnn(seed=1))
    return fit(model.double(), (x.double(), y), axes="CT", **settings)


@pytest.fixture
def crossed(monkeypatch):
    """What the steps after the first, which makes constants and moments, did amiss."""
    found, plain = set(), Stepper.step

    def step(self, batches, number):
        with crossings(found if number else set()):
            return plain(self, batches, number)

    monkeypatch.setattr(Stepper, "step", step)
    return found


@pytest.mark.parametrize("name", CASES)
def test_a_step_neither_reads_the_device_nor_copies_from_the_host(crossed, name):
    trained(name, epochs=1, batch_size=24)
    assert crossed == ON_THE_HOST.get(name, set())


@pytest.mark.slow
@pytest.mark.parametrize("adapter", SETTINGS)
@pytest.mark.parametrize("method", ["auto", "vfat-ws", "fdcr"])
def test_nor_does_it_on_any_modality(crossed, tmp_path, adapter, method):
    recipe, *keys = command(adapter, tmp_path)
    keys += [f"method={method}", "train.epochs=2", "train.validation=0"]
    plan = read_plan(recipe, keys + (["method.steps=1"] if method == "fdcr" else []), Progress())
    checked_trainer(plan).run(plan.train)
    assert not crossed


def test_a_step_that_does_is_seen(crossed):
    class Chatty(FastAT):
        def loss(self, model, batch):
            self.seen = torch.tensor([batch.y.sum().item()]).tolist()
            return super().loss(model, batch)

    trained("fast-at", method=Chatty(), epochs=1)
    assert crossed == {
        f"{name} in loss" for name in ("_local_scalar_dense", "lift_fresh", "tolist")
    }


@pytest.fixture
def taped(monkeypatch):
    monkeypatch.setitem(replay.CAPTURES, "cpu", Tape.capture)
    monkeypatch.setattr(Tape, "replays", 0)


@pytest.mark.parametrize("name", ["auto", "trades", "vfat-ws", "fgsm-pgk", "sgd", "channels"])
def test_a_replay_follows_the_budget_the_rate_and_the_batch(taped, name):
    plain, said = trained(name), Said()
    replayed = trained(name, graph=True, progress=said)
    assert not said.lines and Tape.replays == (4 if name == "sgd" else 10)
    torch.testing.assert_close(replayed.state_dict(), plain.state_dict(), atol=1e-5, rtol=1e-4)
    for ours, theirs in zip(history_of(replayed), history_of(plain), strict=True):
        assert (ours["forward"], ours["backward"]) == (theirs["forward"], theirs["backward"])
        assert ours["loss"] == pytest.approx(theirs["loss"], rel=1e-5)


def test_a_step_that_a_replay_would_freeze_stays_plain(taped):
    said = Said()
    assert same_weights(trained("smoothing", graph=True, progress=said), trained("smoothing"))
    assert len(said.lines) == 1 and "isn't replayed" in said.lines[0]


def test_without_cuda_the_graph_is_declined():
    trained("standard", graph=True, progress=(said := Said()))
    assert said.lines == ["The step isn't replayed as a CUDA graph: that needs a CUDA device."]


@pytest.mark.parametrize("optimizer", ["adamw", "muon", "sgd"])
@pytest.mark.parametrize("tuning", ["rule", "off"])
def test_a_first_step_that_isnt_finite_changes_nothing(optimizer, tuning):
    class Late(FastAT):
        def begin_epoch(self, model, stage):
            self.factor = torch.nan if stage.epoch == 1 else 1
            self.state = {key: value.clone() for key, value in model.state_dict().items()}

        def loss(self, model, batch):
            loss, metrics = super().loss(model, batch)
            return loss * self.factor, metrics

    with pytest.warns(UserWarning, match="6 steps were skipped"):
        model = trained("fast-at", method=(method := Late()), optimizer=optimizer, tuning=tuning)
    torch.testing.assert_close(method.state, small_cnn().double().state_dict(), atol=0, rtol=0)
    assert all(weight.isfinite().all() for weight in model.parameters())


@pytest.mark.slow
def test_clips_are_loaded_beside_the_step_before(monkeypatch, tmp_path):
    recipe, *keys = command("video", tmp_path)
    keys += ["method=standard", "train.epochs=1", "train.validation=0", "train.batch_size=2"]
    plan, threads, read = read_plan(recipe, keys, Progress()), [], CachedSamples._read
    monkeypatch.setattr(
        CachedSamples, "_read", lambda *a: threads.append(threading.current_thread()) or read(*a)
    )
    (ahead := checked_trainer(plan)).run(plan.train)
    assert sum(t is not threading.main_thread() for t in threads) == len(plan.train) // 2 - 1 > 0
    monkeypatch.setattr(CachedSamples, "prefetch", lambda *_: None)
    (plain := checked_trainer(plan)).run(plan.train)
    assert same_weights(ahead.model, plain.model)


@pytest.mark.parametrize("allowed", [True, False])
def test_both_kinds_of_tf32_flag_stay_in_step(monkeypatch, allowed):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    cudnn, matmul = torch.backends.cudnn, torch.backends.cuda.matmul

    def flags():
        older = cudnn.allow_tf32, matmul.allow_tf32, torch.get_float32_matmul_precision()
        return (*older, cudnn.conv.fp32_precision, matmul.fp32_precision)

    before, newer = flags(), "tf32" if allowed else "ieee"
    with tf32(allowed):
        assert flags() == (allowed, allowed, "high" if allowed else "highest", newer, newer)
        with cudnn.flags(enabled=False):
            assert not cudnn.enabled
    assert flags() == before


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.lstm, self.head, self.cudnn = nn.LSTM(2, 4, 2, dropout=0.5), nn.Linear(4, 3), []
        self.steps = nn.Identity()

    def forward(self, x):
        self.cudnn.append(torch.backends.cudnn.enabled)
        return self.head(self.steps(self.lstm(x.permute(2, 0, 1))[0].transpose(0, 1)).mean(1))


@pytest.mark.parametrize(
    "method", [FreeLB(LInf(0.1)), FDCR(LInf(0.1), layer="steps", layer_axes="TC")]
)
def test_passes_that_share_their_dropout_do_without_cudnn(method):
    model, (x, y) = Recurrent(), waves(4)
    method(model, Batch(x, y, axes="CT"))
    assert not any(model.cudnn[-2:]) and torch.backends.cudnn.enabled


def test_recurrent_layers_stay_in_float32_on_cuda():
    models = Recurrent(), small_cnn()
    found = [falls_to_float16(m, torch.device(kind)) for m in models for kind in ("cuda", "cpu")]
    assert found == [True, False, False, False]
