"""Models and arguments as users bring them: a result or the cause, from every entry point."""

import pytest
import torch
from torch import nn

from helpers import Linear, codes, labelled_by, same_weights
from toughen.core import PGD, TRADES, LInf, ToughenError, evaluate, fit

SHAPE, THREAT = (12,), LInf(0.1)
DATA = labelled_by(Linear(SHAPE, 3), SHAPE, 90)
ENTRIES = {
    "evaluate": lambda model, threat: evaluate(model, DATA, threat).breaking_eps,
    "attack": lambda model, threat: PGD(3)(model, DATA, threat, seed=0),
    "fit": lambda model, threat: (
        fit(model, DATA, method="trades", threat=threat, epochs=1, validation=0).weight
    ),
}


class Halving(Linear):
    in_place = False

    def forward(self, x):
        return super().forward(x.mul_(0.5) if self.in_place else x * 0.5)


@pytest.mark.parametrize("entry", ENTRIES)
def test_inference_mode_and_a_changed_input_change_no_result(entry):
    expected, before = ENTRIES[entry](Halving(SHAPE, 3), THREAT), DATA[0].clone()
    model = Halving(SHAPE, 3)
    model.in_place = True
    with torch.inference_mode():
        found = ENTRIES[entry](model, THREAT)
    assert found.equal(expected) and DATA[0].equal(before)


@pytest.mark.parametrize("entry", ENTRIES)
def test_a_number_is_no_threat(entry):
    with pytest.raises(ToughenError, match=r"LInf\(0.1\)"):
        ENTRIES[entry](Linear(SHAPE, 3), 0.1)


def test_a_budget_may_be_a_fraction_and_a_method_a_class():
    assert LInf("8/255").eps == 8 / 255
    with pytest.raises(ToughenError, match="must be a number"):
        LInf("small")
    models = (
        fit(Linear(SHAPE, 3), DATA, method=m, threat=THREAT, epochs=1) for m in (TRADES, "trades")
    )
    assert same_weights(*models)


class Leaky(Linear):
    level = None

    def forward(self, x):
        current = super().forward(x)
        fits = self.level is not None and self.level.shape == current.shape
        self.level = 0.9 * self.level + current if fits else current
        return self.level


@pytest.mark.parametrize(
    ("model", "cause"),
    [(nn.Linear(5, 3), r"can't run on inputs shaped \(90, 12\)"), (Leaky(SHAPE, 3), "keeps state")],
)
def test_a_model_that_cannot_be_evaluated_gives_the_cause(model, cause):
    with pytest.raises(ToughenError, match=cause):
        evaluate(model, DATA, THREAT)


class FeaturesFirst(Linear):
    def forward(self, x):
        return x, super().forward(x)


def test_labels_that_do_not_match_the_outputs_are_named():
    model, (x, y) = Linear(SHAPE, 3), DATA
    (warning,) = evaluate(model, (x, (y + 1) % 3), THREAT).warnings
    assert warning.code == "below-chance" and warning.doubt
    assert "(0 → 2, 1 → 0, 2 → 1) would make it 100.0%" in warning.message
    assert "below-chance" in codes(evaluate(FeaturesFirst(SHAPE, 3), DATA, THREAT))
    assert codes(evaluate(model, (x, torch.arange(90) % 3), THREAT)) == {"below-baseline"}
