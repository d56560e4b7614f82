"""L1 and targeted attacks, against a linear model's exact verdicts."""

import json
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from scipy.optimize import linprog
from torch.utils.data import DataLoader, TensorDataset

from helpers import Linear, codes, labelled_by
from toughen.core import (
    APGD,
    FGSM,
    L1,
    L2,
    PGD,
    Batch,
    InMemory,
    LInf,
    Patch,
    ToughenError,
    check_threat,
    evaluate,
)
from toughen.core.evaluation.records import Results
from toughen.reports.digest import with_transitions


def worst_l1_margin(model, x, y, threat):
    """The steepest inputs take the budget in turn, each up to its bound."""
    weight, x = model.weight.detach().double(), x.flatten(1).double()
    slopes, logits = weight[None] - weight[y][:, None], x @ weight.T + model.bias.detach()
    low, high = threat.bounds or (-1e3, 1e3)
    steepness, order = slopes.abs().sort(descending=True)
    room = torch.where(slopes > 0, high - x[:, None], x[:, None] - low).gather(2, order)
    taken = room.minimum((threat.eps - room.cumsum(2) + room).clamp_min(0))
    margins = logits - logits.gather(1, y[:, None]) + (steepness * taken).sum(2)
    return margins.scatter(1, y[:, None], -torch.inf).amax(1)


def best_lead(model, x, targets, threat):
    """The most that the target's logit can lead all others by under L∞: a linear programme."""
    weight, bias, leads = model.weight.detach().numpy(), model.bias.detach().numpy(), []
    low, high = threat.bounds or (-np.inf, np.inf)
    for row, target in zip(x.flatten(1).numpy(), targets.tolist(), strict=True):
        slopes = np.delete(weight - weight[target], target, 0)
        box = [(max(low, v - threat.eps), min(high, v + threat.eps)) for v in row]
        found = linprog(
            np.r_[np.zeros(len(row)), -1],
            np.c_[slopes, np.ones(len(slopes))],
            np.delete(bias[target] - bias, target),
            bounds=[*box, (None, None)],
        )
        leads.append(-found.fun)
    return torch.tensor(leads)


@pytest.mark.parametrize(("shape", "classes"), [((12,), 2), ((2, 9), 4), ((2, 4, 5), 10)])
@pytest.mark.parametrize("bounds", [None, (0, 1)])
def test_fast_is_exact_under_l1(shape, classes, bounds):
    model = Linear(shape, classes)
    x, y = labelled_by(model, shape, 200, unit=bool(bounds))
    threats = (L1(0.1 * 1.5**n, bounds) for n in range(20))
    threat = next(t for t in threats if (worst_l1_margin(model, x, y, t) > 0).sum() > 60)
    worst = worst_l1_margin(model, x, y, threat)
    result = evaluate(model, (x, y), threat, keep_adversarial=True)
    assert 10 < result.robust.correct < 190 and not result.warnings
    assert result.survived.equal(worst < 0)
    assert (result.adversarial - x).flatten(1).norm(1, 1).max() <= threat.eps * (1 + 1e-5)


@pytest.mark.parametrize(
    ("suite", "missed"),
    [("fgsm", 0), ("pgd", 1), ("apgd", 0), ("fab", 1), ({"name": "square", "queries": 400}, 8)],
    ids=str,
)
@pytest.mark.parametrize("bounds", [None, (0, 1)])
def test_each_attack_searches_an_l1_ball(suite, missed, bounds):
    model, threat = Linear((2, 12), 2), L1(1.2, bounds)
    x, y = labelled_by(model, (2, 12), 60, unit=bool(bounds))
    truth = worst_l1_margin(model, x, y, threat) < 0
    result = evaluate(model, (x, y), threat, suite=suite, axes="CT")
    assert truth.sum() < 45 and "over-budget" not in codes(result)
    assert (result.survived >= truth).all() and (result.survived > truth).sum() <= missed


@pytest.mark.parametrize("threat", [L1(3, (0, 1)), L1(0.5), L1([1, 2, 3]), L1(0.1, relative=True)])
def test_l1_keeps_the_contract_of_a_threat(threat):
    check_threat(threat)


def test_the_l1_projection_is_the_nearest_member():
    x = torch.rand(30, 7).double()
    region = L1(0.8, (0, 1)).bind(Batch(x, torch.zeros(30)))
    far = torch.randn_like(x) * torch.logspace(-1, 1, 30)[:, None]
    nearest = region.project(far)
    # No member lies further along the way that the projection came from.
    residual = far - nearest
    assert region.contains(region.apply(nearest)).all()
    assert (residual * (region.extreme(residual) - nearest)).sum(1).max() < 1e-9


