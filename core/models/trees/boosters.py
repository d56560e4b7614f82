"""The boosters of XGBoost and LightGBM, and XGBoost's dumps."""

import json
import re
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from ...errors import ToughenError
from .ensemble import Array, Ensemble, NotTrees, Tree, below, codes_in, dense, in_output

# By a pattern of its objective, the function from a regressor's answer to its sum.
LINKS = {
    "poisson|gamma|tweedie|survival": np.log,
    "reg:logistic|cross_entropy$": lambda chance: np.log(chance / (1 - chance)),
}
# LightGBM takes a value up to this size for 0.
LIGHTGBM_ZERO = float(np.float32(1e-35))
# Its stored settings that are about the machine, the files or the early stopping of its training.
NOT_REUSED = (
    *("num_iterations", "early_stopping_round", "categorical_feature", "num_threads", "data"),
    *("valid", "device_type", "tree_learner", "num_machines", "forcedsplits_filename"),
)
# How each kind of file begins. XGBoost's is JSON, or its binary form UBJSON.
MARKS = {
    "XGBoost": rb"\{[\s\S]{0,20}(learner|Config)",
    "XGBoost dump": rb'\[\s*\{\s*"nodeid"',
    "LightGBM": rb"tree\s+version=",
}


class Booster(ABC):
    """A library's own model, without the estimator that may have fitted it.

    Attributes:
        names: Those of its features, if it was fitted to a data frame.
        width: How many features it takes, if it says.
        classes: How many it has. A regressor has none.
        rounds: How many rounds of boosting it answers with.
    """

    inner: Any
    names: Sequence[str] | None
    width: int | None
    objective: str
    classes: int
    rounds: int

    @abstractmethod
    def predict(self, table: Any, raw: bool = False) -> Array:
        """With `raw`, the sums of its trees."""

    @abstractmethod
    def read(self) -> Ensemble:
        """Its trees, or `NotTrees`."""

    def _ensemble(self, trees: Sequence[Tree], known: Mapping[int, Any], **keys: Any) -> Ensemble:
        """`known` has the values behind the codes of a data frame's categories."""
        links = (link for pattern, link in LINKS.items() if re.search(pattern, self.objective))
        keys |= {"link": next(links, None), "outputs": partial(self.predict, raw=True)}
        found = Ensemble.of(trees, encode=partial(codes_in, categories=known), **keys)
        return replace(found, categories=found.codes() | {**known}, framed=list(known))


class XGBoost(Booster):
    def __init__(self, inner: Any, is_fitted_estimator: bool = False) -> None:
        learner = json.loads(inner.save_config())["learner"]
        self.inner, self.names, self.width = inner, inner.feature_names, inner.num_features()
        self.objective = learner["objective"]["name"]
        classes = int(learner["learner_model_param"]["num_class"])
        self.classes = classes or 2 * self.objective.startswith("binary")
        # An estimator answers with the round at which it stopped early, and a booster with all.
        stopped = is_fitted_estimator or inner.attr("scikit_learn")
        self.rounds = (
            int((stopped and inner.attr("best_iteration")) or inner.num_boosted_rounds() - 1) + 1
        )

    def predict(self, table: Any, raw: bool = False) -> Array:
        found = self.inner.predict(
            self.matrix(table), output_margin=raw, iteration_range=(0, self.rounds)
        )
        return np.asarray(found)

    def matrix(self, table: Any, **keys: Any) -> Any:
        import xgboost

        if not hasattr(table, "columns"):
            keys |= {"feature_names": self.names, "feature_types": self.inner.feature_types}
        return xgboost.DMatrix(table, enable_categorical=True, **keys)

    def refitted(self, table: Any, y: Array, weights: Array, params: Mapping[str, Any]) -> Booster:
        """Its file keeps no settings of training, so its trees give the depth and the rate."""
        import xgboost

        learner = json.loads(self.inner.save_config())["learner"]
        own = {
            k: v
            for keys in learner["objective"].values()
            if isinstance(keys, dict)
            for k, v in keys.items()
        }
        trees = self.inner.get_dump()
        depth = max(len(tabs) for tree in trees for tabs in re.findall(r"(?m)^\t*", tree))
        own |= {"objective": self.objective, "max_depth": max(1, depth)}
        own["eta"] = float(np.clip(30 / self.rounds, 0.02, 0.3))
        fitted = xgboost.train(
            own | dict(params), self.matrix(table, label=y, weight=weights), self.rounds
        )
        fitted.set_attr(**{k: v for k, v in self.inner.attributes().items() if "best_" not in k})
        return XGBoost(fitted)

    def as_file(self, like: Path) -> bytes:
        with like.open("rb") as stream:
            is_json = re.match(rb'\{\s*"', stream.read(100))
        return bytes(self.inner.save_raw("json" if is_json else "ubj"))

    def read(self) -> Ensemble:
        learner = json.loads(self.inner.save_raw("json"))["learner"]
        booster, sizes = learner["gradient_booster"], learner["learner_model_param"]
        if "trees" not in (model := booster.get("gbtree", booster)["model"]):
            raise NotTrees("it is linear")
        outputs = max(int(sizes["num_class"]), int(sizes.get("num_target", 1)))
        count = len(model["trees"]) * self.rounds // self.inner.num_boosted_rounds()
        weights = booster.get("weight_drop") or model.get("weight_drop") or [1] * count
        parts = zip(model["trees"][:count], model["tree_info"], weights, strict=False)
        trees = [_xgboost_tree(tree, at, outputs, weight) for tree, at, weight in parts]
        has_values = model.get("cats", {}).get("enc")
        listed = self.inner.get_categories(export_to_arrow=True).to_arrow() if has_values else ()
        known = {at: own.to_pylist() for at, (_, own) in enumerate(listed) if own}
        return self._ensemble(trees, known, sum_dtype=np.float32, skips_zeros=True)


