"""Several threats as one."""

import json
import math

import pytest
import torch
from torch import nn

from helpers import Linear, labelled_by, small_cnn, waves
from toughen.core import (
    L0,
    L1,
    L2,
    PGD,
    Batch,
    LInf,
    Regression,
    ToughenError,
    Typos,
    Union,
    Verify,
    check_threat,
    evaluate,
    fit,
)
from toughen.core.threats.conversions import other_norms

MODEL = Linear((12,), 3)
DATA = labelled_by(MODEL, (12,), 60)
HALF = torch.arange(12) < 6
MEMBERS = LInf(0.2, support=HALF), L1(0.6, support=~HALF)


def test_a_sample_is_robust_only_under_every_threat():
    alone = [evaluate(MODEL, DATA, threat, eps=[threat.level / 2]) for threat in MEMBERS]
    result = evaluate(MODEL, DATA, Union(*MEMBERS), eps=[0.5], keep_adversarial=True)
    assert result.survived.equal(alone[0].survived & alone[1].survived)
    assert result.robust.correct < min(each.robust.correct for each in alone)
    assert [p.robust for p in result.parts.values()] == [each.robust for each in alone]
    at_half = torch.stack(
        [r.breaking_eps > t.level / 2 for r, t in zip(alone, MEMBERS, strict=True)]
    )
    assert [p.robust.correct for p in result.curve] == [at_half.all(0).sum(), result.robust.correct]
    assert (MODEL(result.adversarial).argmax(1) == DATA[1]).equal(result.survived)
    assert list(result.parts) == ["linf", "l1"] and "or L1" in str(result)


def test_an_attack_alone_takes_each_samples_worst_threat():
    delta = PGD(20, random_start=False)(MODEL, DATA, Union(*MEMBERS))
    in_box, in_l1 = delta.abs().amax(1) <= 0.2 + 1e-6, delta.abs().sum(1) <= 0.6 + 1e-5
    assert (in_box | in_l1).all() and not in_box.all() and not in_l1.all()


def test_distances_are_in_budgets_and_a_proof_needs_every_threat():
    found = evaluate(MODEL, DATA, Union(LInf(20), L1(110)), suite="distance")
    linf, l1 = (part.breaking_eps for part in found.parts.values())
    torch.testing.assert_close(found.breaking_eps, (linf / 20).minimum(l1 / 110))
    result = evaluate(MODEL, DATA, Union(LInf(0.2), L2(0.58)), suite=Verify(seconds=0))
    first, second = (part.proved for part in result.parts.values())
    assert result.proved.equal(first & second) and not first.equal(second)
    assert result.verified.correct == result.proved.sum()


def test_another_task_gets_the_largest_error():
    line, x = nn.Linear(12, 1), DATA[0][:8]
    data, task = (x, line(x).detach()), Regression(tolerance=0.1)
    result = evaluate(line, data, Union(LInf(0.01), L1(2)), task=task)
    assert result.robust.rmse == pytest.approx(2 * line.weight.abs().max().item(), rel=1e-3)


def test_training_shares_the_samples_and_makes_no_more_passes():
    union, batch = Union(LInf(0.1), L2(0.3), L1(1.0)), Batch(*DATA)
    sizes = union.drawn().bind(batch).extreme(torch.randn_like(batch.x)).abs().amax(1)
    assert ((sizes - 0.1).abs() < 1e-6).sum() == 40 and ((sizes - 1).abs() < 1e-6).sum() == 20
    assert len(Union(LInf(0.1), L2(0.4), L1(1.0)).drawn().members) == 4
    calls = []
    for threat in (LInf(0.1), union):
        model, seen = small_cnn(), []
        model.register_forward_pre_hook(lambda _, x, seen=seen: seen.append(len(x[0])))
        fit(model, waves(32), threat=threat, epochs=2, validation=0, precision="float32")
        calls.append(sum(seen))
    assert calls[0] == calls[1]


def test_it_keeps_the_contract_of_a_threat():
    check_threat(Union(LInf(0.1, (0, 1)), L1(2, (0, 1)), L0(3, (0, 1))))


@pytest.mark.parametrize(
    ("threats", "cause"),
    [((LInf(1),), "two threats"), ((LInf(1), Typos(1)), "words"), ((LInf(1), 2), "a Threat")],
)
def test_other_members_are_refused(threats, cause):
    with pytest.raises(ToughenError, match=cause):
        Union(*threats)


def test_matched_budgets_give_balls_of_one_volume():
    l2, l1 = other_norms(LInf(1), Batch(torch.zeros(1, 2), torch.zeros(1)))
    assert (l2.eps, l1.eps) == (round(2 / math.sqrt(math.pi), 1), round(math.sqrt(2), 1))


@pytest.mark.slow
def test_a_recipe_takes_a_list_of_threats(toughen, tiny, tmp_path):
    out, threat = tmp_path / "run", "threat=[{name: linf, eps: 0.1}, {name: l1, eps: 1}]"
    toughen("run", *tiny, threat, "--out", out)
    toughen("eval", out, "eval.suite=pgd", "threat.eps=0.5")
    results = json.loads((out / "results.json").read_text("utf-8"))
    found = [(e["threat"]["name"], e["threat"]["eps"]) for e in results["evaluations"]]
    assert found == [
        ("union", 1),
        ("linf", 0.1),
        ("l1", 1),
        ("union", 0.5),
        ("linf", 0.05),
        ("l1", 0.5),
    ]
    assert results["robust"] == results["evaluations"][0]["robust"]
    assert "needs its eps" in toughen("run", *tiny, "threat=[linf, l1]", code=2).output
