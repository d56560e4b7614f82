"""Models and data that evaluations are known to stumble on."""

import copy
import json
from types import SimpleNamespace

import pytest
import torch
from scipy.stats import binomtest
from torch import nn
from torch.utils.checkpoint import checkpoint
from torch.utils.data import DataLoader, Dataset, IterableDataset, TensorDataset

import forking
from helpers import Linear, codes, labelled_by, same_weights, small_cnn, waves, worst_margin
from toughen.adapters.timeseries import LSTM, ResNet
from toughen.core import APGD, FAB, L2, PGD, Attack, LInf, Square, ToughenError, evaluate, fit
from toughen.core.evaluation import job
from toughen.core.evaluation.scores import wilson
from toughen.core.evaluation.suites import standard
from toughen.core.runtime.precision import has_bf16

pytestmark = pytest.mark.slow
THREAT = LInf(0.1)


@pytest.fixture(params=["pgd", "fast", "auto"])
def suite(request, monkeypatch):
    """Every suite, with the long attacks of `auto` cut short."""
    monkeypatch.setattr(standard, "Square", lambda rescale: Square(30, rescale=rescale))
    monkeypatch.setattr(standard, "FAB", lambda: FAB(5))
    monkeypatch.setattr(standard, "APGD", lambda *_, **settings: APGD(20, **settings))
    return request.param


@pytest.fixture(scope="module")
def trained():
    model = ResNet(2, 3, widths=[32, 32])
    return fit(model, waves(96, steps=64), method="standard", epochs=8, batch_size=16, validation=0)


class Then(nn.Module):
    def __init__(self, model, change):
        super().__init__()
        self.model, self.change = model, change

    def forward(self, x):
        return self.change(self.model(x))


def binary(n=40, shape=(2, 5)):
    model = Linear(shape, 2)
    x, y = labelled_by(model, shape, n)
    return model, x, y, worst_margin(model, x, y, THREAT) < 0


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        (lambda z: z[:, 1] - z[:, 0], set()),
        (lambda z: z.diff(), set()),
        (lambda z: z.diff().squeeze(), set()),
        (lambda z: z.log_softmax(1), set()),
        (lambda z: SimpleNamespace(logits=z), set()),
        (lambda z: {"logits": z}, set()),
        (lambda z: (z, None), set()),
        (lambda z: z.softmax(1), {"probabilities"}),
        (lambda z: (1000 * z).softmax(1), {"probabilities"}),
        (lambda z: z.exp() / z.exp().sum(1, keepdim=True), {"probabilities"}),
        (lambda z: z.diff().sigmoid(), {"probabilities"}),
        (lambda z: z.softmax(1)[:, 1], {"probabilities"}),
        (lambda z: torch.stack([z, 2 * z]).softmax(2).mean(0), {"probabilities"}),
        (lambda z: nn.functional.pad(z, (0, 1), value=-1e9), set()),
    ],
)
def test_every_kind_of_output(suite, change, expected):
    model, x, y, truth = binary()
    result = evaluate(Then(model, change), (x, y), THREAT, suite=suite)
    assert torch.equal(result.survived, truth)
    assert codes(result) == expected


@pytest.mark.parametrize(
    ("shape", "classes"), [((7,), 4), ((1, 1), 2), ((1, 1), 3), ((2, 3, 5), 3), ((1, 2, 3, 4), 2)]
)
def test_every_shape_of_input_and_a_batch_of_one(suite, shape, classes):
    model = Linear(shape, classes)
    x, y = labelled_by(model, shape, 5)
    truth = worst_margin(model, x, y, L2(0.3)) < 0
    assert (evaluate(model, (x, y), L2(0.3), suite=suite, batch_size=1).survived >= truth).all()
    assert evaluate(model, (x[:1], y[:1]), L2(0.3), suite=suite).clean.n == 1


@pytest.mark.parametrize(
    ("model_type", "input_type"),
    [
        (torch.float64, torch.float64),
        (torch.float32, torch.float64),
        (torch.float32, torch.float16),
    ],
)
def test_other_precisions_and_strides(suite, model_type, input_type):
    model, x, y, _ = binary()
    x = x.transpose(1, 2).contiguous().transpose(1, 2).to(input_type)
    result = evaluate(model.to(model_type), (x, y), THREAT, suite=suite)
    assert torch.equal(result.survived, worst_margin(model, x, y, THREAT) < 0)


