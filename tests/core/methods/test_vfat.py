import copy
import math

import pytest
import torch
from torch import nn

from helpers import Linear, small_cnn, waves
from toughen.adapters.timeseries import ResNet
from toughen.core import VFATS, VFATW, VFATWS, Batch, LInf, STFAug, TFAug, ToughenError, fit
from toughen.core.frequency.mixes import partner_share, partners
from toughen.core.frequency.spectra import band_split
from toughen.core.methods import vfat

MIXES = ["temporal-cutmix", "3d-cutmix", "temporal-cutmixup", "3d-cutmixup", "subtle-mixup"]


def clips(n=3, shape=(2, 16, 6, 6)):
    return Batch(torch.rand(n, *shape), torch.arange(n) % 2, axes="CTHW")


def test_a_shift_of_zero_returns_the_clip():
    batch = clips()
    assert torch.equal(TFAug(0, 3, 0.5)(batch).x, batch.x)


@pytest.mark.parametrize(("frames", "shift"), [(16, 6), (8, 3), (32, 12)])
def test_tf_aug_leaves_the_low_band_and_rolls_the_high_one(frames, shift):
    batch = clips(shape=(2, frames, 6, 6))
    low, high = band_split(batch, 3, 0.5)
    torch.testing.assert_close(TFAug(6, 3, 0.5)(batch).x - high.roll(shift, 2), low)


def test_a_random_shift_is_some_roll_for_each_clip():
    batch = clips(12)
    low, high = band_split(batch, 3, 0.5)
    moved = TFAug(6, 3, 0.5, random_shift=True)(batch).x - low
    shifts = [
        n
        for a, b in zip(moved, high, strict=True)
        for n in range(16)
        if a.allclose(b.roll(n, 1), atol=1e-6)
    ]
    assert len(shifts) == 12 and len(set(shifts)) > 4


def test_series_shift_within_their_valid_length():
    x, mask = torch.randn(2, 1, 12), torch.arange(12) < torch.tensor([[8], [12]])
    view = TFAug(8, 3, 0.5)(Batch(x, torch.zeros(2), mask, axes="CT")).x
    alone = TFAug(8, 3, 0.5)(Batch(x[:1, :, :8], torch.zeros(1), axes="CT")).x
    torch.testing.assert_close(view[:1], torch.cat([alone, x[:1, :, 8:]], 2))


def test_without_time_the_high_band_is_exchanged():
    batch = Batch(torch.rand(2, 3, 5, 5), torch.zeros(2), axes="CHW")
    low, high = band_split(batch)
    torch.testing.assert_close(TFAug(6, 3, 0.5)(batch).x, low + high.flip(0))
    with pytest.raises(ToughenError, match="temporal-cutmix needs an axis T"):
        STFAug(6, 3, 0.5, mix="temporal-cutmix")(batch)


def test_no_sample_is_its_own_partner():
    chosen = partners(clips(9))
    assert sorted(chosen.tolist()) == list(range(9)) and (chosen != torch.arange(9)).all()


@pytest.mark.parametrize("mix", MIXES)
@pytest.mark.parametrize("mixed", ["high", "whole"])
def test_a_mix_lies_between_its_parts_and_of_equal_parts_is_them(mix, mixed):
    view, batch = STFAug(0, 5, 1.0, mix=mix, mixed=mixed), clips(2)
    low = band_split(batch, 5, 1.0)[0] * (mixed == "high")
    own, result = batch.x - low, view(batch).x - low
    assert (result >= own.amin(0) - 1e-6).all() and (result <= own.amax(0) + 1e-6).all()
    assert not result.allclose(own)
    twins = batch[torch.tensor([0, 0])]
    torch.testing.assert_close(view(twins).x, twins.x)


def shares(mix, **settings):
    batch = Batch(torch.zeros(2000, 1, 20, 20, 20), torch.zeros(2000), axes="CTHW")
    return partner_share(batch, mix, **settings).expand_as(batch.x)[:, 0]


