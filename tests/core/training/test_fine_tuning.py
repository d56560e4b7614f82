"""The anchor, the limit on the clean cost, the probe and LoRA, through `fit`."""

import copy

import pytest
import torch
from torch import nn

from brittle import cues, trained
from toughen.core import LInf, ToughenError, fit, history_of
from toughen.core.task import kl

pytestmark = pytest.mark.filterwarnings("ignore:The last weights:UserWarning")
THREAT = LInf(0.25)


@pytest.fixture
def model(tmp_path):
    return trained(tmp_path)


def blurred(n, seed):
    """The stronger cue is now wrong on a sixth of the samples, so robustness costs accuracy."""
    x, y = cues(n, seed)
    x[..., 4:] += torch.randn(n, 1, 1, generator=torch.Generator().manual_seed(seed + 99))
    return x, y


def accuracy(model, data):
    return float((model(data[0]).argmax(1) == data[1]).float().mean())


def test_the_anchor_holds_the_clean_answers(model):
    data, shifts = blurred(200, 0), []
    for anchor in (0, 10):
        tuned = fit(copy.deepcopy(model), data, threat=THREAT, lr=0.02, anchor=anchor, validation=0)
        shifts.append(kl(model(data[0]), tuned(data[0])).mean())
    assert shifts[1] < shifts[0] / 3


@pytest.mark.parametrize(("points", "epochs"), [(0, 1), (3, 2), (3, 20), (8, 20)])
def test_the_clean_drop_holds_on_the_validation_data(model, points, epochs):
    data, held_out = blurred(300, 0), blurred(200, 1)
    keys = {"threat": THREAT, "lr": 0.05, "validation": held_out, "epochs": epochs}
    before, free = accuracy(model, held_out), fit(copy.deepcopy(model), data, **keys)
    fit(model, data, max_clean_drop=points, **keys)
    assert accuracy(free, held_out) < before - points / 100 <= accuracy(model, held_out) + 1e-6
    assert history_of(model)[-1]["validation"]["pressure"] > 0


def test_the_limit_needs_a_validation_split(model):
    with pytest.raises(ToughenError, match="validation split, and there is none"):
        fit(model, cues(20, 0), threat=THREAT, max_clean_drop=3, validation=0)


def test_the_probe_follows_the_scale_of_the_weights():
    rates = []
    for scale in (1, 100):
        torch.manual_seed(0)
        model = nn.Sequential(nn.Flatten(), nn.Linear(8, 2, bias=False))
        model[1].weight.data /= scale
        x, y = cues(200, 0)
        fit(model, (scale * x, y), threat=LInf(0.25 * scale), lr="auto", epochs=2)
        rates.append(history_of(model)[0]["probe"]["lr"])
    assert rates[0] == pytest.approx(100 * rates[1], rel=0.1)


def test_lora_changes_each_matrix_by_its_rank_and_leaves_no_trace(model):
    before = copy.deepcopy(model)
    fit(model, cues(100, 0), threat=THREAT, lr=0.02, lora=3)
    assert list(model.state_dict()) == list(before.state_dict())
    assert type(model.head[0]) is nn.Linear and all(w.requires_grad for w in model.parameters())
    change = model.head[0].weight - before.head[0].weight
    assert torch.linalg.matrix_rank(change, rtol=1e-4) == 3
    with pytest.raises(ToughenError, match="no weight matrix wider than 64"):
        fit(model, cues(100, 0), threat=THREAT, lora=64)
