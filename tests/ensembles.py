"""A table with every type of column, models of each library, and an enumeration to check them."""

import itertools
import warnings

import numpy as np
import pandas
from sklearn import ensemble, tree
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, OrdinalEncoder, StandardScaler

NUMBERS, WORDS = ["debt", "income", "rate"], ["job", "town"]
VALUES = {
    "debt": range(5),
    "income": range(5),
    "rate": (-1.0, 0.0, 1.0, 2.0),
    "job": ("clerk", "cook", "nurse", "pilot"),
    "town": ("east", "north", "west"),
}


def loans(n=160, seed=0, classes=2, gaps=True):
    """In each row, debt <= income + 1. With no `classes`, the targets are numbers."""
    rng = np.random.default_rng(seed)
    x = pandas.DataFrame({name: rng.choice(values, n) for name, values in VALUES.items()})
    x["debt"] = np.minimum(x.debt, x.income + 1)
    worth = {name: dict(zip(VALUES[name], rng.normal(size=9), strict=False)) for name in WORDS}
    score = x.debt - 0.7 * x.income + x.rate * rng.normal() + rng.normal(0, 0.7, n)
    score = (score + sum(x[name].map(worth[name]) for name in WORDS)).to_numpy()
    if gaps:
        x.loc[rng.random(n) < 0.15, "rate"] = np.nan
        x.loc[rng.random(n) < 0.1, "job"] = np.nan
    cuts = np.quantile(score, np.linspace(0, 1, classes + 1)[1:-1])
    return x, np.digitize(score, cuts) if classes else score


def brittle_rows(n, seed):
    """`hint` tells the class, but by less than the budget. `count` is noisy, and out of reach."""
    rng, y = np.random.default_rng(seed), np.arange(n) % 2
    hint = 0.04 * y + rng.normal(0, 0.003, n)
    hint[:2] = -0.5, 0.5  # These give it its range.
    count = np.round(10 * y + rng.normal(10, 3, n)).clip(0, 30).astype(int)
    return pandas.DataFrame({"hint": hint, "count": count}), y


def encoded(last, sparse=False, ordinal=False, scaled=True):
    encoder = OrdinalEncoder(encoded_missing_value=-1) if ordinal else OneHotEncoder()
    numbers = make_pipeline(SimpleImputer(add_indicator=True), StandardScaler())
    parts = (encoder, WORDS), (numbers if scaled else "passthrough", NUMBERS)
    return make_pipeline(make_column_transformer(*parts, sparse_threshold=int(sparse)), last)


def as_categories(x):
    return x.astype({name: pandas.CategoricalDtype(VALUES[name]) for name in WORDS})


def fitted(name, x, y, seed=0):
    """The model of this name, and the rows as it takes them."""
    import lightgbm
    import xgboost

    kind = "Regressor" if y.dtype.kind == "f" else "Classifier"
    small = {"n_estimators": 6, "max_depth": 3, "random_state": seed}

    def made(module, prefix, **keys):
        return getattr(module, prefix + kind)(**keys)

    light = {"n_jobs": 1, "verbose": -1, "min_child_samples": 3, "learning_rate": 0.5, **small}
    native = {
        "xgboost": made(xgboost, "XGB", enable_categorical=True, max_cat_to_onehot=3, **small),
        "lightgbm": made(lightgbm, "LGBM", min_data_per_group=3, cat_smooth=1, **light),
        "lightgbm-zeros": made(lightgbm, "LGBM", zero_as_missing=True, **light),
        "histogram": made(
            ensemble, "HistGradientBoosting", max_iter=6, min_samples_leaf=3, learning_rate=0.5
        ),
    }
    behind_steps = {
        "tree": encoded(made(tree, "DecisionTree", max_depth=6, random_state=seed), scaled=False),
        "forest": encoded(made(ensemble, "RandomForest", n_estimators=6, random_state=seed)),
        "extra": encoded(made(ensemble, "ExtraTrees", **small), ordinal=True),
        "boosting": encoded(made(ensemble, "GradientBoosting", learning_rate=0.5, **small)),
        "ada": encoded(made(ensemble, "AdaBoost", n_estimators=8, random_state=seed)),
        "xgboost-sparse": encoded(made(xgboost, "XGB", **small), sparse=True, scaled=False),
        "lightgbm-encoded": encoded(made(lightgbm, "LGBM", **light)),
    }
    x = as_categories(x) if name in native else x
    with warnings.catch_warnings(action="ignore"):
        return (native | behind_steps)[name].fit(x, y), x


def neighbours(x, order, eps, categories, related=False, fixed=(), increasing=()):
    """Every valid row within the budget, with the number of its `origin` and its `distance`.

    Each threshold on `rate` lies at or between whole numbers, so under L∞ those and the ends of
    its reach meet all of its cells.
    """
    found = []
    for origin, row in enumerate(x.to_dict("records")):
        choices = dict(VALUES)
        if order == np.inf:
            ends = np.clip([row["rate"] - eps, row["rate"] + eps], -1, 2)
            choices["rate"] = [*VALUES["rate"], *ends]
        kept = {k: [v] for k, v in row.items() if k in fixed or pandas.isna(v)}
        rows = pandas.DataFrame(itertools.product(*(choices | kept).values()), columns=x.columns)
        moves = (rows[NUMBERS] - [row[name] for name in NUMBERS]).fillna(0)
        swaps = sum((rows[name] != row[name]) & rows[name].notna() for name in WORDS)
        sizes = np.linalg.norm(moves, order, axis=1) + (swaps if order == 0 else 0)
        valid = (
            (sizes <= eps + 1e-9)
            & (swaps <= categories)
            & (moves[list(increasing)] >= 0).all(axis=1)
        )
        valid &= (rows.debt <= rows.income + 1) | (not related)
        found.append(rows.assign(origin=origin, distance=sizes)[valid])
    rows = pandas.concat(found, ignore_index=True)
    return rows[x.columns].astype(x.dtypes), rows.origin.to_numpy(), rows.distance.to_numpy()
