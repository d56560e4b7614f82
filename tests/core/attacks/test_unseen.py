"""The attacks and threats of the suite `unseen`."""

import pytest
import torch
from torch import nn

from helpers import Linear, labelled_by
from toughen.core import (
    PGD,
    Band,
    Batch,
    Border,
    Burst,
    FrameSaliency,
    LInf,
    MaskedAscent,
    Patch,
    SparseAdv,
    Spikes,
    TemporalTranslation,
    ToughenError,
    Unbounded,
    Unseen,
    check_threat,
    evaluate,
)

UNIT, CLIP = (0, 1), (3, 4, 12, 12)


def clips(shape=CLIP, n=6, scale=1.0):
    model = Linear(shape, 3, scale=scale)
    return model, Batch(*labelled_by(model, shape, n, unit=True), axes="CTHW")


def stubborn(shape):
    """A model that no change can turn, so that attacks run to their end."""
    model = Linear(shape, 2)
    model.bias.data = torch.tensor([1e3, 0])
    return model, Batch(*labelled_by(model, shape, 2, unit=True), axes="CTHW")


def changed_by(title):
    model, batch = stubborn((3, 2, 112, 112))
    result = evaluate(
        model,
        (batch.x, batch.y),
        LInf(0.03, UNIT),
        suite=Unseen([title]),
        axes="CTHW",
        keep_adversarial=True,
    )
    return result.adversarial != batch.x


@pytest.mark.parametrize(
    ("title", "free"),
    [("frame-border", ("border", 4)), ("af", ("border", 5)), ("masked-pgd", ("corner", 43))],
)
def test_fixed_supports_have_their_published_size_and_nothing_else_changes(title, free):
    changed = changed_by(title)
    (kind, size), support = free, torch.zeros(112, 112, dtype=torch.bool)
    if kind == "corner":
        support[:size, :size] = True
    else:
        support[:], support[size:-size, size:-size] = True, False
    assert torch.equal(changed.flatten(0, 2).any(0), support)


@pytest.mark.parametrize(("title", "pixels"), [("spa", 100), ("spa-searched", 100), ("roa", 900)])
def test_each_frame_has_its_own_few_pixels(title, pixels):
    changed = changed_by(title).any(1)
    assert (changed.sum((2, 3)) == pixels).all()
    assert not torch.equal(changed[:, 0], changed[:, 1])


def best_gains(threat, gains):
    """The most that a support can hold of `gains`, shaped (..., steps)."""
    count = int(threat.eps * gains.shape[-1])
    if isinstance(threat, Spikes):
        return gains.topk(count).values.sum(-1)
    return gains.unfold(-1, count, 1).sum(-1).amax(-1)


@pytest.mark.parametrize("threat", [Spikes(0.1, height=0.3), Burst(0.2, height=0.2)])
def test_fast_finds_a_linear_models_worst_spikes_and_burst(threat):
    model = Linear((2, 40), 4)
    x, y = labelled_by(model, (2, 40), 80)
    weight, logits = model.weight.detach().view(4, 2, 40), model(x).detach()
    gains = threat.describe()["height"] * (weight[None] - weight[y][:, None]).abs().sum(2)
    margins = logits - logits.gather(1, y[:, None]) + best_gains(threat, gains)
    truth = margins.scatter(1, y[:, None], -torch.inf).amax(1) < 0
    assert 10 < truth.sum() < 70
    assert torch.equal(evaluate(model, (x, y), threat, axes="CT").survived, truth)


@pytest.mark.parametrize("band", [(0, 0.25), (0.5, 1)])
def test_a_band_holds_all_of_the_change_and_fast_finds_the_worst(band):
    model = Linear((1, 64), 3)
    x, y = labelled_by(model, (1, 64), 80)
    result = evaluate(model, (x, y), Band(0.15, band=band), axes="CT", keep_adversarial=True)
    shares = 2 * torch.fft.fftfreq(64).abs()
    inside = (shares >= band[0]) & ((shares < band[1]) | (band[1] == 1))
    change = result.adversarial - x
    assert torch.fft.fft(change)[..., ~inside].abs().max() < 1e-4
    assert change.square().mean(2).sqrt().max() == pytest.approx(0.15, rel=1e-4)

    weight, logits = model.weight.detach(), model(x).detach()
    slopes = torch.fft.fft(weight[None] - weight[y][:, None], norm="ortho")[..., inside]
    margins = logits - logits.gather(1, y[:, None]) + 0.15 * 8 * slopes.norm(dim=2)
    truth = margins.scatter(1, y[:, None], -torch.inf).amax(1) < 0
    assert 10 < truth.sum() < 70 and torch.equal(result.survived, truth)


