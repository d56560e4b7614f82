"""The tree ensemble of an ONNX graph, and the scalers and encoders before it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from ..onnx.declared import Declared, GraphIndex, model_of
from ..onnx.ports import Ports
from ..onnx.runtime import Arrays, session_of
from ..onnx.steps import attributes_of, constant_of
from .ensemble import Array, Ensemble, NotTrees, Tree

ENSEMBLES = ("TreeEnsembleClassifier", "TreeEnsembleRegressor")
# Each gives an element from one element: unchanged, in order, or anyhow.
PLAIN = ("Identity", "Cast")
MONOTONE = ("Scaler", "Binarizer", "Log", "Sqrt", "Add", "Sub", "Mul", "Div")
ENCODERS = ("OneHotEncoder", "LabelEncoder", "CategoryMapper")
ELEMENTWISE = (*PLAIN, *MONOTONE, *ENCODERS, "Imputer", "Equal", "Where", "Not", "Or", "IsNaN")
KEYS = ("cats_strings", "cats_int64s", "keys_strings", "keys_int64s")


@dataclass(frozen=True)
class GraphTrees:
    """Its `features` come from a feed of the graph's inputs, and each from one of the `sources`."""

    ensemble: Ensemble
    features: Callable[[Arrays], Array]
    sources: list[int]
    categories: Mapping[int, list[Any]]


def read_graph(session: Any, ports: Ports, declared: Declared) -> GraphTrees | None:
    """None if it has no trees."""
    model = model_of(session, weights=False)
    if model is None or not any(
        node.op_type.startswith("TreeEnsemble") for node in model.graph.node
    ):
        return None
    index = GraphIndex(model := model_of(session, weights=True))
    node = index.origin(declared.label or declared.scores or "")
    if node is None or node.op_type not in ENSEMBLES:
        raise NotTrees(
            "its answer doesn't come straight from one TreeEnsembleClassifier or Regressor"
        )
    if (node.op_type == ENSEMBLES[0]) != bool(declared.label):
        raise NotTrees("it gives scores and no label")
    flow = _ColumnFlow(index, ports)
    sources = flow.of(node.input[0]).ravel().tolist()
    if flow.irregular - flow.categories.keys():
        raise NotTrees("a step before its trees doesn't keep a column's values in order")
    ensemble = _ensemble({k.removesuffix("_as_tensor"): v for k, v in attributes_of(node).items()})
    return GraphTrees(ensemble, _up_to(model, index, node.input[0]), sources, flow.categories)


@dataclass
class _ColumnFlow:
    """Runs the graph on the numbers of the columns, in place of their values.

    Attributes:
        irregular: The columns whose order some step doesn't keep.
        changed: The tensors that no longer hold the table's own values.
    """

    index: GraphIndex
    ports: Ports
    categories: dict[int, list[Any]] = field(default_factory=dict)
    irregular: set[int] = field(default_factory=set)
    changed: set[str] = field(default_factory=set)
    known: dict[str, Array] = field(default_factory=dict)

    def of(self, name: str) -> Array:
        if name not in self.known:
            node = self.index.producers.get(name)
            self.known[name] = self._input(name) if node is None else self._made(node)
        return self.known[name]

    def _input(self, name: str) -> Array:
        if (columns := self.ports.columns) is not None:
            return np.full([1] * len(self.ports.shapes[name]), columns.index(name))
        if self.ports.others or len(shape := self.ports.shape) != 2 or not shape[1]:
            raise NotTrees("its input isn't declared as rows of a fixed width")
        return np.arange(shape[1])[None]

    def _made(self, node: Any) -> Array:
        operator, settings = node.op_type, attributes_of(node)
        constants = {name: self._constant(name) for name in node.input}
        parts = [self.of(name) for name, value in constants.items() if value is None]
        given = [value for value in constants.values() if value is not None]
        if self.changed & set(node.input) or operator in set(ELEMENTWISE) - set(PLAIN):
            self.changed.update(node.output)
        if operator in ELEMENTWISE and all(np.array_equal(part, parts[0]) for part in parts):
            return self._elementwise(node, settings, parts)
        if operator == "Concat" and not given:
            return np.concatenate([self.of(name) for name in node.input], settings["axis"])
        if operator in ("Flatten", "Reshape") and len(parts) == 1:
            return parts[0].reshape(
                [n if n > 0 else 1 for n in given[0]]
                if given and (given[0][1:] > 0).all()
                else (1, -1)
            )
        if (
            operator in ("Gather", "ArrayFeatureExtractor")
            and constants[node.input[0]] is None
            and given
        ):
            places = given[0] if operator == "Gather" else given[0].ravel()
            return np.take(
                parts[0], places, settings.get("axis", 0 if operator == "Gather" else -1)
            )
        raise NotTrees(
            f"its operator {operator} isn't known to keep each column apart and in order"
        )

    def _elementwise(self, node: Any, settings: dict[str, Any], parts: list[Array]) -> Array:
        operator, columns = node.op_type, parts[0]
        fills_gaps = operator == "Imputer" and np.isnan(settings.get("replaced_value_float", 0))
        is_simple = len(parts) == 1 and self._constant(node.input[0]) is None
        if not (fills_gaps or (is_simple and operator in (*PLAIN, *MONOTONE))):
            self.irregular.update(columns.ravel().tolist())
        known: list[Any] = next((settings[key] for key in KEYS if settings.get(key)), [])
        for column in columns.ravel().tolist() if operator in ENCODERS else ():
            is_own = node.input[0] not in self.changed and columns.size == 1
            self.categories.setdefault(column, [key for key in known if is_own and key != ""])
        return np.repeat(columns[..., None], len(known), -1) if operator == ENCODERS[0] else columns

    def _constant(self, name: str) -> Array | None:
        from onnx import numpy_helper

        if (node := self.index.producers.get(name)) is not None:
            return constant_of(node) if node.op_type == "Constant" else None
        tensor = self.index.initializers.get(name)
        return None if tensor is None else numpy_helper.to_array(tensor)


