"""Each sample's distance, the threat L0, and searches that the clean gradient doesn't guide."""

import json

import pytest
import torch
from torch import nn

from helpers import Linear, labelled_by
from toughen.core import (
    L0,
    L1,
    L2,
    Band,
    Batch,
    BlackBox,
    LInf,
    Patch,
    Regression,
    Spikes,
    ToughenError,
    check_threat,
    evaluate,
)
from toughen.core.evaluation.scores import Median

UNIT = (0.0, 1.0)


def best_gain(slopes, room, threat, eps):
    """The most that linear functions gain within their budgets."""
    if isinstance(threat, LInf):
        return (slopes * room.minimum(eps[..., None])).sum(-1)
    if isinstance(threat, L2):
        low, high = torch.zeros_like(eps), torch.full_like(eps, 1e4)
        for _ in range(50):
            middle = (low + high) / 2
            fits = (middle[..., None] * slopes).minimum(room).norm(dim=-1) <= eps
            low, high = middle.where(fits, low), high.where(fits, middle)
        return (slopes * (low[..., None] * slopes).minimum(room)).sum(-1)
    slopes, order = slopes.sort(descending=True)
    room = room.gather(-1, order)
    return (slopes * (eps[..., None] - room.cumsum(-1) + room).clamp_min(0).minimum(room)).sum(-1)


def exact_distances(model, x, y, threat):
    weight, flat = model.weight.detach().double(), x.flatten(1).double()
    logits, slopes = flat @ weight.T + model.bias.detach(), weight[None] - weight[y][:, None]
    gaps = (logits.gather(1, y[:, None]) - logits).scatter(1, y[:, None], torch.inf)
    low, high = threat.bounds or (-1e3, 1e3)
    room, slopes = torch.where(slopes > 0, high - flat[:, None], flat[:, None] - low), slopes.abs()
    if isinstance(threat, L0):
        gains = (slopes * room).unflatten(2, (x.shape[1], -1)).sum(2).sort(descending=True).values
        return 1.0 + (gains.cumsum(2) <= gaps[..., None]).sum(2).amin(1).double()
    near, far = torch.zeros_like(gaps), torch.full_like(gaps, 100)
    for _ in range(40):
        middle = (near + far) / 2
        breaks = best_gain(slopes, room, threat, middle) > gaps
        near, far = near.where(breaks, middle), middle.where(breaks, far)
    return far.amin(1)


@pytest.mark.parametrize("classes", [2, 10])
@pytest.mark.parametrize(
    "threat", [LInf(5), L2(20), L1(50), LInf(1, UNIT), L2(9, UNIT), L1(50, UNIT), L0(60, UNIT)]
)
def test_on_a_linear_model_the_distance_is_the_closed_form(threat, classes):
    model = Linear((3, 12, 12), classes)
    x, y = labelled_by(model, (3, 12, 12), 16, unit=threat.bounds is not None)
    result = evaluate(model, (x, y), threat, suite="distance")
    exact = exact_distances(model, x, y, threat)
    torch.testing.assert_close(result.breaking_eps, exact, rtol=3e-3, atol=1e-6)
    assert result.distance.median == pytest.approx(float(exact.median()), rel=3e-3)
    assert [p.robust.correct for p in result.curve] == [(exact > p.eps).sum() for p in result.curve]
    assert len({point.robust.correct for point in result.curve}) > 1 and result.trusted


def test_distances_end_at_the_threats_budget_and_come_with_their_inputs():
    model = Linear((12,), 4)
    x, y = labelled_by(model, (12,), 20)
    exact = exact_distances(model, x, y, L2(1))
    eps, y[0] = float(exact.sort().values[6:8].mean()), (y[0] + 1) % 4
    result = evaluate(model, (x, y), L2(eps), suite="distance", keep_adversarial=True)
    exact[0] = 0
    torch.testing.assert_close(
        result.breaking_eps, exact.where(exact < eps, torch.inf), rtol=2e-3, atol=0
    )
    assert (model(result.adversarial).argmax(1) == y).equal(result.survived)
    assert (result.adversarial - x).norm(dim=1).max() <= eps * (1 + 1e-5)
    assert result.distance.median is None and "never broke" in str(result)
    assert max(point.eps for point in result.curve) == eps


class Thresholded(nn.Module):
    """Counts the values above a half, as training under L∞ teaches a network to."""

    def forward(self, x):
        count = (4 * (x.flatten(1) - 0.5)).clamp(0, 1).sum(1)
        return torch.stack([2.5 - count + 0.001 * x.flatten(1)[:, 0], 0 * count], 1)


@pytest.mark.parametrize(
    ("threat", "least"), [(L0(3, UNIT), 3), (L1(2.4, UNIT), 2.125), (L2(1.4, UNIT), 1.228)]
)
def test_a_network_that_ignores_small_changes_is_broken(threat, least):
    data = 0.001 * torch.rand(8, 1, 8, 8), torch.zeros(8).long()
    assert evaluate(Thresholded(), data, threat).robust.correct == 0
    found = evaluate(Thresholded(), data, threat.at(8), suite="distance").breaking_eps
    assert 0.99 * least <= found.min() and found.median() <= 1.1 * least


