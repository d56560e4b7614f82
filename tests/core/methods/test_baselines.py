"""The test that goes with each baseline's definition, and losses worked out by hand."""

import copy
import math

import pytest
import torch
from torch import nn

from helpers import Linear, same_weights, small_cnn, waves
from toughen.core import (
    AAT,
    ATAS,
    AWP,
    ELLE,
    FGSMPGK,
    MART,
    NFGSM,
    PGDAT,
    Batch,
    FastAT,
    LInf,
    Memory,
    Stage,
    Standard,
    ToughenError,
    fit,
)
from toughen.core.data.inputs import as_samples
from toughen.core.methods.oudefend import Restoration
from toughen.core.training import loop
from toughen.core.training.loop import Trainer
from toughen.core.training.settings import TrainConfig

THREAT = LInf(0.1)


def line(slope=1.0):
    """The logits (0, slope·x). With x = 1 and the label 1, the worst input is 0.9."""
    model = nn.Linear(1, 1, bias=False)
    nn.init.constant_(model.weight, slope)
    return model


ONE = Batch(torch.ones(1, 1), torch.tensor([1]), index=torch.tensor([0]))


def sigmoid(z):
    return 1 / (1 + math.exp(-z))


def indexed(rows):
    x, y = waves(8)
    return Batch(x, y, index=torch.arange(8), axes="CT")[torch.tensor(rows)]


def inputs_of(model):
    seen = []
    model.register_forward_pre_hook(lambda _, args: seen.append(args[0].detach()))
    return seen


def test_mart_by_hand():
    p, q = sigmoid(1), sigmoid(0.9)
    kl = p * math.log(p / q) + (1 - p) * math.log((1 - p) / (1 - q))
    expected = -math.log(q) - math.log(1.0001 - (1 - q)) + 500 * (1 - p) * kl
    assert MART(THREAT, beta=500)(line(), ONE).loss.item() == pytest.approx(expected, rel=1e-4)


def test_marts_last_term_vanishes_on_a_certain_answer():
    model = nn.Linear(1, 2, bias=False)
    model.weight.data = torch.tensor([[-25.0], [25.0]])
    losses = [MART(LInf(1.02), beta=beta)(model, ONE).loss.item() for beta in (0, 1000)]
    assert losses[0] > 0.5 and losses[0] == pytest.approx(losses[1])


def test_n_fgsm_leaves_the_ball_but_not_the_bounds():
    model, x = Linear((1000,), 2), torch.full((2, 1000), 0.5)
    x[1], seen = 0.95, inputs_of(model)
    NFGSM(LInf(0.1, (0, 1)))(model, (x, torch.arange(2)))
    assert 0.29 < (seen[-1][0] - 0.5).abs().max() <= 0.3 + 1e-6 and seen[-1].max() == 1


def test_atas_steps_never_rise_with_the_gradient():
    steps = ATAS().step_sizes(torch.tensor([0, 1e-5, 1e-4, 4e-4, 1.0]))
    assert (steps.diff() <= 0).all()
    torch.testing.assert_close(steps[[0, 2, 3, 4]], torch.tensor([14 / 8, 1, 2 / 3, 4 / 8]))


@pytest.mark.parametrize("kind", [ATAS, FGSMPGK])
def test_only_the_batchs_rows_of_the_state_change(kind):
    method, model = kind(THREAT), small_cnn()
    method(model, indexed(range(8)))
    before = copy.deepcopy(method.state_dict())
    method(model, indexed([5, 2]))
    for key, now in method.state_dict().items():
        moved = (now != before[key]).reshape(8, -1).any(1)
        assert moved.nonzero().flatten().tolist() == [2, 5], key


def test_atas_goes_on_from_its_last_perturbation():
    method, model = ATAS(THREAT, step_range=(0.25, 0.25)), line()
    losses = [method(model, ONE).loss.item() for _ in range(9)]
    assert losses == sorted(losses) and losses[-1] == pytest.approx(-math.log(sigmoid(0.9)), 1e-3)


def test_a_stored_perturbation_follows_the_crop_and_the_flip():
    values, memory = torch.rand(1, 1, 4, 4).bfloat16().float(), Memory(side=4)
    plain = Batch(values, torch.zeros(1), index=torch.tensor([0]), axes="CHW")
    affine = torch.tensor([[[-1, 0, 0], [0, 1, 0.5]]])
    moved = Batch(values, plain.y, None, plain.index, "CHW", augmentation={"affine": affine})
    memory.write(plain, values)
    torch.testing.assert_close(memory.read(moved, values)[..., :3, :], values.flip(3)[..., 1:, :])
    memory.write(moved, torch.full_like(values, 2))
    expected = torch.cat([values[..., :1, :], torch.full((1, 1, 3, 4), 2)], 2)
    torch.testing.assert_close(memory.read(plain, values), expected)


def test_fgsm_pgk_by_hand():
    method = FGSMPGK(THREAT)
    method.starts.write(ONE, torch.tensor([[0.125]]))
    # η is projected to 0.1, and one step leads to δ = 0.
    smoothed = -0.9 * math.log(sigmoid(1)) - 0.1 * math.log(sigmoid(-1))
    assert method(line(), ONE).loss.item() == pytest.approx(smoothed + 5.6 * 0.1**2 / 2, rel=1e-5)


def test_a_weak_attack_leaves_fgsm_pgks_average_alone():
    decays = [FGSMPGK().decay({"ratio": torch.tensor(r)}, 0.999) for r in (0.5, 0.83, 1.0)]
    assert decays == [0.999, 1, 1]


