"""The sweep and its limits, signs of a wrong setup, and the gate."""

import json

import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from helpers import Linear, codes, labelled_by, splitting_threat, worst_margin
from toughen.core import Certify, Corruptions, GateFailure, LInf, ToughenError, evaluate, require
from toughen.core.evaluation.suites.standard import Fast


class Peaks(nn.Module):
    """The clean gradient leads to a low peak, and the opposite corner holds a higher one."""

    def forward(self, x):
        along = x.mean(1)
        margin = -1 + 8 * (-along).clamp(0, 0.1) + 30 * (along - 0.15).relu()
        return torch.stack([torch.zeros_like(margin), margin], 1)


def around_zero(n=40, size=6):
    return -0.01 - 0.01 * torch.rand(n, size), torch.zeros(n, dtype=torch.long)


def test_the_sweep_finds_a_peak_that_the_gradient_leads_away_from():
    result = evaluate(Peaks(), around_zero(), LInf(0.3))
    found = result.convergence
    assert result.robust.correct == 0 and found.broken == found.searched == 40
    assert found.converged and 0 < found.passes <= found.allowed


def test_running_out_of_passes_while_samples_break_is_a_doubt():
    result = evaluate(Peaks(), around_zero(200), LInf(0.3), effort=0.02)
    assert result.robust.correct > 0 and not result.convergence.converged
    assert "effort-exhausted" in codes(result) and not result.trusted


def test_a_non_concave_model_gets_a_gradient_free_share():
    class Rippled(nn.Module):
        """Fine ripples hide a slope that only large moves reveal."""

        def forward(self, x):
            margin = -1 + 3.2 * x.mean(1) + 0.12 * (400 * x).sin().mean(1)
            return torch.stack([torch.zeros_like(margin), margin], 1)

    records = evaluate(Rippled(), around_zero(8, 40), LInf(0.3)).attacks
    (cascade,) = (record for record in records if record.name == "cascade")
    assert cascade.forward - cascade.backward > 100


def test_a_linear_model_costs_few_passes():
    model = Linear((20,), 5)
    x, y = labelled_by(model, (20,), 200)
    result = evaluate(model, (x, y), splitting_threat(LInf, model, x, y))
    assert result.convergence.broken == 0
    assert sum(record.forward + record.backward for record in result.attacks) < 40 * 200


def test_no_model_costs_more_than_the_cap(monkeypatch):
    class Noisy(Linear):
        def forward(self, x):
            return super().forward((x + 0.01 * torch.randn_like(x)).round(decimals=1))

    monkeypatch.setattr(Fast, "cap", 1000)
    model = Noisy((20,), 5)
    result = evaluate(model, labelled_by(model, (20,), 50), LInf(0.01))
    assert sum(record.forward + record.backward for record in result.attacks) < 1200 * 50
    assert "effort-exhausted" in codes(result)


@pytest.mark.slow
@pytest.mark.as_shipped
def test_a_published_network_leaves_what_far_longer_attacks_leave(real_data):
    """AutoAttack and a long search leave 289 of the first 300 too, and the first ascents 291."""
    if not (folder := real_data / "reference").is_dir():
        pytest.skip("needs reference/ with Wong & Kolter's network")
    model = nn.Sequential(
        *(nn.Conv2d(1, 16, 4, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 4, 2, 1), nn.ReLU()),
        *(nn.Flatten(), nn.Linear(1568, 100), nn.ReLU(), nn.Linear(100, 10)),
    )
    model.load_state_dict(load_file(folder / "mnist-wong-kolter.safetensors"))
    with np.load(folder / "mnist_test.npz") as file:
        x, y = torch.tensor(file["x"]).view(-1, 1, 28, 28) / 255, torch.tensor(file["y"])
    result = evaluate(model, (x[:300], y[:300]), LInf(0.1, (0, 1)))
    assert result.robust.correct == 289 and not result.warnings


@pytest.fixture
def padded():
    model, valid = Linear((2, 9), 3), torch.arange(9) < torch.randint(3, 9, (60, 1))
    x = torch.randn(60, 2, 9) * valid[:, None]
    return model, (x, model(x).argmax(1)), valid


def test_a_mask_that_marks_padding_is_a_doubt(padded):
    model, data, valid = padded
    assert not evaluate(model, data, LInf(0.1), mask=valid).warnings
    result = evaluate(model, data, LInf(0.1), mask=~valid)
    assert codes(result) == {"inverted-mask"} and not result.trusted


def test_a_threat_that_can_change_nothing_is_a_doubt(padded):
    model, (x, y), valid = padded
    for result in (
        evaluate(model, (x, y), LInf(0.1), mask=valid & False),
        evaluate(model, (x[:1], y[:1]), LInf(0.1, support=torch.zeros(9))),
    ):
        assert codes(result) == {"nothing-to-perturb"} and not result.trusted


def test_a_budget_in_other_units_is_named():
    model, x = Linear((30,), 3), torch.randint(256, (40, 30)).float() - 128
    found = [
        evaluate(model, (inputs, model(inputs).argmax(1)), LInf(eps))
        for inputs, eps in ((x, 8 / 255), (x + 0.5, 8 / 255), (x, 8), (x / 255, 1e-5))
    ]
    assert [codes(r) for r in found] == [
        {"budget-below-resolution"},
        {"budget-units"},
        set(),
        set(),
    ]
    assert [result.trusted for result in found] == [False, False, True, True]


def test_a_certificate_counts_only_if_it_covers_the_threat():
    model, threat = Linear((16,), 2), LInf(0.1)
    x, y = labelled_by(model, (16,), 40)
    result = evaluate(model, (x, y), threat, suite=Certify(0.3, 300))
    assert result.threat["eps"] == pytest.approx(0.4) and result.robust.correct > 0
    assert result.survived.equal(result.radii >= 0.4)
    assert (worst_margin(model, x, y, threat)[result.survived] < 0).all()


class Rounding(Linear):
    def forward(self, x):
        return super().forward(x.round(decimals=2))


@pytest.mark.usefixtures("brief_square")
def test_the_gate_holds_a_result_in_python():
    data = labelled_by(Linear((12,), 3), (12,), 100)
    sound, doubted = (evaluate(kind((12,), 3), data, LInf(0.02)) for kind in (Linear, Rounding))
    require(sound, robust=0.7, clean=0.9)
    with pytest.raises(GateFailure, match=r"0\.99 is required"):
        require(sound, robust=0.99)
    with pytest.raises(AssertionError, match=r"may be too high \(discontinuous"):
        require(doubted, robust=0.7)
    require(doubted, robust=0.7, allow_doubt=True)
    require(doubted, clean=0.9)
    harmless = Corruptions({"none": lambda batch, *_: batch})
    with pytest.raises(GateFailure, match="no attack"):
        require(evaluate(Linear((12,), 3), data, LInf(9), suite=harmless), robust=0.5)
    for wrong in ({}, {"robust": 70}, {"robust": "0.7"}):
        with pytest.raises(ToughenError, match=r"from 0 to 1|must be a number"):
            require(sound, **wrong)


def test_the_commands_gate_fails_on_doubt_unless_allowed(toughen, run):
    gate = ("eval", run, "--require", "robust=0.5")
    toughen(*gate)
    require(run, robust=0.5)
    assert "effort-exhausted" in toughen(*gate, "eval.effort=0.0001", code=1).stderr
    toughen(*gate, "eval.effort=0.0001", "--allow-doubt")
    assert json.loads((run / "run.json").read_text("utf-8"))["recipe"]["eval"]["effort"] == 1