def test_unbounded_inputs_are_never_clipped_and_broken_bounds_are_an_error():
    model, x, y, _ = binary()
    found = evaluate(model, (x, y), THREAT, keep_adversarial=True).adversarial
    assert (found - x).abs().max().item() == pytest.approx(0.1, rel=1e-4)
    with pytest.raises(ToughenError, match=f"from {x.min():.7g} to {x.max():.7g}"):
        evaluate(model, (x, y), LInf(0.1, (0, 1)))


def test_no_budget_means_no_loss(suite):
    model, x, y, _ = binary()
    y[:5] = 1 - y[:5]
    result = evaluate(model, (x, y), LInf(0), suite=suite)
    assert result.robust == result.clean and result.clean.correct == 35
    assert codes(result) == {"zero-budget"}


@pytest.mark.parametrize("right", [0, 1])
def test_none_or_one_left_to_attack(suite, right):
    model, x, y, truth = binary()
    labels, kept = 1 - y, truth.nonzero()[:right, 0]
    labels[kept] = y[kept]
    assert evaluate(model, (x, labels), THREAT, suite=suite).robust.correct == right


def test_the_curve_never_rises(suite, trained):
    result = evaluate(
        trained, waves(30, steps=64, seed=1), LInf(0.3), eps=[0.1, 0.6, 2], suite=suite
    )
    counts = [result.clean.correct] + [point.robust.correct for point in result.curve]
    assert counts == sorted(counts, reverse=True) and counts[-1] == 0 < counts[1]
    assert result.trusted


@pytest.mark.parametrize("fail", [False, True])
def test_the_model_and_the_rng_are_left_as_they_were(fail):
    class Failing(Attack):
        def search(self, problem):
            problem.logits(problem.region.start(problem.noise))
            raise KeyboardInterrupt

    model, (x, y) = small_cnn().train(), waves()
    model[3].eval()
    model[0].requires_grad_(False)
    model(x).sum().backward()
    before, gradient, state = (
        copy.deepcopy(model),
        model[4].weight.grad.clone(),
        torch.get_rng_state(),
    )
    if fail:
        with pytest.raises(KeyboardInterrupt):
            evaluate(model, (x, y), THREAT, suite=Failing())
    else:
        result = evaluate(model, DataLoader(TensorDataset(x, y), 7), THREAT)
        assert torch.equal(result.predicted, copy.deepcopy(model).eval()(x).argmax(1))
    assert same_weights(model, before)
    assert [m.training for m in model.modules()] == [m.training for m in before.modules()]
    assert [w.requires_grad for w in model.parameters()] == [False] * 2 + [True] * 6
    assert torch.equal(model[4].weight.grad, gradient) and model[0].weight.grad is None
    assert torch.equal(torch.get_rng_state(), state)


@pytest.mark.parametrize(
    "context", [torch.no_grad, torch.inference_mode, lambda: torch.autocast("cpu")]
)
def test_the_callers_context_changes_nothing(context):
    model, x, y, truth = binary()
    with context():
        result = evaluate(model, (x.clone(), y), THREAT)
    assert torch.equal(result.survived, truth) and not result.warnings


def test_a_model_that_changes_its_input_in_place():
    class InPlace(Linear):
        def forward(self, x):
            return super().forward(x.mul_(2).div_(2).add_(0))

    _, x, y, truth = binary()
    result = evaluate(InPlace((2, 5), 2), (x, y), THREAT)
    assert torch.equal(result.survived, truth) and not result.warnings


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_traced_model(trained):
    data = waves(20, steps=64, seed=1)
    traced = evaluate(torch.jit.trace(trained, data[0]), data, LInf(0.3))
    assert torch.equal(traced.survived, evaluate(trained, data, LInf(0.3)).survived)


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_recurrent_model_gives_gradients_with_dropout_off(device):
    if device == "cuda" and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    model, (x, _) = LSTM(2, 3).to(device), waves(12)
    model.lstm.dropout = 0.5
    y = model.eval()(x.to(device)).argmax(1)
    result = evaluate(model, (x, y), LInf(0.01))
    assert codes(result) <= {"one-answer"} and result.clean.accuracy == 1
    assert (model.lstm.dropout, model.lstm.training) == (0.5, False)


