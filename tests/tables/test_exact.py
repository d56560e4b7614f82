import json

import numpy as np
import pytest
from sklearn.decomposition import PCA
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PowerTransformer, QuantileTransformer

from ensembles import WORDS, fitted, loans, neighbours
from helpers import codes
from toughen.core import L0, L1, L2, BlackBox, Constrained, LInf, Regression, evaluate, open_model
from toughen.core.evaluation.stages import trees as stage
from toughen.core.verification.trees import branching, search

pytestmark = pytest.mark.filterwarnings("ignore:X does not have valid feature names")
MODELS = [
    *("xgboost", "lightgbm", "lightgbm-zeros", "histogram", "tree", "forest", "extra"),
    *("boosting", "ada", "xgboost-sparse", "lightgbm-encoded"),
]
NORMS = {np.inf: (LInf, 1.25), 2: (L2, 1.5), 1: (L1, 3), 0: (lambda eps: L0(eps, height=9), 2)}


def drawn_threat(seed, like):
    """With the arguments of `neighbours` for the same threat."""
    rng, order = np.random.default_rng(seed), list(NORMS)[seed % 4]
    norm, eps = NORMS[order]
    fixed = ["rate"] if order in (1, 2) else []
    keys = {"fixed": fixed + ["town"] * rng.integers(2), "categories": int(rng.integers(3))}
    keys["increasing"], related = ["debt"] * int(rng.random() < 0.3), bool(rng.integers(3))
    relations, columns = ["debt <= income + 1"] * related, {"rate": "number"}
    threat = Constrained(
        norm(eps), like, scale="units", relations=relations, columns=columns, **keys
    )
    return threat, keys | {"order": order, "eps": eps, "related": related}


def check_against_enumeration(model, x, y, seed, attacked=None, rows=24):
    threat, keys = drawn_threat(seed, x)
    x, y = x[:rows], y[:rows]
    result = evaluate(attacked or model, (x, y), threat, suite="distance", keep_adversarial=True)
    others, origin, distance = neighbours(x, **keys)
    wrong, nearest = model.predict(others) != y[origin], np.full(len(x), np.inf)
    np.minimum.at(nearest, origin[wrong], distance[wrong])
    assert result.survived.tolist() == result.proved.tolist() == np.isinf(nearest).tolist()
    assert ((model.predict(result.rows) == y) == result.survived.numpy()).all()
    assert (result.rows.isna().to_numpy() == x.isna().to_numpy()).all()
    assert not {"not-exact", "search-unfinished", "proof-refuted", "over-budget"} & {*codes(result)}
    if keys["order"] != np.inf:  # There the enumeration lacks the thresholds themselves.
        assert result.breaking_eps.numpy() == pytest.approx(nearest, abs=1e-9)
    return result


@pytest.mark.parametrize("turn", range(3))
@pytest.mark.parametrize("name", MODELS)
def test_each_verdict_and_distance_is_that_of_an_enumeration(name, turn):
    seed = 3 * MODELS.index(name) + turn
    x, y = loans(seed=seed, classes=2 + (turn == 1))
    model, x = fitted(name, x, y, seed)
    check_against_enumeration(model, x, y, seed)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("last", ["branching", "solver"])
def test_the_last_stages_are_exact_alone(last, seed, monkeypatch):
    monkeypatch.setattr(search, "ROUNDS", (0,))
    monkeypatch.setattr(search, "ascend", lambda reach, *_: reach.home)
    if last == "solver":
        monkeypatch.setattr(search, "branch_and_bound", lambda *_: branching.Branched())
    x, y = loans(seed=seed)
    model, x = fitted(("forest", "xgboost")[seed % 2 ^ (last == "solver")], x, y, seed)
    result = check_against_enumeration(model, x, y, seed, rows=10)
    assert sum(s.proved + s.broken for s in result.stages if s.name == "exact") > 0


@pytest.mark.parametrize("name", ["xgboost", "lightgbm", "histogram", "forest", "boosting"])
def test_a_regressors_worst_errors_are_those_of_an_enumeration(name):
    seed = MODELS.index(name)
    x, y = loans(seed=seed, classes=0)
    model, x = fitted(name, x, y, seed)
    threat, keys = drawn_threat(seed, x)
    result = evaluate(model, (x[:16], y[:16]), threat, task=Regression(tolerance=2.5))
    others, origin, _ = neighbours(x[:16], **keys)
    worst = np.zeros(16)
    np.maximum.at(worst, origin, np.abs(model.predict(others) - y[origin]))
    assert result.robust.rmse == pytest.approx(np.sqrt(np.mean(worst**2)), rel=1e-4)
    assert result.survived.tolist() == result.proved.tolist() == (worst <= 2.5).tolist()