def sides(inside):
    """The sides of each sample's box, after checking that it is one."""
    lines = [inside.movedim(dim, 1).flatten(2).any(2) for dim in (1, 2, 3)]
    lengths = torch.stack([line.sum(1) for line in lines], 1)
    assert torch.equal(inside.flatten(1).sum(1), lengths.prod(1))
    assert all(line.int().diff().abs().sum(1).max() <= 2 for line in lines)
    return lengths


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mix", "gamma", "largest", "smallest"),
    [("temporal-cutmix", 0.6, [8, 20, 20], [4, 20, 20]), ("3d-cutmix", 0.875, [10] * 3, [5] * 3)],
)
def test_cutmix_pastes_a_box_that_the_edges_crop(mix, gamma, largest, smallest):
    share = shares(mix, gamma=gamma)
    assert share.unique().tolist() == [0, 1]
    assert (sides(share == 1).amax(0).tolist(), sides(share == 1).amin(0).tolist()) == (
        largest,
        smallest,
    )


@pytest.mark.parametrize(
    ("mix", "gamma", "largest"),
    [("temporal-cutmixup", 0.6, [8, 20, 20]), ("3d-cutmixup", 0.875, [10] * 3)],
)
def test_cutmixup_blends_and_half_the_time_pastes_the_lighter_clip(mix, gamma, largest):
    share = shares(mix, gamma=gamma)
    blend = share.flatten(1).median(1).values
    assert (blend.mean().item(), blend.var().item()) == pytest.approx((0.5, 1 / 20), rel=0.08)
    box = share != blend.view(-1, 1, 1, 1)
    assert box.flatten(1).any(1).float().mean().item() == pytest.approx(0.5, abs=0.04)
    assert sides(box).amax(0).tolist() == largest
    assert torch.equal(share[box], (blend < 0.5).float().view(-1, 1, 1, 1).expand_as(share)[box])


def test_subtle_mixup_fades_linearly_about_a_small_share():
    share = shares("subtle-mixup", gamma=0.9)
    assert torch.equal(share, share[:, :, :1, :1].expand_as(share))
    fade = share[:, :, 0, 0]
    assert fade.diff(n=2).abs().max() < 1e-6
    torch.testing.assert_close(fade.mean(1), torch.full((2000,), 0.1))
    assert (fade.min().item(), fade.max().item()) == pytest.approx((0, 0.2), abs=2e-3)


@pytest.mark.parametrize("mix", MIXES)
def test_where_whole_clips_mix_the_labelled_one_dominates(mix):
    # A box's sides round to whole steps, which can add a little.
    assert shares(mix, dominant=True).mean((1, 2, 3)).max() < 0.55


def jsd(a, b):
    p, q = (1 / (1 + math.exp(-z)) for z in (a, b))

    def entropy(r):
        return -r * math.log(r) - (1 - r) * math.log(1 - r)

    return entropy((p + q) / 2) - (entropy(p) + entropy(q)) / 2


def ce(z):
    return math.log(1 + math.exp(-z))


# One clip of four frames, each one pixel high and two wide, all (0, 0) but the first, (1, 0). A
# blur with taps (t, 1 − 2t, t) and reflected borders gives its left pixel the high band 2t. The
# logit is x₀ + 2x₁ + 4x₂ − x₃ over the left pixels, and 1 on the clean clip.
WEAK_HIGH = 2 / (2 + math.exp(2))
STRONG_HIGH = 2 * math.exp(-0.5) / (1 + 2 * math.exp(-0.5) + 2 * math.exp(-2))
# The weak view moves the band to frame 1, and the strong one to frame 2. The attack takes
# ε·(1 + 2 + 4 + 1) from the logit.
W, S, DROP = 1 + WEAK_HIGH, 1 + 3 * STRONG_HIGH, 0.8
FIT = (ce(W - DROP) + ce(W)) / 2
BOTH = jsd(W - DROP, W) + 0.8 * jsd(S - DROP, W)
P, Q = (1 / (1 + math.exp(-z)) for z in (W, W - DROP))


