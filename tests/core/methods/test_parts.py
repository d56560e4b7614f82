"""Views and consistency terms, added to any method."""

import copy

import pytest
import torch
from torch import nn

from helpers import small_cnn, waves
from toughen.adapters.timeseries import ResNet
from toughen.core import (
    AWP,
    TRADES,
    VFATWS,
    Batch,
    Consistency,
    LInf,
    LowBand,
    Mix,
    OnView,
    Standard,
    ToughenError,
    band_split,
    check_method,
    fit,
    history_of,
    kl,
)
from toughen.core.frequency.views import VIEWS
from toughen.core.methods.base import classification

THREAT = LInf(0.1)


def batch():
    return Batch(*waves(6), axes="CT")


def inputs_of(method, given):
    model, seen = small_cnn(), []
    model.register_forward_pre_hook(lambda _, args: seen.append(args[0].detach()))
    method(model, given)
    return seen


def negated(batch):
    return batch.with_inputs(-batch.x)


@pytest.mark.parametrize("name", VIEWS)
def test_a_named_view_changes_what_the_method_sees(name):
    def weights(**keys):
        torch.manual_seed(0)
        keys |= {"method": "standard", "epochs": 1, "validation": 0, "axes": "CT"}
        return next(fit(small_cnn(), waves(16), **keys).parameters())

    assert weights().equal(weights()) and not weights().equal(weights(view=name))


def test_a_view_keeps_to_the_bounds_and_leaves_the_padding():
    x, mask = torch.rand(4, 2, 24), (torch.arange(24) < 20).expand(4, -1)
    method = OnView(Standard(LInf(0.1, (0, 1))), lambda b: b.with_inputs(b.x + 5))
    (seen,) = inputs_of(method, Batch(x, torch.zeros(4).long(), mask, axes="CT"))
    assert seen[..., :20].eq(1).all() and seen[..., 20:].equal(x[..., 20:])
    with pytest.raises(ToughenError, match="with_inputs"):
        OnView(Standard(), lambda b: b.x)(small_cnn(), batch())


def test_the_low_band_view_lies_between_a_sample_and_its_low_band():
    given = batch()
    high = band_split(given, 5, 1.0)[1]
    shares = ((given.x - LowBand()(given).x) * high).sum((1, 2)) / high.square().sum((1, 2))
    torch.testing.assert_close(LowBand(1)(given).x, given.x)
    assert 0 <= shares.min() < shares.max() <= 1


def test_a_mixed_sample_keeps_the_greater_part_of_itself():
    given = Batch(torch.eye(2)[:, :, None].expand(2, 2, 400), torch.arange(2), axes="CT")
    kept = torch.stack([Mix("temporal-cutmixup")(given).x[0, 0].mean() for _ in range(50)])
    assert 0.49 <= kept.min() < 0.9


def test_a_consistency_term_is_its_formula():
    model, given = nn.Sequential(nn.Flatten(), nn.Linear(48, 3)), batch()
    found = Consistency(Standard(LInf(0)), "kl", weight=2, view=negated)(model, given).loss
    term = kl(model(given.x), model(-given.x)).mean()
    torch.testing.assert_close(found, classification(model, given).loss + 2 * term)


@pytest.mark.parametrize("term", ["jsd", "kl", "cosine", "spectral"])
def test_each_term_joins_a_method_by_its_key(term):
    model, keys = ResNet(2, 3, widths=[4]), {"name": term, "view": {"name": "tf-aug", "shift": 2}}
    check_method(Consistency(TRADES(THREAT, steps=1), term), copy.deepcopy(model), batch())
    settings = {"epochs": 1, "validation": 0, "axes": "CT", "awp": 0.01}
    fit(model, waves(16), method="standard", threat=THREAT, consistency=keys, **settings)
    assert history_of(model)[0][term] > 0


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"view": "tfaug"}, "Did you mean tf-aug"),
        ({"view": {"name": "tf-aug", "shfit": 1}}, "Did you mean shift"),
        ({"view": {"name": "3d-cutmix", "gamma": 2}}, "gamma must be from 0 to 1"),
        ({"consistency": {"weight": 1}}, "names nothing"),
        ({"consistency": {"name": "jsd", "band": [0, 0.5]}}, "for the term spectral"),
        ({"consistency": "spectral"}, "doesn't mark its hidden sequence"),
    ],
)
def test_a_wrong_part_is_named(keys, message):
    with pytest.raises(ToughenError, match=message):
        fit(small_cnn(), waves(8), threat=THREAT, axes="CT", **keys)


def test_awp_comes_last():
    with pytest.raises(ToughenError, match=r"AWP\(OnView"):
        OnView(AWP(Standard()), negated)


def test_a_view_of_vfat_can_be_swapped():
    method, given = VFATWS(LInf(0)), batch()
    method.views["strong"] = negated
    assert inputs_of(method, given)[-1].equal(-given.x)
