"""The suite `verify`, against enumeration and closed forms."""

import itertools
import json
import re

import numpy as np
import pytest
import torch
from scipy.optimize import linprog
from torch import nn
from unaided import Unaided

from helpers import NORMS, Linear, codes, labelled_by, splitting_threat, table, waves, worst_margin
from toughen.adapters import image, timeseries
from toughen.core import (
    L1,
    L2,
    Batch,
    BlackBox,
    GateFailure,
    LInf,
    ToughenError,
    Verify,
    evaluate,
    fit,
    history_of,
    require,
)
from toughen.core.verification import cascade
from toughen.core.verification.branching import scheduling


def tiny(seed=0):
    torch.manual_seed(seed)
    layers = [nn.Linear(3, 3), nn.ReLU(), nn.Linear(3, 3), nn.ReLU(), nn.Linear(3, 3)]
    model = nn.Sequential(*layers).requires_grad_(False)
    for layer in layers[::2]:
        layer.weight.normal_()
    return model


def lowest_margin(model, x, label, eps):
    """A linear program for each pattern of active units and each rival."""
    layers = [(m.weight.double().numpy(), m.bias.double().numpy()) for m in model[::2]]
    box, lowest = [(value - eps, value + eps) for value in x.tolist()], np.inf
    for pattern in itertools.product([0, 1], repeat=6):
        slope, offset, rows, limits = np.eye(3), np.zeros(3), [], []
        for (weight, bias), on in zip(layers, np.reshape(pattern, (2, 3)), strict=False):
            slope, offset = weight @ slope, weight @ offset + bias
            rows.append((1 - 2 * on)[:, None] * slope)
            limits.append((2 * on - 1) * offset)
            slope, offset = on[:, None] * slope, on * offset
        slope, offset = layers[2][0] @ slope, layers[2][0] @ offset + layers[2][1]
        for rival in {0, 1, 2} - {label}:
            found = linprog(
                slope[label] - slope[rival], np.vstack(rows), np.hstack(limits), bounds=box
            )
            if found.status:
                break
            lowest = min(lowest, found.fun + offset[label] - offset[rival])
    return lowest


@pytest.mark.slow
def test_the_verdicts_are_those_of_enumerating_every_activation_pattern():
    by_branching = [0, 0]
    for seed in (1, 2):
        model = tiny(seed)
        x, y = labelled_by(model, (3,), 16)
        result = evaluate(model, (x, y), LInf(0.8), suite=Unaided(steps=0, workers=1))
        truth = [lowest_margin(model, row, int(c), 0.8) > 0 for row, c in zip(x, y, strict=True)]
        assert result.proved.tolist() == result.survived.tolist() == truth
        by_branching[0] += result.stages[-1].proved
        by_branching[1] += result.stages[-1].broken
    assert all(by_branching)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("bounds", [None, (0, 1)])
def test_a_linear_model_is_proved_as_far_as_its_closed_form(norm, bounds):
    model = Linear((2, 8), 4)
    x, y = labelled_by(model, (2, 8), 40, unit=True)
    mask = (torch.arange(8) < 5 + torch.arange(40)[:, None] % 4)[:, None].expand_as(x)
    threat = splitting_threat(norm, model, x, y, bounds, mask)
    threat = threat.at(0.97 * threat.eps)
    result = evaluate(model, (x, y), threat, suite="verify", mask=mask, eps=[threat.eps / 2])
    assert result.proved.equal(worst_margin(model, x, y, threat, mask) < 0)
    assert result.proved.equal(result.survived) and 0 < result.verified.correct < 40
    nearer = worst_margin(model, x, y, threat.at(threat.eps / 2), mask) < 0
    assert result.verified_curve[0].robust.correct == nearer.sum()


def test_a_channel_without_a_budget_stays_as_it_is():
    model = Linear((2, 8), 3)
    x, y = labelled_by(model, (2, 8), 30)
    first = (torch.arange(2) == 0)[:, None].expand_as(x)
    result = evaluate(model, (x, y), LInf([0.2, 0.0]), suite="verify", axes="CT")
    assert result.proved.equal(worst_margin(model, x, y, LInf(0.2), first) < 0)
    assert result.verified.correct > (worst_margin(model, x, y, LInf(0.2)) < 0).sum()


@pytest.mark.slow
def test_our_resnets_are_bounded_with_their_padding():
    x, y = waves(6, 2, 1, 16)
    mask = torch.arange(16) < torch.tensor([16, 12, 9, 16, 5, 14])[:, None]
    model = timeseries.ResNet(1, 2, widths=[4]).eval()
    y, junk = model(x, mask).argmax(1), torch.where(mask[:, None], x, 1e3)
    suite = Verify(seconds=0)
    assert evaluate(model, (junk, y, mask), LInf(1e-4), suite=suite, axes="CT").proved.all()
    model, x = image.ResNet(2, width=2, blocks=[1, 1]).eval(), torch.rand(3, 3, 8, 8)
    assert evaluate(model, x, LInf(1e-5, (0, 1)), suite=suite).proved.all()