@pytest.mark.parametrize(("classes", "eps"), [(2, 0.2), (4, 0.3), (10, 0.45)])
@pytest.mark.parametrize("bounds", [None, (0, 1)])
def test_a_targeted_attack_is_exact(classes, eps, bounds):
    model, threat = Linear((2, 9), classes), LInf(eps, bounds)
    x, y = labelled_by(model, (2, 9), 100, unit=bool(bounds))
    targets = torch.arange(100) % classes
    lead = best_lead(model, x, targets, threat)
    # The worst case lies where several classes tie, which an ascent reaches only nearly.
    clear = (lead < 0) | (lead > 0.005)
    x, y, targets, reachable = (v[clear] for v in (x, y, targets, (lead > 0) & (targets != y)))
    result = evaluate(model, (x, y), threat, target=targets, keep_adversarial=True)
    assert 5 < reachable.sum() < (targets != y).sum()
    assert result.survived.equal(~reachable) and not result.warnings
    assert result.attacked.equal(model(result.adversarial).argmax(1))
    assert (result.success.correct, result.success.n) == (reachable.sum(), (targets != y).sum())


@pytest.mark.parametrize("threat", [LInf(0.2), L2(0.7), L1(1.5), Patch(0.3, height=0.5)])
def test_between_two_classes_a_target_spares_its_own_class_and_no_other(threat):
    model = Linear((1, 4, 4), 2)
    model.class_names = ["ok", "fault"]
    x, y = labelled_by(model, (1, 4, 4))
    plain = evaluate(model, (x, y), threat, axes="CHW")
    result = evaluate(model, (x, y), threat, axes="CHW", target="ok")
    assert result.survived.equal(plain.survived | (y == 0)) and result.threat["target"] == "ok"
    assert result.transitions == [(1, 0, int((~result.survived).sum()))]
    assert {pair[:2] for pair in plain.transitions} == {(0, 1), (1, 0)}


def test_a_sample_that_is_wrong_when_clean_is_attacked_but_never_robust():
    model = Linear((12,), 3)
    x, y = labelled_by(model, (12,))
    x = x[y == 1]
    result = evaluate(model, (x, torch.full((len(x),), 2)), LInf(5), target=0)
    assert result.robust.correct == 0 and result.success.accuracy == 1


def test_targets_follow_the_samples_of_a_subset():
    model = Linear((12,), 4)
    x, y = labelled_by(model, (12,))
    rows = torch.tensor([40, 3, 17])
    targets = (y[rows] + torch.tensor([1, 2, 3])) % 4
    result = evaluate(model, InMemory(Batch(x, y)).subset(rows), LInf(5), target=targets.numpy())
    assert result.attacked.equal(targets)


@pytest.mark.parametrize("attack", [PGD(20), APGD(20), FGSM()])
def test_an_attack_alone_takes_a_target(attack):
    model = Linear((40,), 3)
    x, y = labelled_by(model, (40,))
    assert (model(x + attack(model, (x, y), LInf(3), target=2)).argmax(1) == 2).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"target": "ok"}, "doesn't name its classes"),
        ({"target": 3}, "only classes 0 to 2"),
        ({"target": -1}, "its number from 0"),
        ({"target": [0, 1]}, "2 classes for 60 samples"),
        ({"target": 0, "suite": "corruptions"}, "no attacker to aim"),
    ],
)
def test_a_wrong_target_is_refused(settings, message):
    model = Linear((12,), 3)
    with pytest.raises(ToughenError, match=message):
        evaluate(model, labelled_by(model, (12,)), LInf(0.1), **settings)


def test_targets_for_each_sample_refuse_a_shuffled_loader():
    model = Linear((12,), 3)
    x, y = labelled_by(model, (12,))
    loader = partial(DataLoader, TensorDataset(x, y), 16)
    assert evaluate(model, loader(), LInf(5), target=(y + 1) % 3).attacked.equal((y + 1) % 3)
    with pytest.raises(ToughenError, match="shuffle=False"):
        evaluate(model, loader(shuffle=True), LInf(5), target=(y + 1) % 3)


def test_the_labels_as_targets_are_a_doubt():
    model = Linear((12,), 3)
    x, y = labelled_by(model, (12,))
    assert "nothing-to-target" in codes(evaluate(model, (x, y), LInf(5), target=y))


def test_a_targeted_evaluation_of_a_run_stays_out_of_its_headline(toughen, run):
    before = json.loads((run / "results.json").read_text("utf-8"))["robust"]
    output = toughen(
        "eval",
        run,
        "eval.target=a",
        "threat.eps=2",
        "eval.suite=[fast,unseen]",
        "eval.only=[burst]",
    ).stdout
    results = json.loads((run / "results.json").read_text("utf-8"))
    assert results["robust"] == before and "b → a: 12" in output
    assert [e["threat"].get("target") for e in results["evaluations"]] == [None, "a", "a"]
    assert "12 of the 12 samples of other classes" in (run / "report.html").read_text("utf-8")
    assert "Choose from a, b" in toughen("eval", run, "eval.target=c", code=2).stderr


def test_the_report_shows_the_most_successful_attack_toward_a_target():
    model = Linear((4,), 3)
    results = Results.of(evaluate(model, labelled_by(model, (4,), 10), LInf(0), target=0))
    successes = (replace(results.clean, correct=correct) for correct in (5, 7, 6))
    found = [replace(results.first, success=success) for success in successes]
    assert with_transitions(replace(results, evaluations=found)) == [found[1]]
