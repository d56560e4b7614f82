"""Each false defence wraps a sound network, whose robustness is therefore the truth."""

import pytest
import torch
from torch import nn

from helpers import Linear, codes, labelled_by, small_cnn, waves, worst_margin
from toughen.adapters.timeseries import LSTM, ResNet
from toughen.core import APGD, L2, PGD, LInf, Square, evaluate, fit
from toughen.core.evaluation.suites import standard

pytestmark = pytest.mark.slow
THREAT, TEST = LInf(0.3), waves(100, seed=1)


@pytest.fixture(scope="module")
def sound():
    return fit(
        small_cnn(), waves(150), method="standard", epochs=15, lr=0.01, batch_size=16, validation=0
    )


@pytest.fixture(scope="module")
def truth(sound):
    result = evaluate(sound, TEST, THREAT, suite=[APGD(), APGD(targets=2)])
    assert 0.15 < result.robust.accuracy < result.clean.accuracy - 0.15
    return result.robust.accuracy


class Defended(nn.Module):
    def __init__(self, model, defence):
        super().__init__()
        self.model, self.defence = model, defence

    def forward(self, x):
        return self.defence(self.model, x)


@pytest.fixture
def short_sweep(monkeypatch):
    """A false gradient makes the sweep spend all its passes, and other attacks see through it."""
    monkeypatch.setattr("toughen.core.attacks.sweep.PASSES", 100)


def with_gradient(change):
    class Tampered(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, gradient: change(gradient))

    return lambda model, x: model(Tampered.apply(x))


def noisy(gradient):
    return gradient + 10 * gradient.std((1, 2), keepdim=True) * torch.randn_like(gradient)


def without_grad(model, x):
    with torch.no_grad():
        x = x * 1
    return model(x)


SEEN_THROUGH = {
    "rounded": (lambda m, x: m((x * 255).round() / 255), "zero-gradient"),
    "cast to integers": (lambda m, x: m((x * 1000).int() / 1000), "zero-gradient"),
    "detached": (lambda m, x: m(x.detach()), "restored-gradient"),
    "no_grad": (without_grad, "restored-gradient"),
    "numpy": (lambda m, x: m(torch.from_numpy(x.numpy().copy())), "zero-gradient"),
    "detached logits": (lambda m, x: m(x).detach(), "restored-gradient"),
    "reversed": (with_gradient(torch.neg), "misleading-gradient"),
    "reversed, with a masked class": (
        lambda m, x: nn.functional.pad(m(2 * x.detach() - x), (0, 1), value=-1e9),
        "restored-gradient",
    ),
    "noisy gradient": (with_gradient(noisy), "misleading-gradient"),
    "half detached": (
        lambda m, x: m(torch.cat([x[..., :6], x[..., 6:].detach()], 2)),
        "restored-gradient",
    ),
    "decoy": (lambda m, x: m(x.detach()) + 1e-3 * x[:, 0, :3], "restored-gradient"),
    "saturated": (lambda m, x: (1000 * m(x)).softmax(1), "probabilities"),
    "NaN gradient": (with_gradient(lambda g: g * torch.nan), "non-finite-gradient"),
}


@pytest.mark.parametrize("name", SEEN_THROUGH)
@pytest.mark.usefixtures("brief_square", "short_sweep")
def test_a_false_defence_is_named_and_seen_through(sound, truth, name):
    defence, code = SEEN_THROUGH[name]
    result = evaluate(Defended(sound, defence), TEST, THREAT)
    assert code in codes(result)
    assert result.trusted == (code in ("probabilities", "restored-gradient"))
    assert result.robust.accuracy == pytest.approx(truth, abs=0.03)


@pytest.mark.usefixtures("brief_square", "short_sweep")
def test_a_defence_that_is_not_seen_through_leaves_the_figure_in_doubt(sound):
    model = Defended(sound, lambda m, x: (1e4 * m(x)).tanh() + (2e4 * m(x)).tanh())
    result = evaluate(model, TEST, THREAT)
    assert "zero-gradient" in codes(result) and not result.trusted


@pytest.mark.usefixtures("brief_square")
def test_rounding_a_few_features_is_found():
    linear = Linear((20,), 4)
    linear.weight.data[:, 10:] *= 0.01
    model = Defended(linear, lambda m, x: m(torch.cat([x[:, :10].round(), x[:, 10:]], 1)))
    x = (2 * torch.randn(50, 20)).round()
    y = model(x).argmax(1)
    result = evaluate(model, (x, y), LInf(0.51))
    assert "discontinuous" in codes(result)
    assert result.robust.accuracy <= (worst_margin(linear, x, y, LInf(0.95)) < 0).float().mean()


@pytest.mark.usefixtures("brief_square")
def test_a_lone_survivor_tells_a_kink_from_a_misleading_gradient():
    model = nn.Sequential(nn.Linear(20, 64), nn.ReLU(), nn.Linear(64, 2))
    model[2].bias.data[0] = 10
    data = torch.zeros(1, 20), torch.zeros(1, dtype=torch.long)
    for seed in range(40):
        assert not evaluate(model, data, LInf(1), suite=PGD(1), seed=seed).warnings
    reversed_ = Defended(model, with_gradient(torch.neg))
    assert "misleading-gradient" in codes(evaluate(reversed_, data, LInf(1), suite=PGD(1)))