class Sorting(nn.Module):
    def forward(self, x):
        return x.sort(1).values[:, :2]


@pytest.mark.parametrize(
    ("model", "keys", "cause"),
    [
        (nn.Sequential(nn.Linear(3, 3), Sorting()), {}, r"layer 1 \(Sorting\).* operator sort"),
        (BlackBox(tiny()), {}, "black box can't be bounded"),
        (tiny(), {"threat": L1(0.1)}, "L∞ or L2"),
        (tiny(), {"target": 1}, "leave out target"),
    ],
    ids=["operator", "black box", "threat", "target"],
)
def test_what_cannot_be_bounded_is_refused_with_the_cause(model, keys, cause):
    with pytest.raises(ToughenError, match=cause):
        evaluate(model, torch.randn(4, 3), **{"threat": L2(0.1)} | keys, suite="verify")


def deep():
    """It lies far beyond its bounds, and yet its first class always leads."""
    layers = [layer for _ in range(10) for layer in (nn.Linear(48, 48), nn.ReLU())]
    model = nn.Sequential(*layers, nn.Linear(48, 2))
    for layer in layers[::2]:
        nn.init.kaiming_normal_(layer.weight)
    model[-1].bias.data[0] = 20
    return model


@pytest.mark.slow
def test_proofs_that_get_nowhere_are_given_up_and_each_open_sample_says_why():
    suite = Unaided(seconds=0.3, work=0.2, workers=1)
    result = evaluate(deep(), torch.randn(12, 48), LInf(1.0), suite=suite)
    assert {"few-proved", "proofs-open", "proof-stage-skipped"} <= codes(result)
    frame, branching = result.to_frame(), result.stages[-1]
    assert frame["open"].value_counts().to_dict() == {"fruitless": 10, "time": 2}
    assert (frame["bound"] < 0).all() and branching.seconds >= 2 * 0.3
    assert (branching.tried, branching.skipped) == (2, {"fruitless": 10})
    assert "mtl-ibp" in str(result) and "the nearest bound is -" in str(result)


def test_the_limit_on_the_whole_ends_the_proofs():
    result = evaluate(deep(), torch.randn(4, 48), LInf(1.0), suite=Unaided(minutes=1e-9))
    assert result.to_frame()["open"].tolist() == ["total"] * 4
    assert "raise the suite's minutes" in str(result)


def test_a_stage_that_would_not_fit_in_memory_is_left_out_and_named(monkeypatch):
    monkeypatch.setattr(cascade, "MOST_KEPT", 10)
    result = evaluate(tiny(1), torch.randn(30, 3), LInf(0.3), suite="verify")
    assert [stage.tried for stage in result.stages[1:]] == [0]
    assert "too large to bound" in str(result) and result.verified.correct < result.robust.correct


def test_a_result_shows_both_bounds_and_the_gate_takes_the_lower():
    data = labelled_by(tiny(1), (3,), 60)
    result = evaluate(tiny(1), data, LInf(0.1), suite=Verify(seconds=0), eps=[0.05])
    assert f"exactly {result.verified.accuracy:.1%}" in str(result)
    bounded = evaluate(tiny(1), data, LInf(0.3), suite=Verify(seconds=0))
    assert f"at least {bounded.verified.accuracy:.1%} and at most" in str(bounded)
    assert result.to_frame()["proved"].sum() == result.verified.correct
    assert "proved: at least" in [line.get_label() for line in result.plot().lines]
    require(result, verified=result.verified.interval[0])
    with pytest.raises(GateFailure, match="verified accuracy may be as low"):
        require(result, verified=result.verified.interval[0] + 1e-6)
    with pytest.raises(GateFailure, match="run the suite verify"):
        require(evaluate(tiny(1), data, LInf(0.1)), verified=0)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["ibp", "mtl-ibp"])
def test_certified_training_makes_a_network_provable(method):
    def proved(method):
        torch.manual_seed(0)
        layers = [nn.Conv1d(1, 8, 6, 2), nn.BatchNorm1d(8), nn.ReLU(), nn.Flatten()]
        model = nn.Sequential(*layers, nn.Linear(80, 32), nn.ReLU(), nn.Linear(32, 2))
        keys = {"epochs": 15, "batch_size": 32, "lr": 0.02}
        fit(model, waves(128, 2, 1), method=method, threat=LInf(0.15), **keys)
        result = evaluate(model, waves(40, 2, 1, seed=1), LInf(0.15), suite=Unaided(0, 0))
        return result.stages[0].proved, history_of(model)[-1]["validation"]

    (ours, validation), (plain, _) = proved(method), proved("standard")
    assert ours >= 30 and plain <= 10 and validation["verified"] > 0.7


