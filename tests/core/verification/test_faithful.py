"""A proof is of the model, so a graph that only seems to agree with it is refused."""

import pytest
import torch
from operators import Lambda
from unaided import Unaided

from toughen.core import Batch, LInf, Regression, ToughenError, evaluate
from toughen.core.verification.graph import Graph


def proofs(function, x, eps, **keys):
    model = Lambda(function)
    y = model(x) if keys else model(x).argmax(1)
    return evaluate(model, (x, y), LInf(eps), suite=Unaided(0, 0), batch_size=16, **keys)


X = torch.tensor([[200.0, 0.0], [300.0, 1.0], [250.0, 2.0]])
exporting = torch.compiler.is_exporting


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: x if len(x) == 1 else x - 50 * (x - 400).relu(), "on 2 samples than on one"),
        (lambda x: (x * (1 if len(x) < 10 else 0.5)).tanh(), "on 16 samples than on one"),
        (lambda x: (x if exporting() else x * 0.8).softmax(1), "differ .* by up to 60"),
        (lambda x: (x if exporting() else x - 50)[:, :1].sigmoid(), "differ .* by up to 50"),
        (lambda x: 1e6 + (x if exporting() else x * 0.8), "differ .* by up to 60"),
    ],
    ids=["beyond the samples", "large batches", "softmax", "sigmoid", "offset"],
)
def test_a_difference_that_the_outputs_hide_is_refused(function, cause):
    model, y = Lambda(function), torch.full((3,), int(function(X).shape[1] == 1))
    with pytest.raises(ToughenError, match=cause):
        evaluate(model, (X, y), LInf(0.1), suite=Unaided(0, 0), batch_size=16)


def test_bounds_on_outputs_are_compared_though_no_sample_is_proved():
    with pytest.raises(ToughenError, match="differ"):
        proofs(lambda x: x if exporting() else x + 5, X, 1.0, task=Regression(0.1))


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.stack([(2 * row).softmax(0) for row in x]),
        lambda x: torch.cat([part.relu() + 1 for part in x.split(2)]).log_softmax(1),
        lambda x: (x.squeeze(0)[None] if len(x) == 1 else x) + x.new_ones(len(x), 1),
    ],
    ids=["loop", "parts", "squeeze"],
)
def test_a_model_may_take_its_batch_apart(function):
    assert proofs(function, X / 100, 0.1).proved.all()


@pytest.mark.parametrize(("at", "proved"), [(5.0, True), (10.0, False)])
def test_scores_that_may_underflow_are_not_proved(at, proved):
    def kernels(x):
        return (-(x - torch.tensor([0.0, -0.1])).square()).exp().log()

    x = torch.full((1, 1), at)
    assert proofs(kernels, x, 0.3 if at > 9 else 0.001).proved.tolist() == [proved]


def test_graphs_that_differ_in_a_constant_share_no_saved_attempts():
    batch = Batch(X, torch.zeros(3))
    first, again, other = (Graph(Lambda(lambda x, by=by: x * by), batch) for by in (2, 2, 3))
    assert first.fingerprint == again.fingerprint != other.fingerprint
