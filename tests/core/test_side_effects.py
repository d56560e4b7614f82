"""A call changes neither Accelerate's state nor the user's model, and drops no argument unsaid."""

import copy
import io
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from accelerate import Accelerator, PartialState
from accelerate.state import AcceleratorState, GradientState
from safetensors.torch import save
from torch import nn

from helpers import Linear, codes, labelled_by, same_weights, small_cnn, waves
from toughen.core import (
    PGD,
    PGDAT,
    Batch,
    Corruptions,
    InMemory,
    LInf,
    Progress,
    ToughenError,
    evaluate,
    fit,
    logits,
)

THREAT = LInf(0.1)
STATES = (PartialState, AcceleratorState, GradientState)


def trained(model=None, **settings):
    settings = {"method": "fast-at", "epochs": 1, "optimizer": "sgd", "validation": 0} | settings
    return fit(model or small_cnn(), waves(), threat=THREAT, **settings)


@pytest.fixture
def fresh_accelerate(monkeypatch):
    for state in STATES:
        monkeypatch.setattr(state, "_shared_state", {})


def test_fit_and_evaluate_leave_accelerate_unset(fresh_accelerate):
    evaluate(trained(), waves(8), THREAT, shard=True)
    assert [state._shared_state for state in STATES] == [{}, {}, {}]
    assert Accelerator(mixed_precision="bf16").mixed_precision == "bf16"


def test_an_earlier_accelerator_keeps_its_settings_and_changes_nothing(fresh_accelerate):
    expected = trained()
    accelerator = Accelerator(mixed_precision="bf16", gradient_accumulation_steps=4)
    assert same_weights(trained(), expected)
    assert (accelerator.gradient_accumulation_steps, accelerator.mixed_precision) == (4, "bf16")


def test_accelerates_variables_leave_the_step_alone(fresh_accelerate, monkeypatch):
    expected = trained()
    monkeypatch.setenv("ACCELERATE_GRADIENT_ACCUMULATION_STEPS", "8")
    monkeypatch.setenv("ACCELERATE_MIXED_PRECISION", "bf16")
    assert same_weights(trained(), expected)


class Copying(Progress):
    def __init__(self, model):
        self.model, self.copies = model, []

    def advance(self, amount):
        torch.save(self.model, file := io.BytesIO())
        loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
        self.copies += [copy.deepcopy(self.model), loaded]

    def epoch(self, metrics):
        self.advance(0)
        save(self.model.state_dict())  # Refuses weights in another layout.


def structure(model):
    modules = [(type(m), sorted(vars(m)), len(m._forward_hooks)) for m in model.modules()]
    return modules, [weight.requires_grad for weight in model.parameters()]


def with_stem():
    block = nn.Sequential(nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4))
    stem = nn.Unflatten(2, (4, 6)), nn.Conv2d(2, 4, 3, 2, 1)
    return nn.Sequential(*stem, block, nn.Flatten(), nn.Linear(24, 3))


@pytest.mark.parametrize(
    ("make", "settings"), [(small_cnn, {}), (with_stem, {"checkpointing": True})]
)
def test_a_copy_made_during_training_has_only_the_users_classes(make, settings):
    progress = Copying(model := make())
    trained(model, progress=progress, epochs=2, **settings)
    assert len(progress.copies) == 8
    assert all(structure(copied) == structure(make()) for copied in progress.copies)


class Recurrent(nn.Module):
    def __init__(self):
        super().__init__()
        self.gru, self.head = nn.GRU(24, 4, 2, batch_first=True, dropout=0.5), nn.Linear(4, 3)

    def forward(self, x):
        return self.head(self.gru(x)[0][:, -1])


def test_a_copy_made_during_an_evaluation_is_the_model_as_it_was():
    progress = Copying(model := Recurrent())
    evaluate(model, waves(8), THREAT, suite="fgsm", progress=progress)
    for copied in progress.copies[0], progress.copies[1]:
        assert structure(copied) == structure(Recurrent())
        assert copied.training and copied.gru.dropout == 0.5


@pytest.mark.parametrize(
    "second",
    [
        lambda model: evaluate(model, waves(8), THREAT),
        lambda model: evaluate(nn.Sequential(model), waves(8), THREAT),
        lambda model: PGD(1)(model, waves(8), THREAT),
        trained,
    ],
    ids=["evaluate", "wrapped", "attack", "fit"],
)
def test_overlapping_use_from_another_thread_is_refused(second):
    model, inside, done = small_cnn(), threading.Event(), threading.Event()

    class Waiting(Progress):
        def advance(self, amount):
            inside.set()
            done.wait(60)

    with ThreadPoolExecutor(1) as pool:
        first = pool.submit(evaluate, model, waves(8), THREAT, progress=Waiting())
        try:
            assert inside.wait(60)
            with pytest.raises(ToughenError, match="Another thread"):
                second(model)
        finally:
            done.set()
        assert first.result().robust.n == 8
    assert model.training and structure(model) == structure(small_cnn())
    second(model)