@pytest.mark.parametrize(
    "threat",
    [kind(0.2, UNIT) for kind in (Border, Patch, Spikes, Burst)] + [Band(0.05, UNIT)],
    ids=lambda threat: type(threat).__name__,
)
def test_the_threats_keep_their_contract(threat):
    check_threat(threat, clips()[1])


def test_the_frames_that_saliency_changes_are_a_prefix_of_its_ranking():
    model = Linear(CLIP, 2)
    model.weight.data *= torch.tensor([0.5, 2, 1, 1.5]).view(4, 1, 1).expand(CLIP).flatten()
    batch = Batch(*labelled_by(model, CLIP, 40, unit=True), axes="CTHW")
    delta = FrameSaliency()(model, batch, LInf(0.015, UNIT))
    changed = (delta != 0).any(1).flatten(2).any(2)[:, [1, 3, 2, 0]].int()
    assert (changed.diff() <= 0).all() and len(changed.sum(1).unique()) > 2
    early = changed.sum(1) < 4
    assert (model(batch.x + delta).argmax(1) != batch.y)[early].all()


def test_sparse_adv_keeps_to_its_frames_and_stays_finite_on_a_certain_model():
    model, batch = clips(scale=1000)
    attack = SparseAdv(frames=torch.tensor([False, True, False, True]))
    delta = attack(model, batch, Unbounded(bounds=UNIT))
    assert delta.isfinite().all() and not delta[:, :, ::2].any()
    assert (model(batch.x + delta).argmax(1) != batch.y).float().mean() > 0.8


def test_an_attack_without_a_budget_reports_its_distortion():
    model, batch = clips()
    keys = {"suite": Unseen(["sparse-adv"]), "axes": "CTHW", "keep_adversarial": True}
    result = evaluate(model, (batch.x, batch.y), LInf(0.03, UNIT), **keys)
    moved = (result.adversarial - batch.x)[~result.survived].abs().mean()
    assert 0 < result.distortion == pytest.approx(float(moved), rel=1e-4)


class Bent(nn.Module):
    def __init__(self):
        super().__init__()
        self.inner = Linear(CLIP, 2)
        self.inner.bias.data = torch.tensor([30.0, 0])

    def forward(self, x):
        return self.inner((9 * x).sin())


def test_temporal_translation_with_one_tap_is_iterative_fgsm():
    model, threat = Bent(), LInf(16 / 255, UNIT)
    batch = Batch(*labelled_by(model, CLIP, 4, unit=True), axes="CTHW")
    ours = TemporalTranslation(reach=0)(model, batch, threat)
    assert torch.allclose(ours, PGD(10, 0.1, random_start=False)(model, batch, threat), atol=1e-6)


def test_temporal_translation_steps_along_the_published_sum():
    model = Bent()
    x, y = labelled_by(model, CLIP, 4, unit=True)
    total = torch.zeros_like(x)
    for shift in range(-7, 8):
        moved = x.roll(shift, 2).requires_grad_()
        loss = (model(moved) * torch.tensor([-1, 1])).sum(1).exp().log1p().sum()
        tap = torch.tensor(-(shift**2) / (2 * (7 / 3) ** 2)).exp()
        total += 1e12 * tap * torch.autograd.grad(loss, moved)[0].roll(-shift, 2)
    delta = TemporalTranslation(1)(model, Batch(x, y, axes="CTHW"), LInf(0.01))
    assert (delta.sign() == total.sign()).float().mean() > 0.999


def test_what_has_no_meaning_is_refused_with_the_reason():
    model = Linear((1, 20), 2)
    data = labelled_by(model, (1, 20), 8)
    result = evaluate(model, data, LInf(0.1), suite="unseen", axes="CT")
    assert list(result.parts) == ["burst", "spikes", "low-band", "high-band"]
    assert result.robust.accuracy == min(part.robust.accuracy for part in result.parts.values())
    assert "a height and a width" in result.skipped["roa"]
    with pytest.raises(ToughenError, match="sequence of frames"):
        evaluate(model, data, LInf(0.1), suite=Unseen(["tt"]), axes="CT")
    with pytest.raises(ToughenError, match=r"no part brust\. Did you mean burst"):
        evaluate(model, data, LInf(0.1), suite=Unseen(["brust"]), axes="CT")
    with pytest.raises(ToughenError, match="needs a threat with a support"):
        evaluate(model, data, LInf(0.1), suite=MaskedAscent())
