"""What only a GPU can show. These tests name it, since the others run on the CPU."""

import json

import pytest
import torch

from helpers import same_weights, small_cnn, waves
from modalities import SETTINGS, command
from toughen.core import LInf, Progress, evaluate, fit, load

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA device")


@pytest.mark.parametrize("adapter", SETTINGS)
def test_each_adapter_trains_and_meets_every_suite_on_cuda(toughen, tmp_path, adapter):
    out, suites = tmp_path / "run", "eval.suite=[fast,unseen,corruptions,certify]"
    keys = [
        "method=vfat-ws",
        "train.epochs=3",
        "train.precision=bf16",
        "eval.limit=4",
        "device=cuda",
    ]
    toughen("run", *command(adapter, tmp_path), *keys, suites, "eval.draws=50", "--out", out)
    results = json.loads((out / "results.json").read_text("utf-8"))
    assert results["versions"]["device"] == torch.cuda.get_device_name()
    assert all(weight.isfinite().all() for weight in load(out).parameters())


def test_verdicts_on_cuda_are_those_of_the_cpu():
    model, data, threat = small_cnn(), waves(96, seed=1), LInf(0.3)
    fit(model, waves(96), threat=LInf(0.1), epochs=10, batch_size=16, device="cuda")
    on_cuda, on_cpu = (evaluate(model, data, threat, device=device) for device in ("cuda", "cpu"))
    assert on_cuda.robust.correct > 0 and (on_cuda.survived != on_cpu.survived).sum() <= 1


def test_a_batch_too_large_for_cuda_is_split():
    class Hungry(torch.nn.Sequential):
        def forward(self, x):
            total = torch.cuda.get_device_properties(x.device).total_memory
            torch.empty(total * (len(x) > 8), dtype=torch.uint8, device=x.device)
            return super().forward(x)

    model = Hungry(*small_cnn())
    with pytest.warns(UserWarning, match="pieces"):
        fit(model, waves(), threat=LInf(0.1), epochs=1, batch_size=48, validation=0, device="cuda")
    assert not same_weights(model.cpu(), small_cnn())


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two CUDA devices")
def test_a_model_trains_on_the_second_gpu_and_stays_there():
    model = fit(small_cnn().to("cuda:1"), waves(), threat=LInf(0.1), epochs=2, graph=True)
    assert {weight.device.index for weight in model.parameters()} == {1}


def test_a_step_that_waits_for_the_device_trains_on_the_usual_stream():
    model, stream = small_cnn().cuda(), torch.cuda.current_stream()
    model.register_forward_pre_hook(lambda _, inputs: torch.cuda.synchronize())
    fit(model, waves(), threat=LInf(0.1), epochs=1, batch_size=8, graph=True)
    assert torch.cuda.current_stream() == stream and not same_weights(model.cpu(), small_cnn())


@pytest.mark.parametrize("method", ["auto", "trades"])
def test_a_cuda_graph_is_captured_and_trains_as_the_plain_step_does(method):
    class Said(Progress):
        def say(self, text):
            said.append(text)

    said, shares = [], []
    for graph in (False, True):
        torch.manual_seed(0)
        model, keys = small_cnn().cuda(), {"epochs": 8, "batch_size": 16, "eps_warmup": 0.3}
        fit(
            model, waves(256), method=method, threat=LInf(0.1), graph=graph, progress=Said(), **keys
        )
        shares.append(evaluate(model, waves(256, seed=1), LInf(0.1)).robust.accuracy)
    assert [text for text in said if "CUDA graph" in text] == []
    assert shares[0] > 0.6 and shares[1] == pytest.approx(shares[0], abs=0.1)
