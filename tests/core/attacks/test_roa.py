import pytest
import torch

from helpers import Linear, codes, labelled_by
from toughen.core import PGD, ROA, Batch, LInf, Rectangle, ToughenError, evaluate


def exactly_robust(model, x, y, side, moving):
    """For a linear model, each rival class's worst window holds the most gain."""
    weight = model.weight.detach().view(-1, *x.shape[1:])
    slopes = weight[None] - weight[y][:, None]
    gains = torch.maximum(slopes * (1 - x[:, None]), -slopes * x[:, None]).sum(2)
    gains = gains if gains.ndim == 5 else gains[:, :, None]
    windows = gains.unfold(3, side, 1).unfold(4, side, 1).sum((5, 6)).flatten(3)
    best = windows.amax(3).sum(2) if moving else windows.sum(2).amax(2)
    logits = model(x).detach()
    margins = logits - logits.gather(1, y[:, None]) + best
    return margins.scatter(1, y[:, None], -torch.inf).amax(1) < 0


@pytest.mark.parametrize(("classes", "suite"), [(2, "fast"), (4, "fast"), (7, "auto")])
@pytest.mark.parametrize(
    ("shape", "moving"), [((3, 24, 24), True), ((1, 3, 24, 24), True), ((1, 3, 24, 24), False)]
)
def test_suites_find_a_linear_models_worst_rectangle(shape, moving, classes, suite):
    model = Linear(shape, classes)
    x, y = labelled_by(model, shape, n=50, unit=True)
    truth = exactly_robust(model, x, y, 2, moving)
    result = evaluate(
        model,
        (x, y),
        Rectangle(2 / 24, moving=moving),
        suite=suite,
        axes="CTHW" if len(shape) == 4 else None,
    )
    assert truth.any() and not truth.all() and not codes(result) - {"constant-model"}
    assert torch.equal(result.survived, truth)


@pytest.mark.parametrize(
    "attack", [PGD(5), *(ROA(5, placement=p) for p in ("random", "grid", "gradient"))]
)
def test_pixels_outside_one_window_of_each_frame_are_bit_identical(attack):
    model = Linear((3, 4, 12, 20), 3)
    x, y = labelled_by(model, (3, 4, 12, 20), n=5, unit=True)
    changed = (x + attack(model, Batch(x, y, axes="CTHW"), Rectangle(0.25)) != x).any(1)
    for lines, side in ((changed.any(3), 3), (changed.any(2), 5)):
        first = lines.int().argmax(2, keepdim=True)
        assert (
            lines.any(2).all()
            and not (lines & (torch.arange(lines.shape[2]) >= first + side)).any()
        )


def test_a_curve_counts_the_pixels_that_were_needed():
    model = Linear((1, 10, 10), 2)
    x, y = labelled_by(model, (1, 10, 10), unit=True)
    result = evaluate(
        model, (x, y), Rectangle(0.2), eps=[0, 0.05, 0.1, 0.35], keep_adversarial=True
    )
    assert [point.robust.correct for point in result.curve[:2]] == [60, 60]
    found = result.breaking_eps[result.breaking_eps.isfinite()]
    assert set((10 * found).round(decimals=4).tolist()) <= {1, 2, 3}
    assert result.robust.correct == exactly_robust(model, x, y, 2, False).sum()
    assert (result.adversarial != x).flatten(1).sum(1).max() == 4


def test_what_does_not_fit_is_refused():
    with pytest.raises(ToughenError, match="needs pictures or frames"):
        evaluate(Linear((2, 9), 2), (torch.rand(3, 2, 9), torch.zeros(3).long()), Rectangle())
    with pytest.raises(ToughenError, match="needs the threat Rectangle"):
        ROA()(Linear((1, 9, 9), 2), (torch.rand(3, 1, 9, 9), torch.zeros(3).long()), LInf(0.1))
