"""Ordinary models whose gradient doesn't see all that they do, and ones that only look so."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from helpers import Linear, codes, labelled_by, worst_margin
from toughen.core import LInf, evaluate

pytestmark = pytest.mark.usefixtures("brief_square")
SHAPE, THREAT = (16,), LInf(0.12)
LINEAR, ROUTER = Linear(SHAPE, 4), Linear(SHAPE, 2, seed=5)
X, Y = labelled_by(LINEAR, SHAPE, 80)
TRUTH = worst_margin(LINEAR, X, Y, THREAT) < 0


class Of(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function, self.linear, self.router = function, LINEAR, ROUTER

    def forward(self, x):
        return self.function(x)


def half(change):
    return lambda x: LINEAR(torch.cat([x[:, :8], change(x[:, 8:])], 1))


def assigned(x):
    copy = torch.zeros_like(x)
    copy[:, :8], copy[:, 8:] = x[:, :8], x[:, 8:].data
    return LINEAR(copy)


SETTLED = {
    "no_grad": (half(torch.no_grad()(lambda x: x * 1)), "restored-gradient"),
    "inference_mode": (half(torch.inference_mode()(lambda x: x * 1)), "restored-gradient"),
    "detach": (half(torch.detach), "restored-gradient"),
    "data": (assigned, "restored-gradient"),
    "all under no_grad": (torch.no_grad()(lambda x: LINEAR(x)), "restored-gradient"),
    "sigmoid": (lambda x: (3 * LINEAR(x)).sigmoid(), "squashed-output"),
    "tanh": (lambda x: LINEAR(x).tanh(), "squashed-output"),
    "percent": (lambda x: 100 * (500 * LINEAR(x)).softmax(1), "squashed-output"),
    "floored logarithm": (
        lambda x: ((999 * LINEAR(x)).softmax(1) + 1e-30).log(),
        "squashed-output",
    ),
}


@pytest.mark.parametrize("name", SETTLED)
def test_a_cut_gradient_or_a_squashed_output_is_settled(name):
    function, code = SETTLED[name]
    result = evaluate(Of(function), (X, Y), THREAT)
    assert 10 < TRUTH.sum() < 70 and result.survived.equal(TRUTH)
    assert codes(result) == {code} and result.trusted


def test_a_tie_that_squashing_makes_goes_to_the_models_own_answer():
    model = Of(lambda x: F.relu(LINEAR(x) - 0.8))
    result = evaluate(model, (X, Y), THREAT, keep_adversarial=True)
    assert result.predicted.equal(model(X).argmax(1))
    assert result.attacked.equal(model(result.adversarial).argmax(1))
    # Where the true class's score can be pushed to zero, class 0 wins the tie.
    lowest = LINEAR(X).gather(1, Y[:, None])[:, 0] - THREAT.eps * LINEAR.weight[Y].norm(1, 1)
    assert not (result.survived & (Y > 0) & (lowest < 0.8)).any()


def side(x):
    return ROUTER(x).argmax(1)


def dispatched(x):
    out = torch.zeros(len(x), 4)
    for expert, sign in enumerate((1, -1)):
        rows = (side(x) == expert).nonzero()[:, 0]
        out = out.index_add(0, rows, sign * LINEAR(x[rows]))
    return out


def by_topk(x):
    top = ROUTER(x).topk(1).indices
    return torch.stack([LINEAR(x), -LINEAR(x)], 2).gather(2, top[:, None].expand(-1, 4, 1))[..., 0]


ROUTED = {
    "index": lambda x: torch.stack([LINEAR(x), -LINEAR(x)], 1)[torch.arange(len(x)), side(x)],
    "argmin": lambda x: LINEAR(x) * (2 * ROUTER(x).argmin(1, keepdim=True) - 1),
    "comparison": lambda x: torch.where(ROUTER(x).diff() < 0, LINEAR(x), -LINEAR(x)),
    "dispatch": dispatched,
    "topk": by_topk,
    "branch": lambda x: torch.cat([LINEAR(r) if side(r) == 0 else -LINEAR(r) for r in x.split(1)]),
}


@pytest.mark.parametrize("name", ROUTED)
def test_a_route_that_can_be_flipped_is_flipped_and_doubted(name):
    """The other route gives the opposite scores, so a sample breaks if either choice can change."""
    rows = (side(X) == 0).nonzero()[-16 if name == "branch" else 0 :, 0]
    x, y = X[rows], Y[rows]
    stays = worst_margin(ROUTER, x, side(x), THREAT) < 0
    result = evaluate(Of(ROUTED[name]), (x, y), THREAT, effort=0.3)
    assert (TRUTH[rows] & ~stays).any() and result.survived.equal(TRUTH[rows] & stays)
    assert "discontinuous" in codes(result) and not result.trusted


def zeroed(x):
    x = x.clone()
    x[x.abs() < 0.3] = 0
    return x


GATES = {
    "hardshrink": lambda x: F.hardshrink(x, 0.3),
    "product": lambda x: x * (x.abs() > 0.3),
    "masked_fill": lambda x: x.masked_fill(~(x.abs() > 0.3), 0),
    "assignment": zeroed,
}


@pytest.mark.parametrize("name", GATES)
def test_a_gate_on_the_input_is_seen_through(name):
    model = Of(lambda x: LINEAR(GATES[name](x)))
    y = model(X).argmax(1)
    slopes = (LINEAR.weight[None] - LINEAR.weight[y][:, None]).detach()
    ends = [GATES[name](X[:, None] + way * THREAT.eps * 0.9999) for way in (1, -1)]
    worst = (
        torch.maximum(*(slopes * end for end in ends)).sum(2) + LINEAR.bias - LINEAR.bias[y, None]
    )
    truth = worst.scatter(1, y[:, None], -1).amax(1) < 0
    result = evaluate(model, (X, y), THREAT, effort=0.3)
    assert result.robust.correct <= truth.sum() + 1 and not result.trusted


def test_a_hard_vote_falls():
    voters = [Linear(SHAPE, 4) for _ in range(3)]
    for voter in voters:
        voter.weight.data += 0.05 * torch.randn_like(voter.weight)
    model = Of(lambda x: sum(F.one_hot(voter(x).argmax(1), 4) for voter in voters).float())
    assert evaluate(model, (X, Y), LInf(2), effort=0.3).robust.correct == 0


class Routing(nn.Module):
    def __init__(self):
        super().__init__()
        self.linear, self.router = nn.Linear(16, 4), nn.Linear(16, 2)

    def forward(self, x):
        return self.linear(x) + 0.3 * self.router(x).argmax(1, keepdim=True) * torch.arange(4)


class HalfCut(Routing):
    def forward(self, x):
        return self.linear(torch.cat([x[:, :10], x[:, 10:].detach()], 1))


@pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("kind", [Routing, HalfCut])
def test_torchscript_hides_its_operations_but_not_their_effect(kind):
    model = torch.jit.script(kind())
    assert not evaluate(model, (X, model(X).argmax(1)), LInf(0.2), effort=0.3).trusted


def checked(x):
    if x.isnan().any() or x.abs().max() > 1e6:
        raise ValueError("bad input")
    return LINEAR(x)


def early_exit(x):
    out, (rows,) = LINEAR(x), (x.abs().amax(1) < 1e3).nonzero(as_tuple=True)
    return out.index_put((rows,), LINEAR(x[rows]))


def gathered_max(x):
    pairs = x.view(-1, 8, 2)
    return LINEAR(pairs.gather(2, pairs.argmax(2, keepdim=True)).expand(-1, 8, 2).flatten(1))


HARMLESS = {
    "max-pooling": lambda x: LINEAR(F.max_pool1d(x[:, None], 3, 1, 1)),
    "max with indices": lambda x: LINEAR(x - x.max(1, keepdim=True).values),
    "max by gathering": gathered_max,
    "sorting": lambda x: LINEAR(x.sort(1).values),
    "a ReLU of its own": lambda x: LINEAR(x * (x > 0)),
    "early exit": early_exit,
    "where": lambda x: LINEAR(torch.where(x > 0, x, 0.1 * x)),
    "signed square": lambda x: LINEAR(x.sign() * x**2),
    "stable softmax": lambda x: LINEAR(x) - LINEAR(x).max(1, keepdim=True).values.detach(),
    "input check": checked,
}


@pytest.mark.parametrize("name", HARMLESS)
def test_a_continuous_model_is_not_doubted(name):
    model = Of(HARMLESS[name])
    result = evaluate(model, (X, model(X).argmax(1)), THREAT)
    assert result.robust.correct and codes(result) <= {"one-answer"}


def test_an_input_check_changes_no_figure_of_a_weak_attack():
    plain, guarded = (evaluate(Of(f), (X, Y), THREAT, suite="fgsm") for f in (LINEAR, checked))
    assert guarded.survived.equal(plain.survived) and guarded.trusted


def test_a_cut_beside_an_input_check_is_restored_and_leaves_no_graph_behind():
    def counting(x):
        model.usage.add_(x.detach().mean())
        return checked(torch.cat([x[:, :8], x[:, 8:].detach()], 1))

    model = Of(counting)
    model.register_buffer("usage", torch.zeros(()))
    result = evaluate(model, (X, Y), THREAT)
    assert result.survived.equal(TRUTH) and codes(result) == {"restored-gradient"}
    assert model.usage == 0 and not model.usage.requires_grad


def test_a_weak_path_through_numpy_is_a_doubt():
    model = Of(half(lambda x: 0.25 * torch.from_numpy(x.detach().numpy())))
    assert not evaluate(model, (X, model(X).argmax(1)), THREAT, effort=0.3).trusted
