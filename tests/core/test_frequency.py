import math

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.ndimage import correlate1d

from toughen.core import Batch, ToughenError, cosine, jsd, kl, spectral
from toughen.core.frequency.spectra import (
    band_pass,
    band_split,
    gaussian_taps,
    temporal_spectra,
)
from toughen.core.frequency.weightings import BandWeights, LearnedWeights


def batch_of(x, axes, mask=None):
    return Batch(x, torch.zeros(len(x), dtype=torch.long), mask, axes=axes)


def test_taps_of_the_usual_blur():
    assert gaussian_taps(3, 0.5) == pytest.approx([0.1065, 0.7870, 0.1065], abs=1e-4)


@pytest.mark.parametrize(
    ("axes", "blurred"), [("CT", [2]), ("TC", [1]), ("CHW", [2, 3]), ("CTHW", [3, 4])]
)
@pytest.mark.parametrize("size", [1, 2, 7])
def test_bands_are_a_reflected_blur_and_the_rest(axes, blurred, size):
    x = torch.randn(2, *[size] * len(axes))
    low, high = band_split(batch_of(x, axes), 5, 1.0)
    expected = x.numpy()
    for dim in blurred:
        expected = correlate1d(expected, gaussian_taps(5, 1.0), dim, mode="mirror")
    torch.testing.assert_close(low, torch.from_numpy(expected))
    torch.testing.assert_close(low + high, x)


def test_padding_enters_neither_band():
    x = torch.randn(1, 2, 6)
    padded = torch.cat([x, torch.full((1, 2, 3), 99.0)], 2)
    low, high = band_split(batch_of(padded, "CT", torch.arange(9)[None] < 6), 5, 1.0)
    torch.testing.assert_close(low[..., :6], band_split(batch_of(x, "CT"), 5, 1.0)[0])
    assert not high[..., 6:].any()


def test_unnamed_axes_are_asked_for():
    with pytest.raises(ToughenError, match="Pass axes="):
        band_split(batch_of(torch.zeros(1, 2, 3), None))


@given(lengths=st.lists(st.integers(1, 12), min_size=1, max_size=4))
def test_parseval(lengths):
    mask = torch.arange(12) < torch.tensor(lengths)[:, None]
    first, second = (batch_of(torch.randn(len(mask), 12, 3), "TC", mask) for _ in range(2))
    squares = ((first.x - second.x).square().sum(2) * mask).sum(1)
    torch.testing.assert_close(spectral(first, second, torch.ones_like, "sum"), squares)
    torch.testing.assert_close(spectral(first, second), squares / (3 * mask.sum(1)))
    halves = spectral(first, second, BandWeights(high=0.5)) + spectral(
        first, second, BandWeights(low=0.5)
    )
    torch.testing.assert_close(halves, spectral(first, second))


def test_the_sum_is_the_papers_formula():
    first, second = (batch_of(torch.randn(2, 10, 3), "TC") for _ in range(2))
    written = (torch.fft.fft(first.x, dim=1) - torch.fft.fft(second.x, dim=1)).abs().square()
    torch.testing.assert_close(spectral(first, second, None, "sum"), written.sum((1, 2)) / 10)


def test_a_tone_falls_in_its_own_band_only():
    tone = batch_of(torch.cos(math.pi / 2 * torch.arange(16.0))[None, None], "CT")
    silence = tone.with_inputs(torch.zeros(1, 1, 16))
    bands = (BandWeights(high=0.25), BandWeights(0.25, 0.75), BandWeights(low=0.75))
    assert [spectral(tone, silence, b).item() for b in bands] == pytest.approx(
        [0, 0.5, 0], abs=1e-6
    )
    _, frequencies, power = next(temporal_spectra(tone.with_inputs(tone.x.bfloat16())))
    assert frequencies[power.argmax()] == 0.5


def test_learned_weights_move_towards_the_change_and_keep_their_mean():
    tone = batch_of(torch.cos(math.pi * torch.arange(16.0))[None, None], "CT")
    silence, weights = tone.with_inputs(torch.zeros(1, 1, 16)), LearnedWeights()
    optimizer = torch.optim.SGD(weights.parameters(), 0.1)
    for _ in range(20):
        optimizer.zero_grad()
        spectral(tone, silence, weights).backward()
        optimizer.step()
    assert spectral(tone, silence, weights) > 2 * spectral(tone, silence)
    assert weights(torch.linspace(0, 1, 9)).mean().item() == pytest.approx(1)


def test_divergences_by_hand():
    p, q = torch.tensor([[0.5, 0.5]]).log(), torch.tensor([[0.25, 0.75]]).log()
    assert kl(p, q).item() == pytest.approx(0.5 * math.log(2) + 0.5 * math.log(2 / 3))
    to_mean = 0.5 * math.log(4 / 3) + 0.5 * math.log(4 / 5)
    from_q = 0.25 * math.log(2 / 3) + 0.75 * math.log(6 / 5)
    assert jsd(p, q).item() == pytest.approx((to_mean + from_q) / 2, rel=1e-5)
    assert cosine(torch.tensor([[1.0, 0]]), torch.tensor([[1.0, 1]])).item() == pytest.approx(
        1 - 0.5**0.5
    )


@pytest.mark.parametrize(("divergence", "expected"), [(kl, 700), (jsd, math.log(2))])
def test_extreme_logits_stay_finite(divergence, expected):
    both = torch.tensor([[0.0, -700], [-700, 0]], requires_grad=True)
    value = divergence(both[:1], both[1:])
    value.backward()
    assert value.item() == pytest.approx(expected)
    assert both.grad.isfinite().all()


SHAPES = st.lists(st.integers(1, 9), min_size=3, max_size=5)


@given(shape=SHAPES, cut=st.floats(0.01, 0.99), seed=st.integers(0, 999))
def test_bands_are_orthogonal_projections_that_add_up(shape, cut, seed):
    torch.manual_seed(seed)
    x, dims = torch.randn(shape, dtype=torch.float64), tuple(range(2, len(shape)))
    low, high = band_pass(x, (0, cut), dims), band_pass(x, (cut, 1), dims)
    torch.testing.assert_close(low + high, x)
    torch.testing.assert_close(band_pass(low, (0, cut), dims), low)
    assert (low * high).sum().abs() < 1e-9


@given(shape=SHAPES, reach=st.integers(0, 6), sigma=st.floats(0.1, 5), level=st.floats(-9, 9))
def test_a_blur_keeps_a_level_and_stays_within_the_range(shape, reach, sigma, level):
    x, axes = torch.rand(shape), {3: "CT", 4: "CHW", 5: "CTHW"}[len(shape)]
    batch = Batch(x, torch.zeros(len(x)).long(), axes=axes)
    low, high = band_split(batch, 2 * reach + 1, sigma)
    raised, _ = band_split(batch.with_inputs(x + level), 2 * reach + 1, sigma)
    torch.testing.assert_close(low + high, x)
    torch.testing.assert_close(raised, low + level)
    assert x.min() - 1e-6 <= low.min() and low.max() <= x.max() + 1e-6
