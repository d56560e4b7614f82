import copy
import pickle

import numpy as np
import onnx
import onnxruntime
import pandas
import pytest
import torch
import transformers
from onnx import TensorProto, helper
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import FixedThresholdClassifier
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sktime.classification.distance_based import KNeighborsTimeSeriesClassifier

from helpers import NORMS, Linear, codes, labelled_by, splitting_threat, worst_margin
from toughen.core import (
    CGBA,
    L1,
    L2,
    PGD,
    Band,
    BlackBox,
    BlackBoxError,
    Burst,
    Certify,
    Corruptions,
    LInf,
    RayS,
    Rectangle,
    Square,
    ToughenError,
    evaluate,
    fit,
)
from toughen.core.attacks import surrogate
from toughen.core.attacks.differences import FiniteDifferences
from toughen.core.evaluation.job import EvalJob
from toughen.core.evaluation.robust_accuracy import attack
from toughen.core.evaluation.suites.standard import Fast

SHAPE = (1, 12)
MODEL = Linear(SHAPE, 3)
X, Y = labelled_by(MODEL, SHAPE, 40)
THREAT = splitting_threat(LInf, MODEL, X, Y)
EXACT = worst_margin(MODEL, X, Y, THREAT) < 0


@pytest.fixture(autouse=True)
def brief_surrogate(monkeypatch):
    monkeypatch.setattr(surrogate, "STEPS", 20)
    monkeypatch.setattr(surrogate, "ROUNDS", 2)


def scores(x):
    return x.reshape(len(x), -1) @ MODEL.weight.detach().numpy().T + MODEL.bias.detach().numpy()


def labels(x):
    return scores(x).argmax(1)


class Counting:
    def __init__(self, function, fails_after=np.inf):
        self.function, self.fails_after, self.sizes = function, fails_after, []

    def __call__(self, x):
        if sum(self.sizes) > self.fails_after:
            raise PermissionError("quota used up")
        self.sizes.append(len(x))
        return self.function(x)


@pytest.mark.parametrize("bounds", [None, (0, 1)])
@pytest.mark.parametrize("norm", NORMS)
def test_finite_differences_give_the_closed_form(norm, bounds):
    model = Linear((30,), 10)
    x, y = labelled_by(model, (30,), unit=bool(bounds))
    threat = splitting_threat(norm, model, x, y, bounds)
    result = evaluate(BlackBox(model), (x, y), threat, suite=FiniteDifferences(50))
    assert result.survived.equal(worst_margin(model, x, y, threat) < 0)


@pytest.mark.parametrize(("norm", "search"), [(LInf, RayS), (L2, CGBA)])
def test_labels_alone_come_near_the_closed_form(norm, search):
    model = Linear((12,), 2)
    x, y = labelled_by(model, (12,), 40)
    threat = splitting_threat(norm, model, x, y)
    box, exact = BlackBox(model, gives="labels"), worst_margin(model, x, y, threat) < 0
    result = evaluate(box, (x, y), threat, suite=search(400), keep_adversarial=True)
    assert (result.survived >= exact).all() and result.robust.correct <= exact.sum() + 1
    assert model(result.adversarial).argmax(1).equal(result.attacked)
    assert threat.bind(result._examples[0].clean).contains(result._examples[0].adversarial)


def test_the_surrogate_learns_the_box():
    transfer = surrogate.Transfer(PGD(10), 200)
    result = evaluate(BlackBox(labels), (X, Y), THREAT, suite=transfer)
    noise = evaluate(BlackBox(labels), (X, Y), THREAT, suite=Square(4))
    assert EXACT.sum() <= result.robust.correct < noise.robust.correct - 5
    assert "no-decision-attack" in codes(result) and not result.trusted