def test_the_loss_of_ibp_on_a_linear_model_is_that_of_its_worst_inputs():
    from toughen.core import IBP

    model = Linear((5,), 2)
    x, y = labelled_by(model, (5,), 12)
    expected = nn.functional.softplus(worst_margin(model, x, y, LInf(0.2))).mean()
    torch.testing.assert_close(IBP(LInf(0.2))(model, Batch(x, y)).loss, expected.float())


UNAIDED = """
from toughen.core import Attack, AttackSuite, Verify

class Idle(Attack):
    def search(self, problem):
        pass

class Nothing(AttackSuite):
    def attacks(self, threat, findings):
        return [Idle()]

class Unaided(Verify):
    attacks = Nothing.attacks
"""


@pytest.fixture
def audit(toughen, tmp_path, monkeypatch):
    """Audits a tiny network on rows that it labelled, with attacks that do nothing."""
    monkeypatch.chdir(tmp_path)
    x, y = labelled_by(tiny(1), (3,), 16)
    np.savetxt("rows_TEST.tsv", torch.cat([y[:, None], x], 1), "%.9g", "\t")
    torch.save(tiny(1).state_dict(), "weights.pt")
    network = "nn.Linear(3, 3), nn.ReLU(), nn.Linear(3, 3), nn.ReLU(), nn.Linear(3, 3)"
    source = f"{UNAIDED}\nfrom torch import nn\nnet = nn.Sequential({network})"
    (tmp_path / "mine.py").write_text(source)
    keys = ["model.weights=weights.pt", "threat.eps=0.8", "eval.suite=./mine.py:Nothing"]
    toughen("audit", "./mine.py:net", "rows_TEST.tsv", *keys, "--out", "run")

    def again(*words, code=0):
        said = toughen("eval", "run", "--trust", "eval.eps=[]", *words, code=code)
        return json.loads((tmp_path / "run/results.json").read_text("utf-8")), said

    return json.loads((tmp_path / "run/results.json").read_text("utf-8")), again


@pytest.mark.slow
def test_a_proof_never_lowers_the_headline_and_a_counterexample_does(audit, tmp_path, drawn):
    before, again = audit
    assert "verified" not in before and before["robust"]["correct"] == 16
    bounded, _ = again("eval.suite={name: ./mine.py:Unaided, seconds: 0}")
    assert bounded["robust"] == before["robust"] and 0 < bounded["verified"]["correct"] < 16
    searched, said = again("eval.suite=./mine.py:Unaided", "--require", "verified=0.9", code=1)
    assert searched["robust"]["correct"] == searched["verified"]["correct"] < 16
    assert "verified accuracy may be as low" in said.output
    rows = table((tmp_path / "run/samples.csv").read_text("utf-8"))
    assert [row["proved"] for row in rows] == [row["survived"] for row in rows]
    page = (tmp_path / "run/report.html").read_text("utf-8")
    assert re.search(r"<h1>.*exactly [\d.]+%", page) and "branch and bound" in page
    assert again("eval.suite=fast", "--require", "verified=0.01")[0]["verified"]["correct"]


@pytest.mark.slow
def test_a_repeated_command_goes_on_with_the_open_samples(audit, monkeypatch, tmp_path):
    _, again = audit
    search, searched, most = scheduling.ProofSearch, [], [2]

    def interrupted(*arguments, **keys):
        if len(searched) == most[0]:
            raise ToughenError("Cut short.")
        searched.append(arguments)
        return search(*arguments, **keys)

    def branching(keys, code=0):
        results, _ = again(f"eval.suite={{name: ./mine.py:Unaided, workers: 1, {keys}}}", code=code)
        return results["evaluations"][-1].get("stages", [None])[-1]

    assert branching("seconds: 1.0e-9, work: 9")["proved"] == 0
    rows = table((tmp_path / "run/samples.csv").read_text("utf-8"))
    assert {row["open"] for row in rows if row["proved"] == "0"} == {"time"}
    assert all(float(row["bound"]) <= 0 for row in rows if row["open"])
    monkeypatch.setattr(scheduling, "ProofSearch", interrupted)
    monkeypatch.setattr(scheduling, "SHORTEST", 1e3)
    branching("seconds: 30", code=2)
    most[0] = None
    whole = branching("seconds: 30")
    assert len(searched) == whole["tried"] == whole["proved"] + whole["broken"] > 2
    assert branching("seconds: 40") | {"seconds": 0} == whole | {"seconds": 0}
    assert len(searched) == whole["tried"]


@pytest.mark.slow
def test_a_proved_sample_that_an_attack_breaks_is_no_longer_proved(audit, monkeypatch):
    _, again = audit
    with monkeypatch.context() as patch:
        patch.setattr(cascade.Claims, "by_intervals", lambda _, rows: rows >= 0)
        assert again("eval.suite=./mine.py:Unaided")[0]["verified"]["correct"] == 16
    results, said = again("eval.suite=fast", "--require", "verified=0", code=1)
    assert results["verified"] == results["robust"] and "proof-refuted" in said.output
