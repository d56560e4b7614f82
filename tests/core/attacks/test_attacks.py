import pytest
import torch

from helpers import NORMS, Linear, labelled_by, small_cnn, splitting_threat, waves, worst_margin
from toughen.core import APGD, FAB, FGSM, L2, PGD, Batch, LInf, Problem, Square, evaluate
from toughen.core.attacks import objectives
from toughen.core.attacks.apgd import checkpoints
from toughen.core.attacks.cascade import CascadeAttack
from toughen.core.attacks.objectives import margin
from toughen.core.attacks.oracle import Oracle
from toughen.core.attacks.problem import BestSoFar
from toughen.core.attacks.windows import WindowGrid

pytestmark = pytest.mark.slow
ALL = [
    FGSM(),
    PGD(5, restarts=2),
    APGD(10),
    APGD(10, targets=2),
    FAB(5),
    Square(30),
    CascadeAttack(),
]


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize(
    "attack", [FGSM(), PGD(60, 0.5), APGD(), CascadeAttack()], ids=lambda a: a.name
)
def test_gradient_attacks_reach_a_binary_linear_models_worst_case(norm, attack):
    model = Linear((3, 7), 2)
    x, y = labelled_by(model, (3, 7))
    slope = (model.weight[0] - model.weight[1]).norm(1 if norm is LInf else 2)
    reached = margin(model(x + attack(model, (x, y), norm(0.3))), y)
    torch.testing.assert_close(reached, margin(model(x), y) + 0.3 * slope, atol=1e-4, rtol=0)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("shape", [(9,), (2, 9), (2, 4, 7), (2, 3, 4, 5)])
@pytest.mark.parametrize("attack", ALL, ids=lambda a: a.name)
def test_attacks_keep_to_the_threat_and_follow_the_sample_index(norm, shape, attack):
    model = Linear(shape, 4)
    x, y = labelled_by(model, shape, 6, unit=True)
    batch = Batch(x, y, torch.rand(x.shape) < 0.8, torch.arange(6))
    threat = norm(0.3, (0, 1))
    state = torch.get_rng_state()
    delta = attack(model, batch, threat, seed=1)
    assert torch.equal(torch.get_rng_state(), state)
    assert threat.bind(batch).contains((x + delta).clamp(0, 1)).all()
    assert not delta[~batch.mask].any()
    torch.testing.assert_close(
        attack(model, batch[2:5], threat, seed=1), delta[2:5], atol=1e-3, rtol=0
    )


def test_pgd_takes_any_objective():
    model = Linear((5,), 3)
    x, y = labelled_by(model, (5,))
    delta = PGD(objective=lambda logits, y: logits[:, 2])(model, (x, y), LInf(0.1))
    torch.testing.assert_close(delta, 0.1 * model.weight[2].sign().expand_as(x))


def test_more_restarts_never_do_worse():
    model, (x, y) = small_cnn().eval(), waves()
    one, five = (
        margin(model(x + PGD(2, restarts=n)(model, (x, y), LInf(0.5), seed=0)), y) for n in (1, 5)
    )
    assert (five >= one - 1e-6).all() and (five > one + 1e-4).any()


def test_log_odds_points_where_cross_entropy_does():
    logits, y = torch.randn(5, 4, requires_grad=True), torch.arange(5) % 4
    ours, theirs = (
        torch.autograd.grad(objective(logits, y).sum(), logits)[0]
        for objective in (objectives.log_odds, objectives.cross_entropy)
    )
    torch.testing.assert_close(torch.cosine_similarity(ours, theirs), torch.ones(5))


def test_apgd_checkpoints():
    assert checkpoints(100) == [22, 41, 57, 70, 80, 87, 93, 99]