@pytest.mark.parametrize("labelled", [True, False])
@pytest.mark.parametrize("function", [scores, labels])
def test_queries_are_batched_counted_and_limited(function, labelled):
    asked = Counting(function)
    data = (X, Y) if labelled else X
    result = evaluate(BlackBox(asked, queries=300), data, THREAT, batch_size=50)
    assert result.queries.total == sum(asked.sizes) <= 300 * len(X)
    assert max(asked.sizes) <= 50 and np.mean(asked.sizes) > 10
    assert result.queries.gives == function.__name__ and result.labelled == labelled
    assert function.__name__ in result.warnings[0].message and "black-box" in codes(result)
    counts, left = zip(*((n, s.correct) for n, s in result.queries.curve), strict=True)
    assert counts == (0, 10, 30, 100, 300) and list(left) == sorted(left, reverse=True)
    assert (left[0], left[-1]) == (40, result.robust.correct)
    assert result.robust.correct <= EXACT.sum() + (3 if function is labels else 0)


def test_further_budgets_cast_no_doubt_and_dont_flatter_the_curve_of_queries():
    box, further = BlackBox(scores, queries=1000), [THREAT.eps * n for n in (0.25, 0.5, 2)]
    result = evaluate(box, (X, Y), THREAT, eps=further)
    left = {n: score.correct for n, score in result.queries.curve}
    assert result.trusted and max(left) == 1000
    assert left[300] == EXACT.sum() < result.curve[1].robust.correct - 3


def test_an_attack_of_ones_own_choice_stops_at_the_limit():
    asked, row = Counting(scores), EXACT.nonzero()[0]
    evaluate(BlackBox(asked, queries=40), (X[row], Y[row]), THREAT, suite=Square(5000))
    assert 25 < sum(asked.sizes) <= 40


def test_too_few_queries_for_the_input_cast_doubt():
    model = Linear((200,), 2)
    data = labelled_by(model, (200,), 10)
    few, enough = (evaluate(BlackBox(model, queries=n), data, LInf(0.01)) for n in (100, 300))
    assert "queries-exhausted" in codes(few) and enough.trusted


def test_a_target_is_reached_by_labels():
    wanted = evaluate(MODEL, (X, Y), THREAT.at(1), target=2)
    found = evaluate(BlackBox(labels, queries=300), (X, Y), THREAT.at(1), target=2)
    assert wanted.success.correct - 2 <= found.success.correct <= wanted.success.correct


@pytest.mark.parametrize(
    "function",
    [
        lambda x: torch.as_tensor(scores(x)).softmax(1).tolist(),
        lambda x: MODEL(x),
        lambda x: pandas.DataFrame(scores(x)),
        lambda x: [dict(enumerate(row)) for row in scores(x)],
        lambda x: labels(x)[:, None].astype(float),
    ],
    ids=["probabilities", "tensors", "frame", "mappings", "column"],
)
def test_answers_are_read_in_each_usual_form(function):
    assert evaluate(function, (X, Y), LInf(0)).predicted.equal(Y)


@pytest.mark.parametrize("names", [["ok", "bad", "worn"], [-1, 1, 7], [1.0, 2.0, 3.0]], ids=str)
def test_labels_are_matched_as_they_are_spelt(names):
    y = np.array(names)[Y]
    estimator = LogisticRegression(C=100).fit(X[:, 0], y)
    for model in (estimator, estimator.predict, lambda x: estimator.predict(x[:, 0])):
        result = evaluate(model, (X.numpy(), y), LInf(0))
        assert result.clean.accuracy == estimator.score(X[:, 0], y) > 0.9
        assert set(result.to_frame().label) == {str(n).removesuffix(".0") for n in names}


def test_a_pipeline_gets_its_columns_by_name():
    frame = pandas.DataFrame(X[:, 0].numpy(), columns=list("abcdefghijkl"))
    scaled = make_column_transformer((StandardScaler(), list("abc")), remainder="passthrough")
    pipeline = make_pipeline(scaled, LogisticRegression(C=100)).fit(frame, Y)
    shuffled = frame[frame.columns[::-1]].assign(site="north")
    result = evaluate(pipeline, (shuffled, pandas.Series(Y)), LInf(0))
    assert result.predicted.tolist() == pipeline.predict(frame).tolist()
    with pytest.raises(ToughenError, match="fitted to c,"):
        evaluate(pipeline, (frame.drop(columns="c"), Y), LInf(0))


