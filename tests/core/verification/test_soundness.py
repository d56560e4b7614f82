"""No point leaves its bounds. TOUGHEN_PROFILE=fuzz tries many more networks."""

import math
import os

import pytest
import torch
from operators import tangles
from torch import nn

from toughen.core import L2, Batch, LInf, Noise
from toughen.core.verification import functions
from toughen.core.verification.branching.by_inputs import InputSplitting
from toughen.core.verification.branching.by_units import UnitSplitting
from toughen.core.verification.branching.lanes import started
from toughen.core.verification.branching.question import Question
from toughen.core.verification.domain import Domain
from toughen.core.verification.graph import Graph, weights_of
from toughen.core.verification.intervals import interval_bounds, mapped
from toughen.core.verification.linear import LinearBounds
from toughen.core.verification.nodes import Box, Input
from toughen.core.verification.relaxations import Maximum, Product, ReLU, Smooth
from toughen.core.verification.rules import RULES
from toughen.core.verification.specification import Specification

SEEDS = range(12 if os.getenv("TOUGHEN_PROFILE") == "fuzz" else 1)
FUNCTIONS = {
    **functions.NAMED,
    **{f"gelu-{kind}": function for kind, function in functions.GELU.items()},
    **{f"power {exponent}": functions.power(exponent) for exponent in (3, -2, 0.3, 1, 0)},
    "step": functions.STEP,
    "root": functions.ROOT,
    "elu": functions.elu(2.0, 1.0, 0.5),
    "softplus": functions.softplus(2.0, 1.0),
}


def points(model, threat, x, forms):
    """Random inputs, inputs on the edge, and the ends of a descent on each form of the output."""
    many = x.repeat(len(forms) * 20, 1)
    region = threat.bind(Batch(many, torch.zeros(len(many)), axes="C"))
    found = [region.start(Noise()), region.extreme(torch.randn_like(many))]
    delta = found[0]
    for size in (1.0, 0.5, 0.25, 0.1):
        moved = region.apply(delta).requires_grad_()
        (gradient,) = torch.autograd.grad((model(moved) * forms.repeat(20, 1)).sum(), moved)
        delta = region.step(delta, -gradient, size)
    return torch.cat([region.apply(delta) for delta in (*found, delta)])


def branched(kind, question, branches):
    with started(1) as lanes:
        prover = kind(question, lanes)
        for _ in prover.steps():
            if prover.branches >= branches:
                break
    return prover


def strays(bounds, inputs):
    """The kinds of node whose value leaves its box on some of the inputs."""
    values = {bounds.network.input: inputs.double().unsqueeze(1)}
    for node in bounds.network.nodes[1:]:
        values[node] = mapped(node.value)(*(values[source] for source in node.inputs))
    return [
        type(node).__name__
        for node, (lower, upper) in bounds.boxes.items()
        if not ((lower - 1e-12 <= values[node]) & (values[node] <= upper + 1e-12)).all()
    ]


@pytest.mark.slow
@pytest.mark.parametrize("seed", SEEDS)
def test_no_sampled_or_attacked_point_leaves_the_bounds_of_a_random_network(seed):
    used = set()
    for number, model in enumerate(tangles(seed, 6)):
        x, forms = torch.rand(1, 3), torch.cat([torch.eye(4), -torch.eye(4), torch.randn(2, 4)])
        batch = Batch(x, torch.zeros(1), axes="C")
        eps = (0.01, 0.1, 0.04)[(number + seed) % 3]
        threat = (LInf, L2)[number % 2]([eps, 2 * eps, eps * (number > 1)], (0, 1))
        graph, domain = Graph(model, batch), Domain.covering(threat.bind(batch))
        used |= {getattr(step.target, "_opname", None) for step in graph.steps}
        weights, rows = weights_of(model), Specification(forms.double(), torch.zeros(10).double())
        network = graph.network(weights, {}, torch.float64)
        inputs = points(model, threat, x, forms)
        outputs = model(inputs).double()
        torch.testing.assert_close(
            network.value(inputs[:1].double()), outputs[:1], atol=1e-4, rtol=0
        )
        reached = (outputs @ rows.coefficients.T).amin(0)

        whole = Specification(*(part[None] for part in rows))
        (by_intervals,) = interval_bounds(graph, weights, domain, {}, whole, rounding=True)
        bounds = LinearBounds(network, domain.row(0), math.inf)
        by_lines = bounds.optimised(rows, 0)
        assert strays(bounds, inputs) == []
        assert by_intervals.isfinite().all()
        assert (by_intervals <= reached).all() and (by_lines <= reached).all()

        # Each row now reaches 0, so that no stage may prove it.
        touching = Specification(rows.coefficients, -reached)
        assert (bounds.optimised(touching, 3) <= 0).all()
        quick = graph.network(weights, {}, torch.float32)
        clauses = Specification(*(part[-2:, None] for part in touching))
        question = Question(network, quick, domain, clauses, torch.zeros(2, dtype=torch.long))
        for kind in (UnitSplitting, InputSplitting) if len(SEEDS) > 1 else ():
            prover = branched(kind, question, 12)
            assert prover.branches and -math.inf < prover.lowest <= 0
    assert set(RULES) - used == set()


def boxes(*shape):
    ends = torch.randn(2, *shape).double() * 10 ** torch.empty(shape).uniform_(-2, 1)
    ends += torch.randn(shape) * 2
    ends[1, :5] = ends[0, :5]
    return Box(ends.amin(0), ends.amax(0))


def nonlinear(name):
    if name in FUNCTIONS:
        return Smooth(Input([], [300]), FUNCTIONS[name])
    return {
        "relu": ReLU(Input([], [300])),
        "product": Product(Input([], [300, 2])),
        **{f"maximum of {n}": Maximum(Input([], [300, n])) for n in (1, 2, 5)},
    }[name]


@pytest.mark.parametrize(
    "name", [*FUNCTIONS, "relu", "product", "maximum of 1", "maximum of 2", "maximum of 5"]
)
def test_lines_enclose_their_function_whatever_the_slopes(name):
    node = nonlinear(name)
    box = boxes(*node.inputs[0].shape)
    shares = (1.2 * torch.rand(300, *box.lower.shape).double() - 0.1).clamp(0, 1)
    z, interval = box.lower.lerp(box.upper, shares), node.interval(box)
    values, usual = node.value(z), node.usual_choice(box)
    defined = interval.lower.isfinite() & interval.upper.isfinite()
    assert defined.sum() > 50 and values[:, defined].isfinite().all()
    slack = 1e-9 * (1 + interval.size)
    for choice in (usual, torch.rand_like(usual), torch.rand_like(usual).round()):
        lines = node.lines(box, choice)
        lower, upper = (
            (s * z).reshape(300, 300, -1).sum(2) + offset for s, offset in (lines[:2], lines[2:])
        )
        for below, above in ((lower, upper), interval):
            assert ((below <= values + slack) & (values <= above + slack))[:, defined].all()


def test_the_slack_covers_what_float32_loses_in_a_large_offset():
    class Lossy(nn.Module):
        def forward(self, x):
            return (x + 1e4) - 1e4

    batch = Batch(torch.rand(200, 1), torch.zeros(200))
    model, domain = Lossy(), Domain.covering(LInf(0).bind(batch))
    rows = Specification(torch.ones(200, 1, 1).double(), torch.zeros(200, 1).double())
    with_slack, without = (
        interval_bounds(Graph(model, batch), {}, domain, {}, rows, rounding)
        for rounding in (True, False)
    )
    assert (with_slack <= model(batch.x)).all() and (without > model(batch.x) + 1e-4).any()
