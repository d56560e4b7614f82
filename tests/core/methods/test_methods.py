import math

import pytest
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from helpers import NORMS, small_cnn, waves
from toughen.adapters.timeseries import LSTM, ResNet
from toughen.core import (
    FDCR,
    L2,
    PGDAT,
    TRADES,
    VAT,
    Batch,
    FastAT,
    HiddenSequence,
    LInf,
    Standard,
    ToughenError,
)
from toughen.core.runtime.precision import autocast, has_bf16

WEIGHTINGS = ["uniform", "low-pass", "high-pass", "band", "learned"]


class ByHand(nn.Module):
    """Logits (0, x₁ − 2x₂), and the hidden sequence 3x."""

    def __init__(self):
        super().__init__()
        self.weight, self.hidden = nn.Parameter(torch.tensor([1.0, -2.0])), HiddenSequence("CT")

    def forward(self, x):
        return self.hidden(3 * x)[:, 0] @ self.weight / 3


# The logit is 1 here. Within L∞ 0.1 it runs from 0.7 to 1.3, and the label makes 0.7 the worst.
ONE = Batch(torch.tensor([[[2.0, 0.5]]]), torch.tensor([1]), axes="CT")


def ce(z):
    return math.log(1 + math.exp(-z))


def kl(a, b):
    p, q = (1 / (1 + math.exp(-z)) for z in (a, b))
    return p * math.log(p / q) + (1 - p) * math.log((1 - p) / (1 - q))


@pytest.mark.parametrize(
    ("method", "expected"),
    [
        (Standard(), [ce(1)]),
        (Standard(label_smoothing=0.2), [0.9 * ce(1) + 0.1 * ce(-1)]),
        (PGDAT(LInf(0.1)), [ce(0.7)]),
        (PGDAT(L2(0.1), steps=40, step_size=1), [ce(1 - 0.1 * 5**0.5)]),
        (FastAT(LInf(0.1), step_size=2), [ce(0.7)]),
        # Without a label, either end is a maximum, and the random start picks one.
        (TRADES(LInf(0.1)), [ce(1) + 6 * kl(1, z) for z in (0.7, 1.3)]),
        (TRADES(LInf(0.1), beta=0), [ce(1)]),
        (VAT(L2(0.1), weight=2), [ce(1) + 2 * kl(1, 1 + s * 0.1 * 5**0.5) for s in (1, -1)]),
        # The hidden change is (−0.3, 0.3): all at the Nyquist frequency.
        (FDCR(LInf(0.1), weight=2), [ce(1) + 2 * 0.09]),
        (FDCR(LInf(0.1), weight=1, reduction="sum"), [ce(1) + 0.18]),
        (FDCR(LInf(0.1), weight=1, weighting="low-pass"), [ce(1)]),
        (FDCR(LInf(0.1), weight=1, weighting="high-pass"), [ce(1) + 0.09]),
        (FDCR(LInf(0.1), weight=1, weighting="band"), [ce(1)]),
        (FDCR(LInf(0.1), weight=1, weighting="learned"), [ce(1) + 0.09]),
        (FDCR(LInf(0.1), weight=0, adversarial_ce=0.5), [ce(1) + 0.5 * ce(0.7)]),
    ],
)
def test_losses_by_hand(method, expected):
    loss = method(ByHand(), ONE).loss.item()
    assert any(loss == pytest.approx(value, rel=1e-5) for value in expected)


def test_fast_at_steps_from_a_uniform_start():
    batch = ONE[torch.zeros(4000, dtype=torch.long)]
    method = FastAT(LInf(0.1))
    delta = (method.perturb(ByHand(), batch, method.attack).x - batch.x)[:, 0, 1]
    # U(−ε, ε) + 1.25ε runs from 0.25ε, and is cut off at ε for five samples in eight.
    assert (delta.min().item(), delta.max().item()) == pytest.approx((0.025, 0.1), abs=1e-3)
    assert (delta > 0.0999).float().mean().item() == pytest.approx(5 / 8, abs=0.03)


