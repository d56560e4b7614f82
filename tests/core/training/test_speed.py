"""No tuning changes what is learnt, and the model comes back as it was given."""

import copy
from contextlib import contextmanager

import pytest
import torch
from torch import nn
from torch.nn.utils import prune

from helpers import codes, small_cnn, waves
from toughen.adapters.image import ResNet
from toughen.adapters.video import ResNet3D
from toughen.core import (
    ATAS,
    FDCR,
    MART,
    PGDAT,
    TRADES,
    Batch,
    FreeLB,
    LInf,
    Progress,
    ToughenError,
    evaluate,
    fit,
)
from toughen.core.speedups.folding import in_eval_for_attack
from toughen.core.training.settings import TrainConfig
from toughen.core.training.speed import tuned

THREAT = LInf(0.05)


class Reusing(nn.Module):
    """Its convolution's output goes past the BatchNorm too, so that folding would be wrong."""

    def __init__(self):
        super().__init__()
        self.layer, self.norm, self.head = nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.Linear(4, 3)

    def forward(self, x):
        features = self.layer(x)
        return self.head((self.norm(features).relu() + features).mean(2))


class Viewing(Reusing):
    def forward(self, x):
        return self.head(self.norm(self.layer(x)).view(len(x), -1)[:, :4])


class Adding(Reusing):
    def forward(self, x):
        features = self.layer(x)
        features += x[:, :1, 2:]
        return self.head(self.norm(features).mean(2))


class ViewingToLearn(Reusing):
    def forward(self, x):
        return Viewing.forward(self, x) if self.training else super().forward(x)


def stem(wrap=lambda layer: layer, **keys):
    layers = wrap(nn.Conv2d(3, 4, 3, 2, **keys)), nn.BatchNorm2d(4), nn.ReLU()
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(4, 3))


MODELS = {
    "adding": (Adding, (2, 20), "CT"),
    "viewing to learn": (ViewingToLearn, (2, 20), "CT"),
    "stem": (stem, (3, 8, 8), "CHW"),
    "padding in words": (lambda: stem(padding="valid"), (3, 8, 8), "CHW"),
    "series": (small_cnn, (2, 20), "CT"),
    "reusing": (Reusing, (2, 20), "CT"),
    "viewing": (Viewing, (2, 20), "CT"),
    "pictures": (lambda: ResNet(3, width=16, blocks=[1, 1]), (3, 8, 8), "CHW"),
    "clips": (lambda: ResNet3D(3, width=16, blocks=[1, 1], stem=(3, 3, 3)), (3, 4, 8, 8), "CTHW"),
}


@contextmanager
def stepping(*arguments):
    with tuned(*arguments) as tuning, tuning.epoch(), tuning.step():
        yield


def gradients(model, method, batch, **settings):
    """In float64, where no rounding flips a step of the attack."""
    model, method = copy.deepcopy(model), copy.deepcopy(method)
    with stepping(model, batch[:2], batch, TrainConfig(**settings), Progress()):
        for _ in range(2):  # The second pass meets running statistics that have moved.
            torch.manual_seed(1)
            method(model.train(), batch).loss.backward()
    return {name: weight.grad for name, weight in model.named_parameters()}, model.state_dict()


def setting(name):
    build, shape, axes = MODELS[name]
    x, rows = torch.randn(6, *shape, dtype=torch.float64), torch.arange(6)
    model = build().double()
    for dropout in (module for module in model.modules() if isinstance(module, nn.Dropout)):
        dropout.p = 0  # Its mask follows the layout.
    return model, Batch(x, rows % 3, index=rows, axes=axes)


@pytest.mark.parametrize(
    "method", [PGDAT(THREAT, steps=2), TRADES(THREAT, steps=2)], ids=["train", "eval"]
)
@pytest.mark.parametrize("name", MODELS)
def test_the_tuned_path_has_the_plain_ones_gradients(name, method):
    model, batch = setting(name)
    plain = gradients(model, method, batch, tuning="off")
    for tuning in ("rule", "timed"):
        torch.testing.assert_close(gradients(model, method, batch, tuning=tuning), plain)


