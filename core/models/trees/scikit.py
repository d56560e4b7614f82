"""The trees, forests and boosters of scikit-learn."""

from typing import Any

import numpy as np

from .ensemble import Array, Ensemble, NotTrees, Tree, in_output


def read_scikit(model: Any) -> Ensemble | None:
    """None for an estimator of any other kind. A subclass may answer otherwise, and is one too."""
    name = type(model).__name__.removesuffix("Classifier").removesuffix("Regressor")
    if not type(model).__module__.startswith("sklearn.") or name not in READERS:
        return None
    if hasattr(model, "classes_") and getattr(model, "n_outputs_", 1) > 1:
        raise NotTrees("it gives several labels")
    return READERS[name](model)


def _tree(fitted: Any, value: Array) -> Tree:
    tree = fitted.tree_
    feature = np.where(tree.children_left < 0, -1, tree.feature)
    sides = tree.children_left, tree.children_right, tree.missing_go_to_left
    return Tree(feature, tree.threshold, *sides, value)


def _forest(model: Any) -> Ensemble:
    members = getattr(model, "estimators_", [model])
    if not hasattr(model, "classes_"):
        trees = [_tree(each, each.tree_.value[:, :, 0] / len(members)) for each in members]
        return Ensemble.of(trees, outputs=model.predict)
    shares = (each.tree_.value[:, 0] / each.tree_.value.sum(2) for each in members)
    # In votes, so that one vote stands out from the solver's tolerance in any number of trees.
    trees = [_tree(each, _margins(own)) for each, own in zip(members, shares, strict=True)]
    return Ensemble.of(trees, outputs=lambda x: len(members) * _margins(model.predict_proba(x)))


def _margins(shares: Array) -> Array:
    return np.diff(shares) if shares.shape[1] == 2 else shares


def _boosting(model: Any) -> Ensemble:
    if model.init not in (None, "zero"):
        raise NotTrees("it starts from another estimator's answers")
    rate, outputs = model.learning_rate, model.estimators_.shape[1]
    trees = [
        _tree(each, in_output(rate * each.tree_.value[:, 0, 0], output, outputs))
        for (_, output), each in np.ndenumerate(model.estimators_)
    ]
    return Ensemble.of(trees, outputs=_sums_of(model))


def _ada_boost(model: Any) -> Ensemble:
    if not hasattr(model, "classes_") or not hasattr(model.estimators_[0], "tree_"):
        raise NotTrees("it isn't a weighted vote of trees")
    classes, weights = len(model.classes_), model.estimator_weights_
    votes = np.where(np.eye(classes), 1, -1 / (classes - 1)) / weights.sum()
    trees = [
        _tree(each, _margins(weight * votes[each.tree_.value[:, 0].argmax(1)]))
        for each, weight in zip(model.estimators_, weights, strict=False)
    ]
    return Ensemble.of(trees, outputs=model.decision_function)


def _histogram(model: Any) -> Ensemble:
    """It has no public way to its trees. It puts its categorical features first, as codes."""
    is_coded = model.is_categorical_ is not None
    places = np.argsort(~model.is_categorical_, stable=True) if is_coded else None
    trees = []
    for predictors in model._predictors:
        for output, predictor in enumerate(predictors):
            nodes, bitsets = predictor.nodes, predictor.raw_left_cat_bitsets
            feature = nodes["feature_idx"] if places is None else places[nodes["feature_idx"]]
            bits = np.unpackbits(bitsets.view(np.uint8), 1, bitorder="little")
            coded = np.flatnonzero(nodes["is_categorical"] * (1 - nodes["is_leaf"])).tolist()
            sets = {at: np.flatnonzero(bits[nodes["bitset_idx"][at]]).tolist() for at in coded}
            sides = nodes["left"], nodes["right"], nodes["missing_go_to_left"]
            value = in_output(nodes["value"], output, len(predictors))
            feature = np.where(nodes["is_leaf"], -1, feature)
            trees.append(Tree(feature, nodes["num_threshold"], *sides, value, sets))

    def encode(table: Any) -> Array:
        features = model._preprocess_X(table, reset=False)
        return np.asarray(features if places is None else features[:, places.argsort()])

    known = model._preprocessor.named_transformers_["encoder"].categories_ if is_coded else ()
    categories = dict(zip([] if places is None else places.tolist(), known, strict=False))
    return Ensemble.of(
        trees,
        dtype=np.float64,
        encode=encode,
        outputs=_sums_of(model, np.log if (is_log := model.loss in ("poisson", "gamma")) else None),
        link=np.log if is_log else None,
        categories=categories,
        framed=list(categories),
    )


def _sums_of(model: Any, link: Any = None) -> Any:
    answers = getattr(model, "decision_function", model.predict)
    return answers if link is None else lambda table: link(answers(table))


READERS = {
    **dict.fromkeys(("DecisionTree", "ExtraTree", "RandomForest", "ExtraTrees"), _forest),
    "GradientBoosting": _boosting,
    "HistGradientBoosting": _histogram,
    "AdaBoost": _ada_boost,
}