@pytest.mark.parametrize("threshold", [0.2, 0.9])
def test_an_estimators_own_threshold_decides(threshold):
    x, y = X[:, 0].numpy(), (Y[0] == Y).numpy().astype(int)
    estimator = FixedThresholdClassifier(LogisticRegression(), threshold=threshold).fit(x, y)
    inner, y = estimator.estimator_, estimator.predict(x)
    gaps = abs(inner.decision_function(x) - np.log(threshold / (1 - threshold)))
    result = evaluate(BlackBox(estimator, queries=150), (x, y), LInf(0.2))
    assert result.survived.tolist() == (gaps > 0.2 * abs(inner.coef_).sum()).tolist()


def test_votes_get_a_decision_based_attack():
    estimator = KNeighborsClassifier(1).fit(X[:, 0], Y)
    result = evaluate(BlackBox(estimator, queries=150), (X[:10], Y[:10]), LInf(0.3))
    assert "coarse-scores" in codes(result) and "rays" in [r.name for r in result.attacks]


@pytest.mark.slow
def test_sktime_gets_a_panel():
    estimator = KNeighborsTimeSeriesClassifier(distance="euclidean").fit(X.numpy(), Y.numpy())
    assert evaluate(estimator, (X[:6, 0], Y[:6]), LInf(0)).clean.accuracy == 1


def write_onnx(path, shape):
    weights = {"w": MODEL.weight.T, "b": MODEL.bias}
    graph = helper.make_graph(
        [helper.make_node("Flatten", ["in"], ["f"]), helper.make_node("Gemm", [*"fwb"], ["out"])],
        "linear",
        [helper.make_tensor_value_info("in", TensorProto.FLOAT, shape)],
        [helper.make_tensor_value_info("out", TensorProto.FLOAT, [shape[0], 3])],
        [onnx.numpy_helper.from_array(w.detach().numpy(), name) for name, w in weights.items()],
    )
    opsets = [helper.make_opsetid("", 17)]
    onnx.save(helper.make_model(graph, opset_imports=opsets, ir_version=9), path)
    return path


@pytest.mark.parametrize("shape", [["n", 1, 12], [7, 12], [1, 12, 1]], ids=str)
def test_onnx_gets_the_shape_that_it_declares(shape, tmp_path):
    path = write_onnx(tmp_path / "m.onnx", shape)
    for model in (path, onnxruntime.InferenceSession(path)):
        result = evaluate(model, (X.double(), Y), THREAT, suite=FiniteDifferences(30))
        assert result.survived.equal(EXACT)
    with pytest.raises(ToughenError, match=r"takes samples shaped .* but these are \(1, 5\)"):
        evaluate(path, (X[..., :5], Y), THREAT)