@pytest.mark.parametrize(
    ("kind", "settings", "expected"),
    [
        (VFATWS, {}, 0.8 * BOTH + 0.2 * FIT),
        (
            VFATWS,
            {"weight": 0.5, "strong_weight": 2},
            (jsd(W - DROP, W) + 2 * jsd(S - DROP, W) + FIT) / 2,
        ),
        (
            VFATWS,
            {"anchor": "clean"},
            0.8 * (jsd(W - DROP, 1) + 0.8 * jsd(S - DROP, 1)) + 0.2 * FIT,
        ),
        (VFATWS, {"attack_jsd": 1e-3}, 0.8 * BOTH + 0.2 * FIT),
        (
            VFATWS,
            {"strong_shift": 0},
            0.8 * (jsd(W - DROP, W) + 0.8 * jsd(1 - DROP, W)) + 0.2 * FIT,
        ),
        (VFATW, {}, 0.8 * jsd(W - DROP, W) + 0.2 * FIT),
        (
            VFATW,
            {"consistency": "kl", "weight": 1},
            P * math.log(P / Q) + (1 - P) * math.log((1 - P) / (1 - Q)),
        ),
        (VFATW, {"consistency": "cosine"}, 0.2 * FIT),
        (VFATW, {"attack": False}, ce(W)),
        (VFATS, {"with_view": True}, (ce(S) + ce(S - DROP)) / 2),
        (VFATS, {"with_view": False}, ce(S - DROP)),
    ],
)
def test_losses_by_hand(kind, settings, expected):
    model = nn.Sequential(nn.Flatten(), nn.Linear(8, 1, bias=False))
    model[1].weight.data = torch.tensor([[1.0, 0, 2, 0, 4, 0, -1, 0]])
    clip = Batch(torch.eye(8)[0].view(1, 1, 4, 1, 2), torch.tensor([1]), axes="CTHW")
    shift = {} if kind is VFATS else {"shift": 4}
    # A step of 2ε reaches the corner from any start.
    method = kind(LInf(0.1), step_size=2, **shift, **settings)
    assert method(model, clip).loss.item() == pytest.approx(expected, rel=1e-4)


def test_jsd_in_the_attack_can_turn_it_away_from_the_weak_view():
    method = VFATWS(LInf(0.1), attack_jsd=100)
    scores = torch.tensor([[0.0, 3.0]], requires_grad=True)
    view = Batch(torch.zeros(1, 1), torch.tensor([1]))
    method._with_jsd(view, torch.zeros(1, 2), scores, torch.tensor([0])).backward()
    assert scores.grad[0, 1] > 0


def test_views_are_clipped_to_the_bounds():
    assert VFATWS(LInf(0.1))._viewed(clips())[0].x.max() > 1
    assert all(0 <= v.x.min() <= v.x.max() <= 1 for v in VFATWS(LInf(0.1, (0, 1)))._viewed(clips()))


def test_views_share_a_pass_only_where_that_changes_nothing(monkeypatch):
    def run(model):
        sizes, model = [], copy.deepcopy(model)
        model.register_forward_pre_hook(lambda _, args: sizes.append(len(args[0])))
        torch.manual_seed(0)
        return VFATWS(LInf(0.1))(model, Batch(*waves(6), axes="CT")).loss, sizes

    assert run(small_cnn())[1] == [6, 6, 12, 6]
    together, sizes = run(Linear((2, 24), 3))
    assert sizes == [12, 18]
    monkeypatch.setattr(vfat, "mixes_samples", lambda model: True)
    torch.testing.assert_close(run(Linear((2, 24), 3))[0], together)


@pytest.mark.parametrize("mix", MIXES)
def test_more_padding_changes_no_view(mix):
    x, lengths = waves(4, steps=12)[0], torch.tensor([12, 7, 9, 4])[:, None]
    views = []
    for steps, filler in ((12, 0.0), (20, 50.0)):
        mask = torch.arange(steps) < lengths
        padded = torch.where(mask[:, None], nn.functional.pad(x, (0, steps - 12)), filler)
        torch.manual_seed(0)
        view = STFAug(8, 5, 1.0, mix=mix)(Batch(padded, torch.zeros(4), mask, axes="CT"))
        views.append((view.x * mask[:, None])[..., :12])
    torch.testing.assert_close(*views)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["vfat-w", "vfat-s", "vfat-ws"])
def test_the_methods_learn_series(method):
    model = ResNet(2, 3, widths=[8])
    fit(
        model,
        waves(96),
        method=method,
        threat=LInf(0.1),
        axes="CT",
        epochs=8,
        batch_size=16,
        lr=0.02,
    )
    x, y = waves(seed=1)
    assert (model(x).argmax(1) == y).float().mean() > 0.9
