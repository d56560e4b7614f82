import numpy as np
import pandas
import pytest
import torch
from sklearn.linear_model import LogisticRegression

from ensembles import brittle_rows, encoded, loans, neighbours
from helpers import codes
from toughen.adapters.tabular import MLP
from toughen.core import (
    L0,
    L1,
    L2,
    Batch,
    Constrained,
    LInf,
    TableSchema,
    ToughenError,
    evaluate,
    fit,
    on_rows,
)
from toughen.core.threats.relations import inequalities

X, Y = loans(seed=3)
SCHEMA = TableSchema.of(X)
THREATS = {np.inf: LInf(1.0), 2: L2(1.5), 1: L1(2), 0: L0(2, height=9)}
RELATION = "debt <= income + 1"


def constrained(order, **keys):
    return Constrained(THREATS[order], X, scale="units", relations=[RELATION], **keys)


def test_the_types_and_ranges_are_those_that_the_data_shows():
    frame = pandas.DataFrame(
        {"a": [0.5, 2.0], "b": [3, 7], "c": [0.0, 1.0], "d": ["y", None], "e": [True, False]}
    )
    found = [(c.type, c.ends) for c in TableSchema.of(frame).columns]
    assert found[:3] == [("number", (0.5, 2)), ("integer", (3, 7)), ("flag", (0, 1))]
    assert found[3:] == [("category", (0, 0)), ("flag", (0, 1))]


@pytest.mark.parametrize(
    ("written", "rows"),
    [
        ("debt <= income + 1", [[1, -1, 0, 0, 0, -1]]),
        ("2 * (debt - 1) ≥ `rate` / 2", [[-2, 0, 0.5, 0, 0, 2]]),
        ("debt = 3", [[1, 0, 0, 0, 0, -3], [-1, 0, 0, 0, 0, 3]]),
        ("0 <= debt <= income", [[-1, 0, 0, 0, 0, 0], [1, -1, 0, 0, 0, 0]]),
    ],
)
def test_a_relation_is_read_as_written(written, rows):
    assert inequalities([written], SCHEMA).tolist() == rows


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"relations": ["debt * income <= 3"]}, "linear"),
        ({"relations": ["debt < income"]}, "<=, >= or =="),
        ({"relations": ["debt + income"]}, "isn't a comparison"),
        ({"relations": ["len(debt) <= 1"]}, "linear"),
        ({"relations": ["job <= 1"]}, "categories"),
        ({"relations": ["dept <= 1"]}, "debt"),
        ({"fixed": ["salary"]}, "salary"),
        ({"increasing": ["job"]}, "neither rise nor fall"),
        ({"columns": {"debt": "whole"}}, "number, integer, flag and category"),
        ({"columns": {"debt": {"min": 3, "max": 1}}}, "can't range"),
        ({"columns": {"job": "number"}}, "holds categories"),
        ({"categories": -1}, "counts columns"),
    ],
)
def test_a_wrong_constraint_is_named(keys, message):
    model = encoded(LogisticRegression()).fit(X, Y)
    with pytest.raises(ToughenError, match=message):
        evaluate(model, (X, Y), Constrained(LInf(0.1), **keys))


@pytest.mark.parametrize("order", THREATS)
def test_any_projected_move_is_a_valid_row_within_the_budget(order):
    threat = on_rows(constrained(order, fixed=["town"], increasing=["income"]), SCHEMA)
    x, mask = SCHEMA.encode(X)
    region = threat.bind(Batch(x, torch.from_numpy(Y), mask, axes="C"))
    moved = region.apply(region.project(4 * torch.randn_like(x)))
    change = (moved - x)[:, :3]
    assert change.any() and not (moved % 1).any() and not (moved - x)[~mask].any()
    assert (moved[:, 0] <= moved[:, 1] + 1).all() and (change[:, 1] >= 0).all()
    assert moved[:, 4].equal(x[:, 4])
    assert (moved.amin(0) >= x.amin(0)).all() and (moved.amax(0) <= x.amax(0)).all()
    assert torch.linalg.vector_norm(change, order, 1).max() <= THREATS[order].level + 1e-9


def truly_left(predict, x, y, order):
    others, origin, _ = neighbours(x, order, THREATS[order].level, 1, related=True)
    return ~np.isin(np.arange(len(x)), origin[predict(others) != y[origin]])


@pytest.mark.parametrize("order", THREATS)
def test_queries_break_every_row_that_an_enumeration_does(order):
    model, x, y = encoded(LogisticRegression()).fit(X, Y), X[:30], Y[:30]
    result = evaluate(model, (x, y), constrained(order), keep_adversarial=True)
    assert result.survived.tolist() == truly_left(model.predict, x, y, order).tolist()
    assert (model.predict(result.rows) == y).tolist() == result.survived.tolist()


@pytest.fixture(scope="module")
def network():
    torch.manual_seed(0)
    model = MLP.for_frame(X, 2, widths=[16])
    fit(model, (X, Y), method="standard", threat=constrained(2), epochs=30, lr=0.02)
    return model


@pytest.mark.parametrize("order", THREATS)
def test_gradients_break_every_row_that_an_enumeration_does(network, order):
    def predict(frame):
        x, mask = SCHEMA.encode(frame)
        return network(x.float(), mask).argmax(1).numpy()

    result = evaluate(network, (X[:30], Y[:30]), constrained(order))
    assert result.survived.tolist() == truly_left(predict, X[:30], Y[:30], order).tolist()
    assert result.clean.correct > 24


def test_a_category_is_one_however_its_accents_are_composed():
    schema = TableSchema.of(pandas.DataFrame({"country": ["Kenya", "Per\u00fa"]}))
    assert schema.encode(pandas.DataFrame({"country": ["Peru\u0301"]}))[0].item() == 1


def test_columns_that_the_budget_cannot_move_are_named():
    model = encoded(LogisticRegression()).fit(X, Y)
    result = evaluate(model, (X[:8], Y[:8]), Constrained(LInf(0.1), X))
    assert "debt, income" in next(w.message for w in result.warnings if w.code == "unmoved-columns")
    assert "unmoved-columns" not in codes(evaluate(model, (X[:8], Y[:8]), constrained(np.inf)))


@pytest.mark.slow
@pytest.mark.parametrize("target", [None, 0])
def test_training_against_valid_rows_hardens_a_network(target):
    (x, y), test = brittle_rows(400, 0), brittle_rows(200, 1)
    threat, found = Constrained(LInf(0.05), x), {}
    for method in ("standard", "auto"):
        torch.manual_seed(0)
        model = MLP.for_frame(x, 2, widths=[16])
        epochs = 150 if method == "standard" else 20
        fit(model, (x, y), method=method, threat=threat, epochs=epochs, lr=0.03, target=target)
        found[method] = evaluate(model, test, threat, target=target).robust.accuracy
    assert found["auto"] > max(0.8, found["standard"] + 0.1)