@pytest.mark.slow
def test_a_pipeline_of_transformers_gives_its_own_answers():
    sizes = {"hidden_size": 8, "intermediate_size": 8, "image_size": 8, "patch_size": 4}
    config = transformers.ViTConfig(
        num_hidden_layers=1, num_attention_heads=1, num_labels=3, initializer_range=1.0, **sizes
    )
    pipeline = transformers.pipeline(
        "image-classification",
        transformers.ViTForImageClassification(config).eval(),
        image_processor=transformers.ViTImageProcessor(size={"height": 8, "width": 8}),
    )
    x = torch.randint(256, (12, 3, 8, 8)) / 255
    expected = pipeline.model(2 * x - 1).logits.argmax(1)
    assert evaluate(pipeline, x, LInf(0)).predicted.equal(expected) and expected.unique()[1:].any()


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda x: 1 / 0, "failed on .* ZeroDivisionError: division by zero"),
        (lambda x: scores(x)[:1], r"returned shape \(1, 3\)"),
        (lambda x: scores(x).T, r"returned shape \(3, 32\)"),
        (lambda x: None, "returned None"),
        (lambda x: [[1.0] * (1 + n) for n in range(len(x))], "rows of different lengths"),
        (lambda x: scores(x)[:, : 2 + (len(x) > 5)], "scores only classes 0 to 1"),
        (lambda x: np.array(["a", "b", "c"])[labels(x)], "answers a, b, c, but the labels are 0"),
        (LogisticRegression(), "isn't a fitted classifier"),
        (LogisticRegression, "must be an nn.Module, a fitted estimator"),
        ("model.pkl", "There is no file"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_box_that_fails_gets_one_clear_error(function, cause):
    with pytest.raises(ToughenError, match=cause):
        evaluate(function, (X, Y), THREAT)


def test_the_error_holds_what_was_found_and_a_repeat_goes_on(tmp_path):
    def run(asked):
        job = EvalJob(BlackBox(asked, queries=400), (X, Y), THREAT, scratch=tmp_path)
        return attack(job, Fast())

    with pytest.raises(BlackBoxError, match="quota used up") as raised:
        run(Counting(scores, fails_after=6000))
    partial, again = raised.value.result, Counting(scores)
    assert "interrupted" in codes(partial) and not partial.trusted
    assert EXACT.sum() <= partial.robust.correct < partial.clean.correct
    assert run(again).survived.equal(EXACT) and sum(again.sizes) < 4000


def test_a_box_has_no_gradient():
    box = BlackBox(scores)
    for work in (
        lambda: evaluate(box, (X, Y), THREAT, suite="pgd"),
        lambda: PGD(2)(box, (X, Y), THREAT),
    ):
        with pytest.raises(ToughenError, match="has no gradient"):
            work()
    with pytest.raises(ToughenError, match="black box"):
        fit(box, (X, Y), threat=THREAT)
    for same in (copy.deepcopy(box), pickle.loads(pickle.dumps(box))):
        assert same(X).argmax(1).equal(Y)


@pytest.mark.parametrize(
    ("threat", "shape", "axes"),
    [
        (L1(1.0), (1, 12), "CT"),
        (Band(0.3), (1, 12), "CT"),
        (Burst(0.3, height=0.8), (1, 12), "CT"),
        (Rectangle(0.3), (1, 6, 6), "CHW"),
    ],
    ids=["l1", "band", "burst", "rectangle"],
)
def test_other_threats_are_attacked_by_scores(threat, shape, axes):
    model = Linear(shape, 2)
    data = labelled_by(model, shape, 30, unit=bool(threat.bounds))
    white, black = (
        evaluate(m, data, threat, axes=axes) for m in (model, BlackBox(model, queries=150))
    )
    assert black.survived.equal(white.survived) and white.robust.correct < 30


def test_corruptions_and_smoothing_need_only_labels():
    for suite in (Corruptions(), Certify(0.3, 200)):
        white, black = (
            evaluate(m, (X[:4], Y[:4]), L2(0.1), suite=suite, axes="CT") for m in (MODEL, labels)
        )
        assert black.survived.equal(white.survived) and black.clean.correct
    assert black.radii.equal(white.radii) and black.upper[-1].robust.correct < black.clean.correct
    with pytest.raises(ToughenError, match="takes 810 queries"):
        evaluate(BlackBox(labels, queries=500), (X, Y), L2(0.1), suite=suite)


def test_logistic_regression_on_ecg200(real_data):
    train, test = (
        np.loadtxt(real_data / f"ucr/ECG200/ECG200_{part}.tsv") for part in ("TRAIN", "TEST")
    )
    model, (y, x) = LogisticRegression().fit(train[:, 1:], train[:, 0]), np.split(test, [1], 1)
    exact = model.decision_function(x) * y[:, 0] > 0.1 * abs(model.coef_).sum()
    result = evaluate(BlackBox(model, queries=300), (x, y), LInf(0.1))
    assert result.survived.tolist() == exact.tolist()