def test_dlr_by_hand_and_under_shift_and_scale():
    logits, y, pair = torch.tensor([[5.0, 3, 1, 0]]), torch.tensor([0]), torch.tensor([[0, 2]])
    for changed in (logits, 1000 * logits + 7):
        assert objectives.dlr(changed, y).item() == pytest.approx(-2 / 4)
        assert objectives.targeted_dlr(changed, pair).item() == pytest.approx(-4 / 4.5)


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("bounds", [None, (0, 1)])
def test_fab_projects_onto_the_plane_by_the_shortest_move(norm, bounds):
    x, gradient, rise = torch.rand(20, 30), torch.randn(20, 30), torch.linspace(-3, 3, 20)
    ball = norm(1.0, bounds).bind(Batch(x, torch.zeros(20)))
    move = ball.nearest(gradient, rise)
    torch.testing.assert_close((move * gradient).sum(1), rise, atol=1e-3, rtol=0)
    shortest = rise.abs() / gradient.norm(1 if norm is LInf else 2, dim=1)
    if bounds is None:
        torch.testing.assert_close(ball.size(move), shortest)
    else:
        assert (x + move).min() >= -1e-6 and (x + move).max() <= 1 + 1e-6


@pytest.mark.parametrize("norm", NORMS)
def test_fab_breaks_whatever_lies_a_little_inside_the_budget(norm):
    model = Linear((2, 9), 5)
    x, y = labelled_by(model, (2, 9))
    threat = splitting_threat(norm, model, x, y)
    breakable = worst_margin(model, x, y, threat.at(0.99 * threat.eps)) > 0
    assert not evaluate(model, (x, y), threat, suite=FAB()).survived[breakable].any()


@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("shape", [(40,), (2, 20), (2, 6, 6), (1, 2, 8, 8)])
def test_square_nears_the_worst_case_without_a_gradient(norm, shape):
    model = Linear(shape, 2)
    batch, threat, oracle = Batch(*labelled_by(model, shape, 10)), norm(0.2), Oracle(model)
    best = BestSoFar(batch)
    Square(1000).search(Problem.of(oracle, batch, threat.bind(batch), best=best))
    clean = margin(model(batch.x), batch.y)
    share = (best.score - clean) / (worst_margin(model, batch.x, batch.y, threat) - clean)
    assert share.mean() > (0.95 if norm is LInf else 0.45)
    assert (oracle.passes.forward, oracle.passes.backward) == (10 * 1000, 0)


def test_square_windows_by_modality():
    def sides(x, axes, share, tube=False, mask=None):
        batch = Batch(x, torch.zeros(1), mask, axes=axes)
        return WindowGrid.of(batch, LInf(1).bind(batch)).sides(share, tube)[0].tolist()

    assert sides(torch.zeros(1, 3, 32, 32), "CHW", 0.8) == [29, 29]
    assert sides(torch.zeros(1, 100, 4), "TC", 0.1, mask=torch.arange(100)[None] < 50) == [5]
    assert sides(torch.zeros(1, 3, 8, 20, 20), "CTHW", 0.25, tube=True) == [8, 10, 10]
    assert sides(torch.zeros(1, 3, 8, 20, 20), "CTHW", 0.125) == [4, 10, 10]
    assert [Square(rescale=False).share(query) for query in (10, 11, 51)] == [0.8, 0.4, 0.2]


def test_a_success_on_the_way_is_never_lost():
    class Notch(torch.nn.Module):
        def forward(self, x):
            inside = ((x - 0.5).abs() < 0.1).float()
            return torch.cat([torch.ones_like(x), 0.1 * x + 5 * inside], 1)

    data = torch.zeros(1, 1), torch.zeros(1, dtype=torch.long)
    assert PGD(4, 0.25, random_start=False)(Notch(), data, L2(1.0)).item() == 0.5


@pytest.mark.parametrize("norm", NORMS)
def test_fab_stays_near_where_nothing_bounds_it(norm):
    farthest = []

    class Flat(Linear):
        def forward(self, x):
            farthest.append(x.abs().max().item())
            return 1e-9 * super().forward(x) + torch.tensor([1.0, 0.0])

    FAB(3)(Flat((2, 9), 2), (torch.zeros(4, 2, 9), torch.zeros(4, dtype=torch.long)), norm(0.1))
    assert 0.1 < max(farthest) <= 10.001
