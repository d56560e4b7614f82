"""Branch and bound never proves what a known point violates, and proves what holds with room."""

import math
import os
from itertools import islice

import pytest
import torch
from torch import nn
from torch.nn import functional as F

from toughen.core import L2, Batch, LInf, Noise
from toughen.core.verification.branching import ascent, frontier
from toughen.core.verification.branching.by_inputs import InputSplitting
from toughen.core.verification.branching.by_units import UnitSplitting
from toughen.core.verification.branching.condensed import Dual
from toughen.core.verification.branching.condensing import Condenser
from toughen.core.verification.branching.hulls import Hulls
from toughen.core.verification.branching.lanes import started
from toughen.core.verification.branching.products import Matrix
from toughen.core.verification.branching.question import Question
from toughen.core.verification.domain import Domain
from toughen.core.verification.graph import Graph, weights_of
from toughen.core.verification.linear import LinearBounds
from toughen.core.verification.specification import Specification

SEEDS = range(8 if os.getenv("TOUGHEN_PROFILE") == "fuzz" else 1)
HIDDEN = {
    "relu": F.relu,
    "sigmoid": lambda h: (2 * h).sigmoid(),
    "gelu and sin": lambda h: F.gelu(h[:, :4]).repeat(1, 2) + h.sin() / 2,
    "maximum": lambda h: h.view(-1, 2, 4).amax(2).repeat(1, 4) + h / 4,
    "product": lambda h: h * h.flip(1),
    "where": lambda h: torch.where(h > 0.1, h, 0.2 * h + 0.08),
}


class Net(nn.Module):
    def __init__(self, inputs, hidden):
        super().__init__()
        self.layers = nn.ModuleList([nn.Linear(inputs, 8), nn.Linear(8, 8), nn.Linear(8, 2)])
        self.hidden = hidden
        for layer in self.layers:
            nn.init.kaiming_normal_(layer.weight)

    def forward(self, x):
        h = self.hidden(self.layers[0](x))
        return self.layers[2](self.layers[1](h).relu() + h / 2)


class Case:
    """A network over a region, with a clause whose least value an attack has found."""

    def __init__(self, hidden, inputs, threat, rows, seed):
        torch.manual_seed(seed)
        self.model, x = Net(inputs, hidden).eval().requires_grad_(False), torch.rand(1, inputs)
        batch, self.forms = Batch(x, torch.zeros(1)), torch.randn(rows, 2).double()
        graph, weights = Graph(self.model, batch, whole=True), weights_of(self.model)
        self.networks = [graph.network(weights, {}, t) for t in (torch.float64, torch.float32)]
        self.domain = Domain.covering(threat.bind(batch))
        region = threat.bind(Batch(x.repeat(400, 1), torch.zeros(400)))
        delta = region.start(Noise())
        self.spread = float(self.values(region.apply(delta)).std())
        for size in torch.logspace(0, -3, 60).tolist():
            moved = region.apply(delta).requires_grad_()
            delta = region.step(
                delta, -torch.autograd.grad(self.values(moved).sum(), moved)[0], size
            )
        self.least = float(self.values(region.apply(delta)).min())

    def values(self, x):
        return (self.model(x).double() @ self.forms.T).amax(1)

    def question(self, room):
        offsets = torch.full((1, len(self.forms)), room * self.spread - self.least).double()
        clauses = Specification(self.forms[None], offsets)
        return Question(*self.networks, self.domain, clauses, torch.zeros(1, dtype=torch.long))


def worked(kind, question, steps, workers=1):
    with started(workers) as lanes:
        prover = kind(question, lanes)
        list(islice(prover.steps(), steps))
    return prover


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("name", HIDDEN)
def test_a_clause_that_a_point_just_meets_stays_open_and_one_with_room_closes(name, seed):
    number = [*HIDDEN].index(name) + seed
    threat = L2(0.6) if number % 3 == 1 else LInf(0.4)
    case = Case(HIDDEN[name], 3, threat, 1 + number % 2, seed)
    for kind in (UnitSplitting, InputSplitting):
        touching = worked(kind, case.question(0.0), 30)
        assert touching.branches > 1 and -0.3 * case.spread < touching.lowest <= 0
        assert worked(kind, case.question(0.3), 200).lowest > 0


