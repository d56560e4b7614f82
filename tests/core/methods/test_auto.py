import pytest
import torch
from torch import nn

from helpers import Linear, same_weights, small_cnn, waves
from toughen.core import AWP, Auto, LInf, Stage, fit
from toughen.core.config import catalogue, document
from toughen.core.runs.recipe import Recipe


def steps_by_epoch(epochs):
    method, steps = Auto(), []
    for epoch in range(1, epochs + 1):
        method.begin_epoch(None, Stage(epoch, epochs, None))
        steps.append(method.attack.steps)
    return steps


def test_the_attack_grows_and_costs_under_two_fifths_of_pgd_10():
    assert steps_by_epoch(8) == [1, 1, 2, 3, 3, 4, 5, 6]
    for epochs in range(1, 300):
        steps = steps_by_epoch(epochs)
        assert sum(steps) + epochs < 0.4 * 11 * epochs


@pytest.mark.parametrize("reach", [1.0, 1.25])
def test_it_trains_on_a_linear_models_worst_case_within_its_reach(reach):
    model, (x, y) = Linear((2, 24), 2), waves(16, 2)
    method = Auto(LInf(0.1), reach=reach)
    method.begin_epoch(model, Stage(8, 8, None))
    slope = (model.weight[1] - model.weight[0]).detach().sign().view(2, 24)
    worst = x + 0.1 * reach * slope * (1 - 2 * y[:, None, None])
    loss = method(model, (x, y)).loss
    torch.testing.assert_close(loss, nn.functional.cross_entropy(model(worst), y))
    assert method.threat.eps == 0.1


def training(recipe, *keys):
    keys = ["data.path=x", *keys]
    train = Recipe.resolve(document.overridden(document.read(recipe), keys)).values["train"]
    return train["optimizer"], train["average"]


def test_its_training_keys_are_recorded_and_yield_to_the_recipe_and_the_user():
    assert training("audio/fsdd") == ("adamw", None)
    assert training("audio/fsdd", "method=auto") == ("muon", 0.99)
    assert training("audio/fsdd", "method=auto", "train.average=null") == ("muon", None)
    assert training("image/cifar10", "method=auto") == ("sgd", 0.99)


def test_it_is_the_default_for_ones_own_data():
    own = [name for name in catalogue.shipped() if name.endswith(("/folder", "/table"))]
    assert [document.read(name)["method"]["name"] for name in own] == ["auto"] * 6


@pytest.mark.parametrize("wrapped", [False, True])
def test_fit_takes_its_training_keys_too(wrapped):
    def fitted(**settings):
        method = AWP(Auto()) if wrapped else "auto"
        return fit(small_cnn(), waves(), method=method, threat=LInf(0.1), epochs=2, **settings)

    assert same_weights(fitted(), fitted(optimizer="muon", average=0.99))
    assert not same_weights(fitted(), fitted(optimizer="adamw"))
    assert not same_weights(fitted(), fitted(average=None))