def test_aat_draws_budgets_in_proportion_to_their_losses():
    method = AAT(THREAT, scheme="adaptive", budgets=4)
    method.begin_epoch(line(0), Stage(1, 5, lambda: iter([ONE])))
    counts = torch.tensor([3 * method.draw() for _ in range(4000)]).round().long().bincount()
    assert len(counts) == 4 and (counts - 1000).abs().max() < 100
    method.begin_epoch(line(), Stage(1, 5, lambda: iter([ONE])))
    expected = [-math.log(sigmoid(1 - eps)) for eps in (0, 0.05, 0.1, 0.15)]
    assert method.chances.tolist() == pytest.approx(expected, abs=0.012)


def test_aats_curriculum_rises_from_a_twelfth():
    method, model = AAT(LInf(8 / 255), scheme="curriculum"), line()
    seen = inputs_of(model)
    for epoch, eps in ((1, 1), (2, 6.5), (3, 12)):
        method.begin_epoch(model, Stage(epoch, 3, list))
        method(model, ONE)
        assert 255 * (1 - seen[-1].item()) == pytest.approx(eps, abs=1e-3)


@pytest.mark.parametrize(("shape", "resampled"), [((7,), 1), ((5, 3), 2), ((2, 5, 1), 2)])
def test_oudefends_block_keeps_odd_shapes_and_starts_from_its_input(shape, resampled):
    block, h = Restoration(6, len(shape), resampled, 3), torch.randn(2, 6, *shape)
    assert block(h, None).shape == h.shape and not torch.equal(block(h, None), h.relu())
    nn.init.zeros_(block.outer.weight)
    assert torch.equal(block(h, None), h.relu())


def test_awp_takes_its_gradient_at_the_nudged_weights_and_restores_them():
    model, batch, weights = Linear((2, 24), 3), indexed(range(8)), []
    original = copy.deepcopy(model)
    model.register_forward_pre_hook(lambda m, _: weights.append(m.weight.detach().clone()))
    AWP(Standard(), 0.05)(model, batch).loss.backward()
    assert same_weights(model, original)
    assert (weights[1] - weights[0]).norm() / weights[0].norm() == pytest.approx(0.05, rel=1e-4)
    before = Standard()(original, batch).loss
    original.weight.data = weights[1]
    (after := Standard()(original, batch).loss).backward()
    assert after > before
    torch.testing.assert_close(model.weight.grad, original.weight.grad)


def test_awp_searches_once_and_refuses_a_method_with_a_state():
    seen = inputs_of(model := small_cnn())
    AWP(PGDAT(THREAT, steps=3))(model, waves(8))
    assert len(seen) == 5 and torch.equal(seen[-1], seen[-2])
    with pytest.raises(ToughenError, match="leave AWP out"):
        AWP(FGSMPGK())


def test_elle_is_zero_only_for_an_affine_loss():
    method, wrong = ELLE(FastAT(LInf(0.5))), (torch.ones(64, 1), torch.zeros(64).long())
    assert method(line(100), wrong).metrics["nonlinearity"] < 1e-9
    loss, metrics = ELLE(Standard(LInf(0.5)), 1e5)(line(), wrong)
    assert metrics["nonlinearity"] > 1e-6
    assert loss.item() == pytest.approx(
        -math.log(sigmoid(-1)) + 1e5 * metrics["nonlinearity"].item()
    )


def test_adaptive_elle_jumps_on_an_outlier_and_then_shrinks():
    method = ELLE(FastAT(), 4000, adaptive=True)
    weights = [method._adapted(torch.tensor(bend)).item() for bend in (1.0, 2, 1, 9, 1)]
    assert weights == [0, 0, 0, 4000, 3960]


@pytest.mark.parametrize(
    ("method", "settings"),
    [(ATAS, {"awp": 0.01}), (FGSMPGK, {"elle": 10.0, "elle_adaptive": True}), (AAT, {})],
)
def test_a_resumed_run_ends_with_the_same_weights(tmp_path, method, settings):
    def stop(history):
        if len(history) == 3:
            raise KeyboardInterrupt

    def train(*arguments):
        training = TrainConfig(epochs=7, batch_size=16, validation=0, **settings)
        trainer = Trainer(small_cnn(), method(), THREAT, training)
        trainer.run(as_samples(waves(), axes="CT"), *arguments)
        return trainer.model

    with pytest.raises(KeyboardInterrupt):
        train(tmp_path / "state", stop)
    assert same_weights(train(tmp_path / "state"), train())


@pytest.mark.parametrize("guard", [True, False])
def test_the_guard_goes_back_after_a_collapse(monkeypatch, guard):
    model, weights, steps = Linear((2, 24), 3), [], []
    checks = iter([0.65, 0.7, 0.0, 0.75 if guard else 0.0])

    def validate(*_):
        weights.append(model.weight.detach().clone())
        steps.clear()
        return {
            "clean": 0.9,
            "single_step": 0.8,
            "robust": next(checks),
            "constant": False,
            "n": 400,
        }

    def note(*_):
        steps.append(model.weight.detach().clone())
        if len(weights) == 3:
            last_epoch[:] = steps

    last_epoch = []
    model.register_forward_pre_hook(note)
    monkeypatch.setattr(loop, "validate", validate)
    with pytest.warns(
        UserWarning, match="overfitting in epoch 3" if guard else "epoch 2 were kept"
    ):
        fit(model, waves(), method="fast-at", threat=THREAT, epochs=4, guard=guard)
    assert torch.equal(last_epoch[0], weights[1 if guard else 2])
    assert len(last_epoch) == (4 if guard else 2)
    assert torch.equal(model.weight, weights[3 if guard else 1])