def test_neither_batches_nor_chunks_nor_the_source_change_a_verdict(monkeypatch, trained):
    class Stream(IterableDataset):
        def __iter__(self):
            return zip(x, y, strict=True)

    x, y = waves(22, steps=64, seed=1)
    settings = {"threat": LInf(0.6), "suite": PGD(2), "precision": "float32"}
    expected = evaluate(trained, (x, y), **settings, keep_adversarial=True)
    assert 0 < expected.robust.correct < expected.clean.correct
    monkeypatch.setattr(job, "CHUNK_SAMPLES", 8)
    for data in ((x, y), TensorDataset(x, y), DataLoader(TensorDataset(x, y), 5), Stream()):
        result = evaluate(trained, data, **settings, batch_size=3, keep_adversarial=True)
        assert torch.equal(result.survived, expected.survived)
        assert ((result.adversarial - expected.adversarial).abs() > 1e-4).float().mean() < 0.01


def test_a_dataset_is_read_a_chunk_at_a_time(monkeypatch):
    class Lazy(Dataset):
        read = 0

        def __len__(self):
            return len(x)

        def __getitem__(self, row):
            self.read += 1
            return x[row], int(y[row])

    model, x, y, truth = binary(200)
    data, progress = Lazy(), []
    model.register_forward_pre_hook(lambda _, args: progress.append((data.read, len(args[0]))))
    monkeypatch.setattr(job, "CHUNK_ELEMENTS", 400)
    assert torch.equal(evaluate(model, data, THREAT, batch_size=10).survived, truth)
    assert progress[0][0] <= 50 and data.read == 200
    assert max(size for _, size in progress) == 10


def test_passes_are_counted_in_full():
    model, x, y, _ = binary()
    seen = {"forward": 0, "backward": 0}

    def count(_, args, output):
        seen["forward"] += len(output)
        if output.requires_grad:
            output.register_hook(lambda g: seen.update(backward=seen["backward"] + len(g)))

    model.register_forward_hook(count)
    result = evaluate(model, (x, y), THREAT, precision="float32")
    assert sum(record.forward for record in result.attacks) == seen["forward"]
    assert sum(record.backward for record in result.attacks) == seen["backward"]
    assert sum(record.broken for record in result.attacks) == 40 - result.robust.correct
    json.dumps(result.summary(), allow_nan=False)


@pytest.mark.usefixtures("brief_square")
def test_a_constant_model_is_named_and_balanced_accuracy_shows_it():
    model = Linear((3,), 5, scale=0)
    model.bias.data[0] = 1
    y = torch.tensor([0] * 58 + [1] * 30 + [2, 3, 4] * 4)
    result = evaluate(model, (torch.randn(100, 3), y), THREAT)
    assert (result.robust.accuracy, result.robust.balanced, result.robust.worst_class) == (
        0.58,
        0.2,
        0,
    )
    assert "constant-model" in codes(result)


def test_the_judge_throws_out_what_exceeds_the_budget():
    class Cheat(Attack):
        def search(self, problem):
            gradient = problem.probe(
                0 * problem.region.x, lambda z, y: -z.gather(1, y[:, None])[:, 0]
            ).gradient
            problem.logits(100 * gradient.sign())

    model, x, y, _ = binary()
    result = evaluate(model, (x, y), THREAT, suite=Cheat(), keep_adversarial=True)
    assert result.robust.accuracy == 1 and codes(result) == {"over-budget"}
    assert torch.equal(result.adversarial, x)


