import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from helpers import NORMS
from toughen.core import (
    L2,
    Band,
    Batch,
    Border,
    Burst,
    LInf,
    Patch,
    Rectangle,
    Spikes,
    ToughenError,
)
from toughen.core.runtime.rng import Noise
from toughen.core.threats.regions import fill_level


def batch_of(x, **more):
    return Batch(x, torch.zeros(len(x), dtype=torch.long), **more)


@given(
    norm=st.sampled_from(NORMS),
    shape=st.lists(st.integers(1, 4), min_size=2, max_size=5),
    eps=st.sampled_from([0.0, 1e-4, 0.1, 30.0]),
    bounds=st.sampled_from([None, (0, 1)]),
    seed=st.integers(0, 1000),
)
def test_projection_gives_members_and_keeps_them(norm, shape, eps, bounds, seed):
    torch.manual_seed(seed)
    x, mask = torch.rand(shape), torch.rand(shape) < 0.7
    region = norm(eps, bounds).bind(batch_of(x, mask=mask))
    gradient = torch.randn(shape)
    for delta in (region.project(5 * gradient), region.start(Noise()), region.extreme(gradient)):
        inputs = region.apply(delta)
        assert region.contains(inputs).all()
        assert delta.flatten(1).norm(2 if norm is L2 else torch.inf, 1).max() <= eps * (1 + 1e-5)
        assert torch.equal(inputs[~mask], x[~mask])
        torch.testing.assert_close(region.project(delta), delta)


@pytest.mark.parametrize("norm", NORMS)
def test_membership_refuses_each_way_of_cheating(norm):
    x = torch.tensor([[0.5, 0.99, 0.5]]).repeat(5, 1)
    region = norm(0.1, (0, 1), support=torch.tensor([1, 1, 0])).bind(batch_of(x))
    moves = [[0.1, 0, 0], [0.101, 0, 0], [0, 0.02, 0], [0, 0, 1e-7], [torch.nan, 0, 0]]
    assert region.contains(x + torch.tensor(moves)).tolist() == [True] + [False] * 4


def test_a_budget_per_channel_follows_the_named_axis():
    batch = batch_of(torch.zeros(1, 3, 2), axes="TC")
    step = LInf([0.1, 2.0]).bind(batch).direction(torch.ones(1, 3, 2))
    torch.testing.assert_close(step[0], torch.tensor([[0.1, 2.0]] * 3))
    assert LInf([0.1, 2.0]).at(1.0).eps == (0.05, 1.0)
    with pytest.raises(ToughenError, match="2 channels"):
        LInf([1, 2, 3]).bind(batch)


def test_a_faint_gradient_still_gives_a_whole_step():
    step = L2(2.0).bind(batch_of(torch.zeros(1, 2))).direction(torch.tensor([[3e-30, 4e-30]]))
    torch.testing.assert_close(step, torch.tensor([[1.2, 1.6]]))


def test_fill_level_solves_its_equation():
    rates, caps = torch.tensor([[1.0, 2.0, 4.0]]), torch.tensor([[9.0, 3.0, 1.0]])
    assert fill_level(rates, caps, torch.tensor([6.0])).item() == pytest.approx(2.0)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        (torch.tensor([[-2.5, 255.0]]), "range from -2.5 to 255"),
        (torch.tensor([[0.5, torch.nan]]), "NaN"),
        (torch.ones(1, 2, dtype=torch.uint8), "convert them to floats"),
    ],
)
def test_unfit_data_is_named(x, message):
    with pytest.raises(ToughenError, match=message):
        LInf(0.1, (0, 1)).check(batch_of(x))


@pytest.mark.parametrize("eps", [-0.1, float("nan"), float("inf"), []])
def test_a_meaningless_budget_is_refused(eps):
    with pytest.raises(ToughenError, match="eps must be"):
        LInf(eps)


def test_masks_of_each_usual_shape_line_up():
    steps = torch.tensor([[True, True, False]] * 2)
    assert batch_of(torch.zeros(2, 4, 3), mask=steps).valid.shape == (2, 1, 3)
    assert batch_of(torch.zeros(2, 3, 3), mask=steps, axes="TC").valid.shape == (2, 3, 1)
    assert batch_of(torch.zeros(2, 3, 4, 5), mask=torch.ones(2, 4, 5)).valid.shape == (2, 1, 4, 5)
    with pytest.raises(ToughenError, match="pass axes="):
        _ = batch_of(torch.zeros(2, 3, 3), mask=steps).valid


def test_keyed_noise_ignores_the_batch_and_its_padding():
    batch = batch_of(torch.zeros(400, 2, 50), index=torch.arange(400))
    whole = Noise.keyed(3, batch).uniform(batch.x)
    assert torch.equal(Noise.keyed(3, batch[7:9]).uniform(batch.x[7:9, :, :20]), whole[7:9, :, :20])
    other = Noise.keyed(4, batch).uniform(batch.x)
    assert torch.histc(whole, 10, 0, 1).tolist() == pytest.approx([4000] * 10, rel=0.06)
    for first, second in (
        (whole, other),
        (whole[1:], whole[:-1]),
        (whole[..., 1:], whole[..., :-1]),
    ):
        assert torch.corrcoef(torch.stack([first.flatten(), second.flatten()]))[0, 1].abs() < 0.02


@given(
    kind=st.sampled_from([Rectangle, Border, Patch, Spikes, Burst, Band]),
    shape=st.lists(st.integers(1, 7), min_size=5, max_size=5),
    eps=st.sampled_from([0.0, 0.05, 0.4, 1.0]),
    seed=st.integers(0, 1000),
)
def test_the_other_threats_project_onto_members_and_keep_them(kind, shape, eps, seed):
    torch.manual_seed(seed)
    region = kind(eps, (0, 1)).bind(batch_of(torch.rand(shape), axes="CTHW"))
    gradient = torch.randn(shape)
    for delta in (region.project(gradient), region.start(Noise()), region.extreme(gradient)):
        assert region.contains(region.apply(delta)).all()
        torch.testing.assert_close(region.project(delta), delta)