def _xgboost_tree(tree: Mapping[str, Any], output: int, outputs: int, weight: float) -> Tree:
    if int(tree["tree_param"]["size_leaf_vector"]) > 1:
        raise NotTrees("its leaves hold vectors")
    left, right = np.array(tree["left_children"]), np.array(tree["right_children"])
    gap_left, numbers = np.array(tree["default_left"], bool), np.float32(tree["split_conditions"])
    feature, coded = np.where(left < 0, -1, tree["split_indices"]), tree.get("categories_nodes", [])
    spans = zip(
        coded, *(tree.get(f"categories_{k}", []) for k in ("segments", "sizes")), strict=True
    )
    sets = {node: tree["categories"][start : start + size] for node, start, size in spans}
    # The categories that it lists go right.
    left[coded], right[coded], gap_left[coded] = right[coded], left[coded], ~gap_left[coded]
    value = in_output(weight * numbers.astype(float), output, outputs)
    return Tree(feature, below(numbers), left, right, gap_left, value, sets)


class LightGBM(Booster):
    def __init__(self, inner: Any) -> None:
        self.inner, self.width, names = inner, inner.num_feature(), inner.feature_name()
        self.names = None if all(re.fullmatch(r"Column_\d+", name) for name in names) else names
        self.objective = str(inner.dump_model(num_iteration=1).get("objective", ""))
        outputs, self.rounds = inner.num_model_per_iteration(), inner.best_iteration
        self.rounds = self.rounds if self.rounds > 0 else inner.current_iteration()
        self.classes = outputs if outputs > 1 else 2 * self.objective.startswith("binary")

    def predict(self, table: Any, raw: bool = False) -> Array:
        return np.asarray(self.inner.predict(table, raw_score=raw))

    def refitted(self, table: Any, y: Array, weights: Array, params: Mapping[str, Any]) -> Booster:
        import lightgbm

        stored = lightgbm.Booster(model_str=self.inner.model_to_string(1)).params
        own = {k: v for k, v in stored.items() if k not in NOT_REUSED} | {"verbosity": -1}
        data = lightgbm.Dataset(
            table, y, weight=weights, categorical_feature=stored.get("categorical_feature", "auto")
        )
        return LightGBM(lightgbm.train(own | dict(params), data, self.rounds))

    def as_file(self, like: Path) -> bytes:
        return str(self.inner.model_to_string()).encode()

    def read(self) -> Ensemble:
        header, *blocks = self.inner.model_to_string().split("end of trees")[0].split("\nTree=")
        fields = [dict(re.findall(r"(\w+)=(.*)", block)) for block in blocks]
        if any(tree.get("is_linear", "0") != "0" for tree in fields):
            raise NotTrees("its leaves are linear")
        if "sqrt" in self.objective or "lambda" in self.objective.replace("lambdarank", ""):
            raise NotTrees(f"of its objective {self.objective}")
        if "average_output" in header and not self.classes:
            raise NotTrees("it averages its trees")
        outputs = self.inner.num_model_per_iteration()
        trees = [_lightgbm_tree(tree, at % outputs, outputs) for at, tree in enumerate(fields)]
        kinds = (int(kind) for tree in fields for kind in tree["decision_type"].split())
        zero_is_gap = any(kind >> 2 == 1 for kind in kinds)
        found = self._ensemble(trees, self._categories(), dtype=np.float64, zero_is_gap=zero_is_gap)

        def encode(table: Any) -> Array:
            values = found.encode(table)
            return np.where(np.abs(values) <= LIGHTGBM_ZERO, 0, values)

        return replace(found, encode=encode)

    def _categories(self) -> dict[int, Any]:
        """It lists those of a data frame's categorical columns, and not which columns they are."""
        if not (listed := self.inner.pandas_categorical):
            return {}
        stored = re.search(r"\[categorical_feature: (.*)\]", self.inner.model_to_string(1))
        places = [int(at) for at in re.findall(r"\d+", stored[1] if stored else "")]
        if len(places) != len(listed):
            raise NotTrees("it doesn't say which of its features were categorical columns")
        return dict(zip(places, listed, strict=True))