def _up_to(model: Any, index: GraphIndex, name: str) -> Callable[[Arrays], Array]:
    """Runs the part of the graph that computes this value."""
    from onnx import helper

    if name not in index.producers:
        return lambda feed: feed[name]
    graph, needed = model.graph, index.before(name) | {name}
    nodes = [node for node in graph.node if needed & set(node.output)]
    output = helper.make_empty_tensor_value_info(name)
    part = helper.make_graph(nodes, "features", graph.input, [output], graph.initializer)
    for port in part.input:
        port.type.tensor_type.shape.dim[0].dim_param = "rows"
    versions = {"opset_imports": model.opset_import, "ir_version": model.ir_version}
    session = session_of(helper.make_model(part, **versions).SerializeToString())
    return lambda feed: np.asarray(session.run([name], feed)[0])


def _ensemble(settings: Mapping[str, Any]) -> Ensemble:
    def numbers(key: str) -> Array:
        from onnx import numpy_helper

        found = settings.get(key, [])
        return np.array(found if isinstance(found, list) else numpy_helper.to_array(found), float)

    kind = "class" if "class_ids" in settings else "target"
    names = ("nodes_treeids", "nodes_nodeids", "nodes_truenodeids", "nodes_falsenodeids")
    trees, own, *children = (numbers(name).astype(int) for name in names)
    order, width = np.argsort(trees, stable=True), own.max() + 1
    keys, modes = (trees * width + own)[order], np.array(settings["nodes_modes"])[order]
    ranks = keys.argsort()

    def places(tree: Array, node: Array) -> Array:
        return ranks[np.searchsorted(keys[ranks], tree * width + node).clip(max=len(keys) - 1)]

    yes, no = (places(trees[order], child[order]) for child in children)
    if np.bincount(np.append(yes[modes != "LEAF"], no[modes != "LEAF"]), minlength=1).max() > 1:
        raise NotTrees("its trees share their nodes")
    outputs, weights = numbers(f"{kind}_ids").astype(int), numbers(f"{kind}_weights")
    labels = settings.get("classlabels_strings") or settings.get("classlabels_int64s") or ()
    value = np.zeros((len(keys), len(labels) or settings["n_targets"]))
    leaves = places(*(numbers(f"{kind}_{ids}").astype(int) for ids in ("treeids", "nodeids")))
    np.add.at(value, (leaves, outputs), weights)
    roots = np.flatnonzero(np.diff(trees[order], prepend=-1))
    value, base = _summed(settings, value, numbers("base_values"), len(roots), len(set(outputs)))
    limits, tracks = numbers("nodes_values")[order], numbers("nodes_missing_value_tracks_true")
    gap_yes = (tracks[order] > 0 if len(tracks) else False) | (modes == "BRANCH_NEQ")
    swapped = np.isin(modes, ["BRANCH_GT", "BRANCH_GTE", "BRANCH_NEQ"])
    limits = np.where(
        np.isin(modes, ["BRANCH_LT", "BRANCH_GTE"]), np.nextafter(limits, -np.inf), limits
    )
    feature = np.where(modes == "LEAF", -1, numbers("nodes_featureids")[order]).astype(int)
    coded = np.flatnonzero(np.isin(modes, ["BRANCH_EQ", "BRANCH_NEQ"])).tolist()
    sides = np.where(swapped, no, yes), np.where(swapped, yes, no), gap_yes != swapped
    nodes = Tree(feature, limits, *sides, value, {at: [int(limits[at])] for at in coded})
    found = Ensemble(nodes, roots, np.float64, np.float32, base=base)
    return replace(found, categories=found.codes())


def _summed(
    settings: Mapping[str, Any], value: Array, base: Array, trees: int, given: int
) -> tuple[Array, Array]:
    """The leaves and the constant, as onnxruntime decides by them. `given` outputs have leaves."""
    base = base if len(base) else np.zeros(value.shape[1])
    if "class_ids" not in settings:
        way = settings.get("aggregate_function", "SUM")
        if way not in ("SUM", "AVERAGE") or settings.get("post_transform", "NONE") != "NONE":
            raise NotTrees("it doesn't answer the sum or the mean of its trees")
        return value / (trees if way == "AVERAGE" else 1), base
    are_shares = value.min() >= 0
    if value.shape[1] == 2:
        if given > 1:
            raise NotTrees("it scores each of two classes apart")
        value, base = value.sum(1, keepdims=True), base[-1:] - 0.5 * are_shares
    vote = value.max() if are_shares and value.any() else 1  # A forest's sums count its votes.
    return value / vote, base / vote