def test_an_evaluation_from_a_training_callback_changes_nothing():
    model = small_cnn()

    class Evaluating(Progress):
        def epoch(self, metrics):
            evaluate(model, waves(8), THREAT)

    assert same_weights(trained(model, epochs=2, progress=Evaluating()), trained(epochs=2))


class Masked(Linear):
    def forward(self, x, **kwargs):
        return super().forward(x * kwargs["mask"][:, None] * kwargs.get("gain", 1))


class Passing(nn.Module):
    def __init__(self, inner):
        super().__init__()
        self.inner = inner

    def forward(self, x, **kwargs):
        return self.inner(x, **kwargs)


def test_a_model_with_kwargs_gets_its_mask_and_extras():
    model, x, mask = Masked((2, 6), 3), torch.randn(20, 2, 6), torch.arange(6).expand(20, 6) < 3
    gain = -torch.ones(20, 1, 1)
    batch = Batch(x, model(x, mask=mask, gain=gain).argmax(1), mask, extras={"gain": gain})
    result = evaluate(Passing(model), batch, THREAT, axes="CT")
    assert result.clean.accuracy == 1 and not result.warnings


def test_a_wrapper_of_a_model_that_takes_no_mask_still_runs():
    model = Linear((2, 6), 3)
    data, mask = labelled_by(model, (2, 6)), torch.arange(6)[None] < 3
    plain, wrapped = (evaluate(m, data, THREAT, mask=mask) for m in (model, Passing(model)))
    assert wrapped.survived.equal(plain.survived) and not wrapped.warnings


@pytest.mark.parametrize("wrap", [lambda model: model, Passing])
def test_extras_that_the_model_does_not_take_are_named(wrap):
    batch = Batch(*waves(8), extras={"gian": torch.ones(8)})
    with pytest.warns(UserWarning, match="takes no gian"):
        result = evaluate(wrap(small_cnn()), batch, THREAT)
    assert "unused-extras" in codes(result) and "gian" in result.warnings[-1].message
    for use in (
        lambda model: fit(model, batch, threat=THREAT, epochs=1, validation=0),
        lambda model: PGD(1)(model, batch, THREAT),
        lambda model: logits(model, batch),
    ):
        with pytest.warns(UserWarning, match="takes no gian"):
            use(wrap(small_cnn()))


def test_axes_apply_to_samples_too():
    samples, threat = InMemory(Batch(*waves(8))), LInf([0.1, 0.2])
    assert evaluate(small_cnn(), samples, threat, axes="CT").robust.n == 8
    fit(small_cnn(), samples, threat=threat, axes="CT", epochs=1, validation=0)


def test_joined_batches_keep_their_augmentation():
    batch = Batch(*waves(4), augmentation={"shift": torch.arange(4)})
    assert Batch.join([batch[:1], batch[1:]]).augmentation["shift"].tolist() == [0, 1, 2, 3]


MASK = torch.ones(8, 24, dtype=torch.bool)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: trained(milestones=[0.5]), "milestones has no effect without schedule=step"),
        (lambda: trained(optimizer="adamw", momentum=0.5), "momentum has no effect"),
        (lambda: trained(awp_start=0.5), "awp_start has no effect without awp"),
        (lambda: PGDAT(THREAT, steps=1)(small_cnn(), (*waves(8), MASK, MASK)), "left out"),
        (lambda: evaluate(small_cnn(), (*waves(8), MASK), THREAT, mask=MASK), "replaces the mask"),
        (
            lambda: evaluate(
                small_cnn(),
                waves(8),
                THREAT,
                suite=Corruptions({"same": lambda batch, *_: batch}),
                keep_adversarial=True,
            ),
            "no adversarial inputs",
        ),
    ],
)
def test_an_argument_without_effect_is_named(call, message):
    with pytest.warns(UserWarning, match=message):
        call()


def test_a_typed_key_without_effect_is_named(toughen, tiny, tmp_path):
    result = toughen("run", *tiny, "train.milestones=[0.5]", "eval.eps=[]", "--out", tmp_path / "r")
    assert "train.milestones has no effect" in result.output