@pytest.mark.slow
def test_a_wide_network_needs_its_branches_on_any_number_of_threads(monkeypatch):
    case = Case(F.relu, 40, LInf(0.3), 1, 0)
    roomy = case.question(0.2)
    bounds = LinearBounds(roomy.network, roomy.domain.row(0), math.inf)
    assert bounds.optimised(roomy.clauses.row(0), 20) < 0
    monkeypatch.setattr(frontier, "ROOM", 3000)
    for workers in (1, 2):
        assert worked(UnitSplitting, roomy, 300, workers).lowest > 0
    assert worked(UnitSplitting, case.question(0.0), 40, 2).lowest <= 0


def test_no_proof_rests_on_the_search_in_float32(monkeypatch):
    lowest = ascent.Ascent.lowest
    monkeypatch.setattr(ascent.Ascent, "lowest", lambda self: lowest(self) + 1e3)
    assert worked(UnitSplitting, Case(F.relu, 12, LInf(0.3), 1, 0).question(0.0), 20).lowest <= 0


@pytest.mark.parametrize("name", ["relu", "sigmoid"])
def test_any_multipliers_give_a_lower_bound(name):
    case = Case(HIDDEN[name], 12, LInf(0.3), 2, 0)
    question = case.question(0.0)
    with started(1) as lanes:
        condenser = Condenser(question.network, question.domain.row(0), {}, 5, math.inf, lanes)
        list(condenser.steps())
        net, goal = condenser.net, condenser.goal(question.clauses).at(torch.zeros(300).long())
        tuned = ascent.Ascent(net, goal, net.box, ascent.usual(net, goal))
        tuned.run(30, 0.3)
    best = tuned.parameters.shares, tuned.equations, tuned.weights, tuned.parameters.tilt
    noise = torch.logspace(-4, 1, 300)
    found = net.certified(goal, net.box, Dual(*(p + noise * torch.randn_like(p) for p in best)))
    assert net.tilted and found.max() <= 0 and found.max() > -3 * case.spread
    torch.testing.assert_close(
        tuned.lowest().double(), tuned.certified(slice(None)), atol=0.05, rtol=0
    )


def test_the_planes_of_a_hull_lie_above_the_relu_and_touch_it_at_their_corner():
    weight = torch.randn(40, 6).double() * (torch.rand(40, 6) < 0.7)
    bias, corners = (
        2 * torch.randn(40, 1).double(),
        torch.cartesian_prod(*[torch.tensor([-1.0, 1])] * 6),
    )
    hulls, corners = Hulls(Matrix.of(weight.to_sparse()), bias), corners.T.double()
    exact = (weight @ corners + bias).relu()

    def planes(tilt):
        c, d, _ = hulls.planes(tilt)
        return c * (weight @ corners) + d * (weight.abs() @ (tilt * corners)) + hulls.offset

    for tilt in (2 * torch.rand(20, 6, 1).double() - 1) * torch.tensor([1, 9] * 10)[:, None, None]:
        assert (planes(tilt.clamp(-1, 1)) >= exact - 1e-12).all()
    torch.testing.assert_close(planes(-corners), exact, atol=1e-3, rtol=0)


@pytest.mark.parametrize("density", [0.0, 0.1, 1.0])
def test_a_matrix_multiplies_alike_whether_it_is_sparse_or_dense(density):
    weight = torch.randn(7, 30) * (torch.rand(7, 30) < density)
    weight[:, :3] = weight[:, -2:] = 0
    matrix, values, forms = Matrix.of(weight.to_sparse()), torch.randn(30, 4), torch.ones(30, 4)
    torch.testing.assert_close(matrix.map(torch.abs).push(values), weight.abs() @ values)
    matrix.pull(values[:7], forms)
    torch.testing.assert_close(forms, 1 + weight.T @ values[:7])