def _lightgbm_tree(fields: Mapping[str, str], output: int, outputs: int) -> Tree:
    """A child below 0 is the complement of a leaf's number."""

    def numbers(key: str, dtype: type = int) -> Array:
        return np.array(fields.get(key, "").split(), dtype)

    kinds, threshold, leaves = (
        numbers("decision_type"),
        numbers("threshold", float),
        numbers("leaf_value", float),
    )
    children = (numbers(f"{side}_child") for side in ("left", "right"))
    left, right = (np.where(child < 0, len(kinds) + ~child, child) for child in children)
    # Bit 0 marks categories, and bit 1 a gap that goes left. Without bits 2 and 3, NaN counts as 0.
    gap_left = np.where(kinds >> 2, kinds & 2, threshold >= 0) * (1 - kinds % 2)
    words, ends = numbers("cat_threshold", np.uint32), numbers("cat_boundaries")
    bits = np.unpackbits(words.view(np.uint8), bitorder="little")
    coded = ((node, int(threshold[node])) for node in np.flatnonzero(kinds % 2).tolist())
    sets = {at: np.flatnonzero(bits[32 * ends[n] : 32 * ends[n + 1]]).tolist() for at, n in coded}
    inner = numbers("split_feature"), threshold, left, right, gap_left
    padded = (np.pad(column, (0, len(leaves)), constant_values=-1) for column in inner)
    value = in_output(np.pad(leaves, (len(kinds), 0)), output, outputs)
    return Tree(*padded, value, sets)  # type: ignore[call-arg, arg-type]


class Dump(Booster):
    """The trees alone, as XGBoost's `dump_model` writes them in JSON. Their sum is a logit."""

    objective, classes, width = "binary", 2, None

    def __init__(self, inner: Sequence[Mapping[str, Any]]) -> None:
        self.inner, self._trees = inner, [sorted(_nodes(root), key=_number) for root in inner]
        splits = (str(node["split"]) for tree in self._trees for node in tree if "split" in node)
        names = list(dict.fromkeys(splits))
        self.names = None if all(re.fullmatch(r"f?\d+", name) for name in names) else names

    def predict(self, table: Any, raw: bool = False) -> Array:
        features, used = dense(table), self._read.nodes.feature
        if used.max() >= features.shape[1]:
            raise ToughenError(
                f"The dump splits on the feature {used.max()}, counted from 0, but a row has only "
                f"{features.shape[1]} values. If it counts from 1, put a column of zeros first."
            )
        return self._read.sums(features)

    def read(self) -> Ensemble:
        return self._read

    @cached_property
    def _read(self) -> Ensemble:
        return Ensemble.of([self._tree(nodes) for nodes in self._trees])

    def _tree(self, nodes: Sequence[Mapping[str, Any]]) -> Tree:
        places, rows = (
            {_number(node): at for at, node in enumerate(nodes)},
            list[tuple[float, ...]](),
        )
        for node in nodes:
            if "leaf" in node:
                rows.append((-1, 0, 0, 0, 0, node["leaf"]))
                continue
            name, sides = str(node["split"]), (places[node["yes"]], places[node["no"]])
            feature = self.names.index(name) if self.names else int(name.lstrip("f"))
            gap_left = node["missing"] == node["yes"]
            rows.append((feature, float(below(node["split_condition"])), *sides, gap_left, 0))
        *columns, value = np.array(rows, float).T
        return Tree(*columns, value[:, None])  # type: ignore[call-arg]


def _nodes(node: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    return [node, *(below for child in node.get("children", ()) for below in _nodes(child))]


def _number(node: Mapping[str, Any]) -> int:
    return int(node["nodeid"])


def booster_of(model: Any) -> Booster | None:
    """Of a library's own model, or of the estimator that it offers for scikit-learn."""
    library = type(model).__module__.partition(".")[0]
    if isinstance(model, Booster):
        return model
    if not hasattr(model, "predict"):
        return None
    if library == "xgboost":
        is_fitted = hasattr(model, "get_booster")
        return XGBoost(model.get_booster() if is_fitted else model, is_fitted)
    return LightGBM(getattr(model, "booster_", model)) if library == "lightgbm" else None


def kind_of(file: Path) -> str | None:
    """By how it begins, whether a file is a booster's own. None of these can run code."""
    with file.open("rb") as stream:
        start = stream.read(200).removeprefix(b"\xef\xbb\xbf").lstrip()
    return next((kind for kind, mark in MARKS.items() if re.match(mark, start)), None)


def load(file: Path, kind: str) -> Booster:
    try:
        if kind == "LightGBM":
            import lightgbm

            return LightGBM(lightgbm.Booster(model_str=file.read_text("utf-8-sig")))
        if kind == "XGBoost dump":
            return Dump(json.loads(file.read_bytes()))
        import xgboost

        return XGBoost(xgboost.Booster(model_file=bytearray(file.read_bytes())))
    except ModuleNotFoundError as error:
        raise ToughenError(f"{file} needs {kind}; run: pip install {error.name}") from error