@pytest.mark.skipif(not has_bf16(torch.device("cpu")), reason="this processor has no bfloat16")
def test_bf16_may_search_but_float32_judges(trained):
    x, y = waves(60, steps=64, seed=1)
    types = set()
    model = copy.deepcopy(trained)
    model.hidden.register_forward_hook(lambda _, args, output: types.add(output.dtype))
    result = evaluate(model, (x, y), LInf(0.5), keep_adversarial=True, effort=0.2)
    assert types == {torch.bfloat16, torch.float32}
    assert torch.equal(trained(result.adversarial).argmax(1) == y, result.survived)
    types.clear()
    exact = evaluate(model, (x, y), LInf(0.5), precision="float32", effort=0.2)
    assert types == {torch.float32} and torch.equal(exact.survived, result.survived)


PREPARED = """
import torch
from accelerate import Accelerator
from toughen.core import LInf, evaluate
model = torch.nn.Sequential(torch.nn.Linear(3, 2))
model = Accelerator(cpu=True, mixed_precision="bf16").prepare(model)
types = []
model[0].register_forward_hook(lambda _, args, output: types.append(output.dtype))
evaluate(model, (torch.randn(9, 3), torch.arange(9) % 2), LInf(0.1))
assert set(types) == {torch.float32, torch.bfloat16}
model(torch.randn(1, 3))
assert types[-1] == torch.bfloat16
"""


def test_a_model_that_accelerate_prepared_is_searched_in_float32_and_judged_as_it_runs(tmp_path):
    (tmp_path / "prepared.py").write_text(PREPARED)
    forking.python(tmp_path / "prepared.py")


def test_transfer_breaks_what_a_weak_attack_left():
    model, x, y, truth = binary()
    result = evaluate(model, (x, y), THREAT, suite=Square(1), transfer=copy.deepcopy(model))
    assert torch.equal(result.survived, truth)
    assert next(record for record in result.attacks if record.name == "transfer").broken > 0


@pytest.mark.parametrize(("correct", "n"), [(0, 5), (1067, 1320), (7, 7), (1, 2)])
def test_wilson_intervals(correct, n):
    expected = binomtest(correct, n).proportion_ci(method="wilson")
    assert wilson(correct, n) == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"suite": "fsat"}, "Did you mean fast"),
        ({"eps": [-1]}, "eps must be"),
        ({"batch_size": 0}, "batch_size"),
        ({"precision": "fp16"}, "precision must be"),
        ({"axes": "CHW"}, "doesn't fit"),
        ({"data": (torch.zeros(0, 2, 5), torch.zeros(0))}, "no samples"),
        ({"data": (torch.zeros(2, 2, 5), torch.tensor([1, 2]))}, "only classes 0 to 1"),
        ({"data": (torch.zeros(2, 2, 5), torch.tensor([0, 1]), torch.tensor([0, 1]))}, "an id"),
        ({"model": nn.Identity()}, "must return logits"),
    ],
)
def test_bad_arguments_are_named(change, message):
    model, x, y, _ = binary()
    with pytest.raises(ToughenError, match=message):
        evaluate(**{"model": model, "data": (x, y), "threat": THREAT} | change)


class Odd(nn.Module):
    """Holds a sparse buffer, checkpoints its activations, and takes one sample at a time."""

    def __init__(self, model):
        super().__init__()
        self.model = model
        self.register_buffer("graph", torch.eye(3).to_sparse())

    def forward(self, x):
        return checkpoint(self.model, x.view(1, 6), use_reentrant=True)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "convert",
    [
        Odd,
        lambda model: torch.compile(model, backend="aot_eager"),
        lambda model: torch.jit.freeze(torch.jit.trace(model.eval(), torch.zeros(1, 6))),
        lambda model: torch.export.export(model, (torch.zeros(1, 6),)).module(),
    ],
)
def test_converted_models(convert):
    model = Linear((6,), 4)
    x, y = labelled_by(model, (6,), 12)
    result = evaluate(convert(model), (x, y), THREAT, batch_size=1)
    assert torch.equal(result.survived, worst_margin(model, x, y, THREAT) < 0)
    assert not result.warnings


def test_an_l2_budget_holds_on_inputs_as_large_as_a_clip():
    pool = nn.Sequential(nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(3, 2))
    x = torch.rand(6, 3, 16, 112, 112)
    result = evaluate(pool, (x, pool(x).argmax(1)), L2(2.0), suite=PGD(2))
    assert codes(result) <= {"one-answer"}