def test_a_regressor_with_a_log_link_is_exact():
    x = np.arange(60.0)[:, None] % 6
    y = np.exp(x[:, 0] / 2)
    model = HistGradientBoostingRegressor(loss="poisson", min_samples_leaf=2).fit(x, y)
    result = evaluate(model, (x[:6], y[:6]), LInf(1), task=Regression(tolerance=2))
    assert result.proved.tolist() == result.survived.tolist() == [True] * 3 + [False] * 3


@pytest.mark.parametrize(
    ("name", "file"), [("xgboost", "m.json"), ("xgboost", "m.ubj"), ("lightgbm", "m.txt")]
)
def test_a_boosters_own_file_is_exact(name, file, tmp_path):
    x, y = loans(classes=2 + (file == "m.ubj"))
    model, x = fitted(name, x, y)
    (model.get_booster() if name == "xgboost" else model.booster_).save_model(tmp_path / file)
    check_against_enumeration(model, x, y, 4, open_model(tmp_path / file))


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("name", ["forest", "boosting"])
def test_a_converted_pipeline_with_an_input_for_each_column_is_exact(name, classes, tmp_path):
    from skl2onnx import to_onnx

    x, y = loans(gaps=False, classes=classes)
    x = x.astype({name: object if name in WORDS else "float32" for name in x})
    model, _ = fitted(name, x, y)
    model[0].transformers[1][1][0].set_params(add_indicator=False)
    (tmp_path / "m.onnx").write_bytes(to_onnx(model.fit(x, y), x[:1]).SerializeToString())
    threat = Constrained(LInf(0.3), x)
    ours, theirs = (evaluate(m, (x[:30], y[:30]), threat) for m in (tmp_path / "m.onnx", model))
    assert ours.proved.tolist() == ours.survived.tolist() and ours.trusted
    # A tie of votes may round to either side in float32.
    assert (ours.survived != theirs.survived).sum() <= (name == "forest")


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("step", [PowerTransformer(), QuantileTransformer(n_quantiles=20)])
def test_a_distance_ends_at_the_threshold_behind_a_scaler(step, dtype):
    x = np.linspace(1, 9, 41, dtype=dtype)[:, None]
    y = (x[:, 0] > 4.1).astype(int)
    model = make_pipeline(step, RandomForestClassifier(1, bootstrap=False)).fit(x, y)
    result = evaluate(model, (x, y), LInf(9), suite="distance", keep_adversarial=True)
    assert (model.predict(result.adversarial.numpy()) != y).all()
    moves = (result.breaking_eps.numpy() * (1 - 2 * y))[:, None]
    assert (model.predict(x + moves * (1 + 1e-4)) != y).all()
    assert (model.predict(x + moves * (1 - 1e-4)) == y).all()


def test_only_rows_of_the_other_class_go_toward_a_target():
    x, y = loans()
    model, x = fitted("xgboost", x, y)
    both, aimed = (evaluate(model, (x, y), Constrained(LInf(0.3)), target=t) for t in (None, 0))
    assert aimed.survived.tolist() == np.where(y == 0, both.correct, both.survived).tolist()
    assert aimed.proved.tolist() == aimed.survived.tolist() != both.survived.tolist()


def test_what_cannot_be_read_as_trees_goes_by_queries_and_says_why():
    x = np.random.default_rng(0).normal(size=(40, 3))
    y = (x[:, 0] > 0).astype(int)
    forest = RandomForestClassifier(3, random_state=0)
    mixed = evaluate(make_pipeline(PCA(), forest).fit(x, y), (x[:2], y[:2]), LInf(9))
    assert mixed.verified is None and "PCA" in str(mixed) and "not-exact" in codes(mixed)
    asked = evaluate(BlackBox(forest.fit(x, y), queries=50), (x[:2], y[:2]), LInf(0.1))
    assert asked.queries and asked.verified is None and "not-exact" not in codes(asked)


def test_a_row_that_runs_out_of_time_is_open_and_a_doubt(monkeypatch):
    monkeypatch.setattr(search, "ROUNDS", (0,))
    monkeypatch.setattr(stage, "SECONDS", 0)
    x, y = loans()
    model, x = fitted("forest", x, y)
    result = evaluate(model, (x, y), Constrained(LInf(0.3)), suite={"name": "verify", "seconds": 0})
    assert result.verified.correct < result.robust.correct
    assert "search-unfinished" in codes(result) and not result.trusted


def test_the_published_ensemble_leaves_the_listed_rows(real_data):
    from sklearn.datasets import load_svmlight_file

    folder = real_data / "trees"
    x, y = load_svmlight_file(folder / "example_breast_cancer0.libsvm", zero_based=True)
    model = open_model(folder / "breast_cancer_robust.0008.json")
    for eps, rows in json.loads((folder / "exact_robust_rows.json").read_text()).items():
        result = evaluate(model, (x.toarray(), y), LInf(float(eps)))
        assert result.survived.nonzero()[:, 0].tolist() == rows
        assert result.proved.equal(result.survived)