@pytest.mark.parametrize(
    ("shape", "axes", "channels"),
    [
        ((3, 6, 6), None, 1),
        ((6, 6, 3), None, 3),
        ((2, 9), "CT", 1),
        ((3, 2, 5, 5), "CTHW", 1),
        ((9,), None, None),
        ((9, 1), "CT", None),
    ],
)
def test_l0_counts_positions_with_all_of_their_channels(shape, axes, channels):
    model = Linear(shape, 3)
    x, y = labelled_by(model, shape, 12, unit=True)
    found = evaluate(model, (x, y), L0(2, UNIT), axes=axes, keep_adversarial=True).adversarial
    changed = found != x
    positions = (changed.any(channels) if channels else changed).flatten(1).sum(1)
    assert positions.max() == 2 and changed.flatten(1).sum(1).max() > (2 if channels else 1)


@pytest.mark.parametrize("threat", [L0(5, UNIT), L0(3, height=0.5), Spikes(0.02, UNIT)])
def test_scattered_threats_keep_their_contract(threat):
    check_threat(threat)


def test_a_black_box_gets_the_exact_verdicts_under_l0():
    model = Linear((1, 24), 2)
    x, y = labelled_by(model, (1, 24), 16, unit=True)
    exact = exact_distances(model, x, y, L0(1, UNIT))
    threat, expected = L0(int(exact.median()), UNIT), exact > exact.median()
    assert evaluate(model, (x, y), threat, suite="sparse-rs").survived.equal(expected)
    assert evaluate(BlackBox(model, queries=1000), (x, y), threat).survived.equal(expected)
    assert 0 < expected.sum() < 16


def test_a_target_and_a_task_have_distances_too():
    model = Linear((12,), 2)
    x, y = labelled_by(model, (12,), 16)
    exact = exact_distances(model, x, y, L2(1))
    aimed = evaluate(model, (x, y), L2(20), suite="distance", target=1).breaking_eps
    torch.testing.assert_close(aimed, exact.where(y == 0, torch.inf), rtol=2e-3, atol=0)
    line = nn.Linear(12, 1)
    data, task = (x, line(x).detach()), Regression(tolerance=0.5)
    found = evaluate(line, data, LInf(2), suite="distance", task=task).breaking_eps
    assert found.tolist() == pytest.approx([0.5 / line.weight.abs().sum().item()] * 16, rel=2e-3)


def test_padding_is_left_alone_and_a_band_is_kept():
    model = Linear((1, 32), 2)
    x, y = labelled_by(model, (1, 32), 8)
    mask = (torch.arange(32) < 24).expand(8, 32)
    for threat in (L1(30), L0(9, height=9), Band(3)):
        batch = Batch(x, y, mask, axes="CT")
        result = evaluate(model, batch, threat, suite="distance", keep_adversarial=True)
        assert result.adversarial[..., 24:].equal(x[..., 24:]) and not result.robust.correct


def test_a_masked_gradient_is_doubted_though_every_sample_breaks():
    class Rounded(Linear):
        def forward(self, x):
            return super().forward((8 * x).round() / 8)

    model = Rounded((12,), 2)
    x, y = labelled_by(model, (12,), 12)
    result = evaluate(model, (x, y), LInf(20), suite="distance")
    assert not result.trusted and not result.robust.correct
    assert (result.breaking_eps <= exact_distances(model, x, y, LInf(1)) + 1 / 8).all()


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda m, d: evaluate(m, d, Patch(0.2, UNIT), suite="distance"), "needs a norm"),
        (lambda m, d: evaluate(BlackBox(m), d, L2(1), suite="distance"), "needs gradients"),
        (lambda m, d: evaluate(m, d, L0(2, UNIT)), "Pass axes="),
        (lambda m, d: L0(0.1, UNIT), "number of positions.*spikes"),
        (lambda m, d: L0(2), "bounds or a height"),
    ],
)
def test_what_has_no_meaning_is_refused(call, cause):
    model = Linear((2, 3, 3), 2)
    with pytest.raises(ToughenError, match=cause):
        call(model, labelled_by(model, (2, 3, 3), 4, unit=True))


def test_the_medians_interval_is_that_of_the_sign_test():
    assert Median.of(torch.arange(1.0, 101)) == Median(50, (40, 61), 100)
    assert Median.of(torch.tensor([1.0, 2, 3])) == Median(2, (0, None), 3)


@pytest.mark.slow
def test_a_run_draws_its_curve_where_it_falls_and_shows_other_norms(toughen, tiny, tmp_path):
    def results(*keys):
        out = tmp_path / str(len(keys))
        shown = toughen("run", *tiny, "train.epochs=20", "eval.eps=null", *keys, "--out", out)
        assert "right answers break by ε" in shown.output
        return json.loads((out / "results.json").read_text("utf-8")), out / "report.html"

    plain, _ = results("method=standard", "threat.eps=50")
    shares = [point["robust"]["accuracy"] for point in plain["curve"]]
    assert len(set(shares)) > 2 and shares[-1] == 0 and "other_norms" not in plain
    hardened, page = results()
    assert [other["threat"]["name"] for other in hardened["other_norms"]] == ["l2", "l1"]
    assert len(hardened["evaluations"]) == 1 and "Other norms" in page.read_text("utf-8")