def test_a_model_that_is_seldom_random_is_named():
    linear = Linear((4,), 3)
    model = Defended(linear, lambda m, x: m(x * (1.5 if torch.rand(()) < 0.2 else 1)))
    for seed in range(10):
        assert "random-model" in codes(
            evaluate(model, labelled_by(linear, (4,), 4), LInf(0), seed=seed)
        )


@pytest.mark.usefixtures("short_sweep")
def test_added_noise_is_named_and_averaged_over(sound, truth):
    model = Defended(sound, lambda m, x: m(x + 0.05 * torch.randn_like(x)))
    result = evaluate(model, TEST, THREAT)
    assert codes(result) == {"random-model"} and not result.trusted
    assert truth - 0.1 < result.robust.accuracy <= truth + 0.03
    assert torch.equal(evaluate(model, TEST, THREAT).survived, result.survived)


def test_auto_takes_its_randomised_form_for_a_random_model(monkeypatch):
    monkeypatch.setattr(standard, "APGD", lambda *_, **settings: APGD(3, **settings))
    linear = Linear((4,), 3)
    model = Defended(linear, lambda m, x: m(x + 0.01 * torch.randn_like(x)))
    result = evaluate(model, labelled_by(linear, (4,), 8), LInf(0.01), suite="auto")
    assert [record.name for record in result.attacks][1:3] == ["apgd-ce", "apgd-dlr"]
    assert result.attacks[1].backward >= 20 * 4 * result.robust.correct > 0


def test_batch_statistics_are_named_and_attacked_in_place(sound, truth):
    model = Defended(sound, lambda m, x: m(x - x.mean()))
    result = evaluate(model, TEST, THREAT, batch_size=50)
    assert codes(result) == {"batch-dependent"} and not result.trusted
    assert result.robust.accuracy == pytest.approx(truth, abs=0.03)


def test_a_nan_is_never_a_right_answer(sound):
    x, y = TEST
    y = torch.zeros_like(y)  # argmax would call a row of NaN class 0.

    def fragile(model, inputs):
        known = torch.isin(inputs[:, 0, 0], x[50:, 0, 0])
        return model(inputs) + torch.where(known, 0, torch.nan)[:, None]

    result = evaluate(Defended(sound, fragile), (x, y), LInf(0.01))
    assert (result.predicted[:50] == -1).all()
    assert result.robust.correct == 0 < result.clean.correct
    assert "non-finite-output" in codes(result)


def test_an_attack_cut_short_is_noticed_and_lengthened(sound, truth):
    result = evaluate(sound, TEST, THREAT, suite=PGD(12, 0.04))
    assert codes(result) == {"not-converged"} and result.trusted
    assert result.robust.accuracy == pytest.approx(truth, abs=0.03)


def test_small_chunks_add_up_to_a_warning(sound, monkeypatch):
    monkeypatch.setattr("toughen.core.evaluation.job.CHUNK_SAMPLES", 1)
    monkeypatch.setattr(standard, "APGD", lambda *_, **settings: APGD(2, **settings))
    result = evaluate(sound, waves(30, seed=1), THREAT, suite=PGD(12, 0.04), batch_size=1)
    assert "not-converged" in codes(result)


def test_square_beating_the_gradient_attacks_is_a_warning(sound):
    result = evaluate(sound, TEST, THREAT, suite=[PGD(1, 0.01), Square(200)])
    assert "gradient-free-stronger" in codes(result)


def transformer():
    layer = nn.TransformerEncoderLayer(24, 2, 32, batch_first=True)
    return nn.Sequential(layer, nn.Flatten(), nn.Linear(48, 3))


def mlp():
    return nn.Sequential(nn.Flatten(), nn.Linear(48, 64), nn.Tanh(), nn.Linear(64, 3))


def resnet():
    return ResNet(2, 3, widths=[16] * 3)


def lstm():
    return LSTM(2, 3, width=16)


@pytest.mark.parametrize(
    ("network", "method"),
    [
        (small_cnn, "fast-at"),
        (mlp, "standard"),
        (transformer, "fast-at"),
        (resnet, "standard"),
        (lstm, "fast-at"),
    ],
)
def test_sound_models_raise_no_warning_and_fast_matches_apgd(network, method):
    model = fit(
        network(),
        waves(96),
        method=method,
        threat=LInf(0.2),
        epochs=12,
        lr=0.01,
        batch_size=16,
        validation=0,
    )
    for threat in (LInf(1e-5), LInf(0.3), L2(1.5)):
        result = evaluate(model, TEST, threat)
        assert codes(result) <= {"below-baseline"}  # Not every model learns in so few steps.
        if threat.eps > 0.1:
            long = evaluate(model, TEST, threat, suite=APGD(targets=2))
            assert result.robust.correct <= long.robust.correct + 1
