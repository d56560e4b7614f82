import pytest
import torch
from scipy import stats
from torch import nn

from helpers import Linear, labelled_by, small_cnn, waves
from toughen.core import L2, Certify, Smoothing, evaluate, fit
from toughen.core.evaluation.stages.smoothing import certified_radius

pytestmark = pytest.mark.slow


@pytest.fixture
def unattacked(monkeypatch):
    """For tests of the certificates alone. The attack that follows them takes far longer."""
    monkeypatch.setattr("toughen.core.evaluation.stages.smoothing.ATTACKED_RADII", ())


def test_unanimous_votes_certify_the_published_radius():
    assert certified_radius(100_000, 100_000, 0.001) == pytest.approx(3.811, abs=1e-3)
    assert certified_radius(0, 1000, 0.001) == certified_radius(520, 1000, 0.001) == -1


def at_distances(distances):
    """A linear model is its own smoothed model, and these samples lie so far from its boundary."""
    model = nn.Linear(4, 2, bias=False)
    model.weight.data = torch.tensor([[0.5] * 4, [0.0] * 4])
    return model, (distances[:, None].expand(-1, 4) / 2, torch.zeros(len(distances)).long())


@pytest.mark.usefixtures("unattacked")
def test_a_linear_models_radius_approaches_its_margin_from_below():
    distances = 0.5 * torch.tensor([0.2, 1, 2, 3, 3.6, 6])
    result = evaluate(*at_distances(distances), L2(1.0), suite=Certify(0.5, 100_000))
    assert (result.radii <= distances).all()
    assert (result.radii[:5] > 0.5 * torch.tensor([0.17, 0.96, 1.94, 2.85, 3.3])).all()
    assert result.radii[5] == pytest.approx(0.5 * 3.811, abs=1e-3)


@pytest.mark.usefixtures("unattacked")
def test_certificates_are_wrong_as_often_as_alpha_allows_and_no_more():
    result = evaluate(*at_distances(torch.ones(300)), L2(1.0), suite=Certify(1.0, 500, alpha=0.1))
    wrong = int((result.radii > 1).sum())
    assert 10 < wrong <= stats.binom.ppf(0.999, 300, 0.1)


def test_the_attack_bounds_a_linear_models_accuracy_from_above_and_closely():
    distances = torch.tensor([0.4, 0.9, 1.4, 2.4, 4])
    result = evaluate(*at_distances(distances), L2(1.0), suite=Certify(1.0))
    assert result.breaking_eps.tolist() == [1, 1.5, 2, 3, torch.inf]
    certified = {point.eps: point.robust.accuracy for point in result.curve}
    assert all(certified.get(point.eps, 0) <= point.robust.accuracy for point in result.upper)


@pytest.mark.usefixtures("unattacked")
def test_no_attack_breaks_a_smoothed_network_inside_its_certificate():
    sigma, model, (x, y) = 0.6, small_cnn(), waves(24, seed=1)
    fit(model, waves(96), method=Smoothing(sigma=sigma), threat=L2(1.0), epochs=15, batch_size=16)
    radii = evaluate(model, (x, y), L2(1.0), suite=Certify(sigma, 500)).radii.float()
    x, y, radii = x[radii > 0], y[radii > 0], radii[radii > 0, None, None]
    assert len(x) > 18

    def chances(delta, draws):
        noisy = (x + delta)[:, None] + sigma * torch.randn(len(x), draws, *x.shape[1:])
        return model(noisy.flatten(0, 1)).softmax(1).view(len(x), draws, -1)

    def left_within(radii):
        delta = torch.zeros_like(x)
        for _ in range(20):
            delta.requires_grad_()
            loss = -chances(delta, 32).mean(1).gather(1, y[:, None]).log().sum()
            (gradient,) = torch.autograd.grad(loss, delta)
            delta = delta.detach() + 0.3 * radii * gradient / gradient.norm(
                dim=(1, 2), keepdim=True
            )
            delta = delta * (radii / delta.norm(dim=(1, 2), keepdim=True)).clamp_max(1)
        return chances(delta, 1000).argmax(2).mode(1).values == y

    assert left_within(radii).all()
    assert left_within(3 * radii).float().mean() < 0.3


@pytest.mark.usefixtures("unattacked")
def test_draws_depend_on_neither_the_batch_nor_the_padding():
    model = Linear((1, 12), 3)
    x, y = labelled_by(model, (1, 12), 6)
    first, second = (
        evaluate(model, (x, y), L2(0.5), suite=Certify(draws=200), batch_size=size).radii
        for size in (2, 64)
    )
    assert torch.equal(first, second) and (first > 0).any()