@pytest.mark.parametrize("kind", [PGDAT, MART, FDCR, FreeLB, ATAS])
def test_checkpointing_changes_neither_gradients_nor_statistics(kind):
    model, batch = setting("pictures")
    found = [gradients(model, kind(THREAT), batch, checkpointing=on) for on in (False, True)]
    torch.testing.assert_close(*found)


def test_checkpointing_takes_blocks_that_work_in_place_or_move_a_buffer():
    normed = nn.utils.parametrizations.spectral_norm(nn.Conv2d(4, 4, 1))
    block = nn.Sequential(nn.ReLU(inplace=True), normed, nn.Tanh(), nn.Conv2d(4, 4, 1))
    model, batch = stem().insert(2, block).double(), setting("stem")[1]
    found = [gradients(model, PGDAT(THREAT), batch, checkpointing=on) for on in (False, True)]
    torch.testing.assert_close(*found)


def test_a_pruned_convolution_is_not_folded():
    model = stem(lambda layer: prune.l1_unstructured(layer, "weight", 0.5))
    fit(model, setting("stem")[1], method="trades", threat=THREAT, epochs=1, validation=0)
    assert type(model[1]) is nn.BatchNorm2d and (model[0].weight == 0).sum() == 54


def test_gradients_from_earlier_work_change_nothing():
    clean, batch = setting("stem")
    used = copy.deepcopy(clean)
    used.eval()(batch.x).sum().backward()
    for model in (clean, used):
        fit(model, batch, threat=THREAT, epochs=1, validation=0)
    torch.testing.assert_close(used.state_dict(), clean.state_dict())


def test_checkpointing_keeps_less_for_the_backward_pass():
    model, batch = setting("pictures")
    kept = {False: [], True: []}
    for on, sizes in kept.items():
        hooks = torch.autograd.graph.saved_tensors_hooks(
            lambda tensor, sizes=sizes: sizes.append(tensor.numel()) or tensor,
            lambda tensor: tensor,
        )
        with stepping(model, batch[:2], batch, TrainConfig(checkpointing=on), Progress()), hooks:
            model(batch.x)
    assert sum(kept[True]) < sum(kept[False]) / 2
    with pytest.raises(ToughenError, match="needs blocks"):
        fit(small_cnn(), waves(), threat=THREAT, checkpointing=True)


def test_tuning_is_applied_and_the_model_comes_back_with_its_own_modules():
    model, batch = setting("series")

    def parts():
        weights = [(weight, weight.stride(), weight.data_ptr()) for weight in model.parameters()]
        return [(m, type(m), sorted(vars(m))) for m in model.modules()], weights

    before, layouts = parts(), []
    with model[2].register_forward_hook(lambda _, args, out: layouts.append(out.stride(1))):
        with (
            stepping(model, batch[:2], batch, TrainConfig(), Progress()),
            in_eval_for_attack(model),
        ):
            assert not any(isinstance(module, nn.BatchNorm1d) for module in model)
            model(batch.x)
        fit(model, batch, method="trades", threat=THREAT, epochs=1, validation=0)
    assert layouts[-1] == 1 and parts() == before


class Cramped(nn.Sequential):
    def forward(self, x):
        if len(x) > 5:
            torch.empty(2**60, dtype=torch.uint8)
        return super().forward(x)


def test_a_batch_that_does_not_fit_is_split_with_a_note():
    roomy, data = nn.Sequential(nn.Flatten(), nn.Linear(48, 3)).double(), waves(32)
    cramped = Cramped(*copy.deepcopy(roomy))
    keys = {"method": {"name": "fast-at", "random_start": False}, "threat": THREAT, "epochs": 2}
    fit(roomy, data, batch_size=16, **keys)
    with pytest.warns(UserWarning, match="ran in 4 pieces"):
        fit(cramped, data, batch_size=16, **keys)
    torch.testing.assert_close(cramped.state_dict(), roomy.state_dict())

    whole, split = (evaluate(model, data, LInf(0.01)) for model in (roomy, cramped))
    assert torch.equal(whole.survived, split.survived) and 0 < whole.robust.correct < 32
    assert codes(split) - codes(whole) == {"batches-split"}
    assert not next(w for w in split.warnings if w.code == "batches-split").doubt