@pytest.mark.parametrize("kind", [TRADES, VAT])
def test_smoothness_terms_ignore_the_labels(kind):
    model, (x, y) = small_cnn(), waves()
    terms = []
    for labels in (y, (y + 1) % 3):
        torch.manual_seed(0)
        terms.append(kind(LInf(0.3))(small_cnn(), (x, labels)).metrics["consistency"])
    assert terms[0] == terms[1] > 0
    moved = VAT(L2(0.7)).virtual(model, Batch(x, y)).x - x
    torch.testing.assert_close(moved.flatten(1).norm(dim=1), torch.full((len(x),), 0.7))


@pytest.mark.skipif(not has_bf16(torch.device("cpu")), reason="this processor has no bfloat16")
@pytest.mark.parametrize("kind", [TRADES, VAT])
def test_smoothness_attacks_keep_their_strength_in_bf16(kind):
    model, data = ResNet(2, 3, widths=[8]).eval(), waves()
    terms = []
    for bf16 in (False, True):
        with autocast(torch.device("cpu"), bf16):
            terms.append(kind(LInf(0.3))(model, data).metrics["consistency"])
    assert terms[1] > 0.7 * terms[0]


@pytest.mark.slow
@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("network", [ResNet, LSTM])
@pytest.mark.parametrize(
    ("kind", "settings"),
    [(kind, {}) for kind in (Standard, PGDAT, FastAT, TRADES, VAT)]
    + [(FDCR, {"weighting": weighting}) for weighting in WEIGHTINGS],
)
def test_more_padding_changes_no_loss(monkeypatch, norm, network, kind, settings):
    x, y = waves(4, steps=12)
    lengths = torch.tensor([12, 7, 9, 4])[:, None]
    draws = torch.rand(4, 2, 21)

    # The same draws at each valid step, however long the batch is.
    def rand(*shape, **_):
        return draws[..., : shape[-1]] if len(shape) == 3 else draws[:, 0, 0]

    monkeypatch.setattr(torch, "rand", rand)
    monkeypatch.setattr(torch, "randn_like", lambda like: rand(*like.shape) - 0.5)
    losses = []
    for steps, filler in ((12, 0.0), (21, 50.0)):
        mask = torch.arange(steps) < lengths
        padded = torch.where(mask[:, None], nn.functional.pad(x, (0, steps - 12)), filler)
        torch.manual_seed(0)
        model = (
            ResNet(2, 3, widths=[4, 4], stride=2) if network is ResNet else LSTM(2, 3)
        ).double()
        batch = Batch(padded.double(), y, mask, axes="CT")
        losses.append(kind(norm(0.1), **settings)(model, batch).loss)
    torch.testing.assert_close(*losses)


@pytest.mark.parametrize("kind", [PGDAT, FastAT])
def test_an_attack_moves_no_statistic_takes_no_weight_gradient_and_never_waits(kind):
    class NoWaiting(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            waits = (
                "item",
                "__bool__",
                "tolist",
                "numpy",
                "nonzero",
                "cpu",
                "__int__",
                "__float__",
            )
            assert getattr(func, "__name__", "") not in waits
            return func(*args, **(kwargs or {}))

    model, batch, method = small_cnn(), Batch(*waves()), kind(L2(0.1, (-2, 2)))
    learning = []
    model.register_forward_pre_hook(lambda m, _: learning.append(m[0].weight.requires_grad))
    with NoWaiting():
        method(model, batch)
    assert learning == [False] * method.attack.steps + [True]
    assert model[1].num_batches_tracked == 1


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.rnn, self.head = nn.GRU(2, 24), nn.Linear(24, 3)

    def forward(self, x):
        return self.head(self.rnn(x.permute(2, 0, 1))[0].mean(0))


@pytest.mark.parametrize(
    ("model", "layer", "axes"), [(small_cnn(), "4", "CT"), (Recurrent(), "rnn", "TC")]
)
def test_fdcr_reads_a_named_layer_of_any_model(model, layer, axes):
    batch, method = Batch(*waves(), axes="CT"), FDCR(LInf(0.1), layer=layer, weighting="low-pass")
    assert method.tap(model, batch)[1].axes == axes
    assert method(model, batch).metrics["consistency"] > 0


def test_fdcr_names_the_layers_that_it_could_read():
    with pytest.raises(ToughenError, match="layer to one of rnn, head"):
        FDCR(LInf(0.1)).check(Recurrent(), Batch(*waves(), axes="CT"))


def test_a_method_without_a_threat_says_so():
    with pytest.raises(ToughenError, match=r"TRADES\(LInf"):
        TRADES()(small_cnn(), waves())
