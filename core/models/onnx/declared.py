"""What an ONNX graph declares about its outputs: which count, their classes, and its task."""

import ast
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ...errors import ToughenError, listing, require_choice
from ...task import Task
from ...tasks.multilabel import MultiLabel
from ...tasks.regression import Regression
from ..layouts import sizes_of
from .operators.base import Unsupported
from .steps import attributes_of, decoded

CLASSIFIERS = ("LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier")
REGRESSORS = ("LinearRegressor", "SVMRegressor", "TreeEnsembleRegressor")
# These operators change the type or the shape of their first input, and keep its values.
RESHAPING = ("Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Concat")
SQUASHING = ("Sigmoid", "Softmax", "LogSoftmax")
ORDER_KEEPING = (*RESHAPING, *SQUASHING, "Normalizer", "ZipMap")
LABEL_TYPES = ("tensor(int64)", "tensor(int32)", "tensor(string)", "tensor(bool)")
# What exporters call a classifier's scores, and what they call its other outputs.
SCORES = r"logit|prob|score|softmax|pred"
BY_PRODUCTS = r"(^|[\W_])(aux|feat|embed|hidden|state|attention|attn)"
# The keys under which a file's metadata may name its classes.
NAMING = ("names", "class_names", "classes", "labels", "id2label")


@dataclass(frozen=True)
class Declared:
    """What the outputs mean, as far as the graph says.

    Attributes:
        scores: The output that holds the scores, or a regressor's numbers.
        label: The output that holds the model's own decision.
        label_is_top: Whether that decision is the class with the highest score.
        classes: The label that each column of the scores stands for.
        task: None for a classifier, or if the graph doesn't say.
        pairwise: Whether the scores are those of pairs of classes, as a one-vs-one SVM's are.
    """

    scores: str | None
    label: str | None = None
    label_is_top: bool = False
    classes: list[Any] | None = None
    task: Task | None = None
    pairwise: bool = False


def model_of(session: Any, weights: bool) -> Any:
    """Its ModelProto, or None if that is unknown. `weights` asks for those in other files too."""
    try:
        import onnx
    except ModuleNotFoundError as error:
        raise ToughenError('An ONNX model needs onnx; run: pip install ".[export]"') from error
    # A session has no public way to its graph.
    if path := getattr(session, "_model_path", None):
        model = onnx.load(path, load_external_data=False)
        return _with_weights(model, Path(path).parent) if weights else model
    serialised = getattr(session, "_model_bytes", None)
    return onnx.load_from_string(serialised) if serialised else None


def _with_weights(model: Any, folder: Path) -> Any:
    import onnx

    try:
        onnx.load_external_data_for_model(model, str(folder))
    except (onnx.checker.ValidationError, OSError, ValueError) as error:
        raise Unsupported(f"onnx can't read its weights ({error})") from error
    return model


def declared_by(session: Any, output: str | None = None) -> Declared:
    """`output` is the one that the user has chosen. Then no other counts."""
    model = model_of(session, weights=False)
    graph, ports = GraphIndex(model), session.get_outputs()
    if output is not None:
        require_choice("output", output, *(port.name for port in ports))
    counted = [port for port in ports if output in (None, port.name)]
    scores = _scores_among([port for port in counted if port.type not in LABEL_TYPES], graph)
    label = next((port for port in counted if port.type in LABEL_TYPES), None)
    if scores is None:
        return Declared(None, label.name, classes=graph.classes(label.name, 0) or None)  # type: ignore[union-attr]
    named = _names_in(model, _width(scores))
    if label is None:
        named = named or graph.columns(scores.name)
        return Declared(scores.name, classes=named, task=graph.task(scores.name))
    return _with_label(scores, label, named, graph)


def _with_label(scores: Any, label: Any, named: list[Any] | None, graph: "GraphIndex") -> Declared:
    (operator, settings), width = graph.last(scores.name), _width(scores)
    if width > 1 and label.shape[1:] == [width] and operator != "TopK":
        return Declared(scores.name, label.name, task=MultiLabel())
    if scores.type.startswith("seq(tensor"):  # The chances of each label's two values.
        return Declared(scores.name, label.name, task=MultiLabel())
    classes = graph.classes(label.name, width)
    classes = named if named and classes == list(range(len(classes))) else classes
    votes = operator == "SVMClassifier" and "support_vectors" in settings
    is_top = graph.ranked(label.name) == graph.root(scores.name)
    pairwise = votes and "prob_a" not in settings
    return Declared(scores.name, label.name, is_top, classes or None, pairwise=pairwise)


def _width(port: Any) -> int:
    """The number of its values for each sample, or 0 if that isn't declared."""
    sizes = sizes_of(port.shape)[1:]
    return math.prod(size or 0 for size in sizes) if sizes else 0


def _scores_among(ports: Sequence[Any], graph: "GraphIndex") -> Any:
    """The one output that is a model's answer, beside its features and other by-products."""
    ports = [port for port in ports if not re.search(BY_PRODUCTS, port.name, re.I)] or ports
    ports = [port for port in ports if re.search(SCORES, port.name, re.I)] or ports
    # Logits and their softmax are one answer. What another row of scores is made from is none.
    roots = {graph.root(port.name): port for port in reversed(ports)}
    inner = {
        name for root, port in roots.items() if _width(port) > 1 for name in graph.before(root)
    }
    if len(left := [port for root, port in roots.items() if root not in inner]) > 1:
        names = [port.name for port in reversed(left)]
        raise ToughenError(
            f"The ONNX model has the outputs {listing(names)}, and doesn't say which counts. "
            f"Set model.output={names[0]} or, in Python, pass open_model(…, output={names[0]!r})."
        )
    return next(iter(left), None)


def _names_in(model: Any, width: int) -> list[Any] | None:
    """The classes in the metadata, if there is one for each output."""
    entries = {entry.key.lower(): entry.value for entry in getattr(model, "metadata_props", ())}
    for names in (_listed(entries[key]) for key in NAMING if key in entries):
        if len(set(names)) == len(names) > 1 and (not width or max(2, width) == len(names)):
            return names
    return None


def _listed(written: str) -> list[str]:
    """A list, a dict by number, or names between commas or on lines of their own."""
    with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        found = ast.literal_eval(written.strip())
        found = [found[n] for n in sorted(found, key=int)] if isinstance(found, Mapping) else found
        return list(map(str, found))
    return [name.strip() for name in written.strip().split("\n" if "\n" in written else ",")]


class GraphIndex:
    """Finds what makes each value of a graph."""

    def __init__(self, model: Any) -> None:
        nodes, tensors = (model.graph.node, model.graph.initializer) if model else ((), ())
        self.producers = {name: node for node in nodes for name in node.output}
        self.initializers = {tensor.name: tensor for tensor in tensors}

    def root(self, name: str, operators: Sequence[str] = ORDER_KEEPING) -> str:
        """The value from which these operators alone make this one."""
        while (node := self.producers.get(name)) is not None and node.op_type in operators:
            if node.op_type == "Concat" and len(node.input) > 1:
                break
            name = node.input[0]
        return name

    def origin(self, name: str) -> Any:
        """The node that computes a value, behind any that only reshape it. None for an input."""
        return self.producers.get(self.root(name, RESHAPING))

    def last(self, name: str) -> tuple[str, dict[str, Any]]:
        """The operator and the attributes of its `origin`."""
        node = self.origin(name)
        return ("", {}) if node is None else (node.op_type, attributes_of(node))

    def before(self, name: str) -> set[str]:
        """All the values that it is computed from."""
        found, pending = set[str](), [name]
        while pending:
            node = self.producers.get(pending.pop())
            pending += (new := set(node.input if node else ()) - found)
            found |= new
        return found

    def task(self, name: str) -> Task | None:
        operator, settings = self.last(name)
        # skl2onnx and onnxmltools give that name to what a regressor predicts.
        is_regressor = operator in REGRESSORS or name == "variable"
        is_squashed = operator in SQUASHING or settings.get("post_transform", "NONE") != "NONE"
        return Regression() if is_regressor and not is_squashed else None

    def columns(self, name: str) -> list[Any] | None:
        """The classes of a converted classifier's scores."""
        node = self.producers.get(name)
        node = node if node and node.op_type == "ZipMap" else self.producers.get(self.root(name))
        return next(_lists(attributes_of(node), "classlabels_"), None) if node else None

    def ranked(self, name: str) -> str | None:
        """The `root` of the scores whose highest picks this label, if that is how it is found."""
        if (node := self.origin(name)) is None:
            return None
        if node.op_type in CLASSIFIERS:
            return node.output[1]
        if node.op_type == "ArgMax":
            return self.root(node.input[0])
        lookups = ("ArrayFeatureExtractor", "Gather", "LabelEncoder", "CategoryMapper")
        return self.ranked(node.input[-1]) if node.op_type in lookups else None

    def classes(self, name: str, width: int) -> list[Any]:
        """The label for each of `width` scores, or none if the graph holds no such table."""
        if (node := self.origin(name)) is None:
            return []
        settings = attributes_of(node)
        if node.op_type in CLASSIFIERS:
            return next(_lists(settings, "classlabels_"), [])
        if node.op_type in ("ArgMax", "ArgMin"):
            return list(range(width))
        if node.op_type in ("ArrayFeatureExtractor", "Gather"):
            table = self.constant(node.input[0])
            rows = self.classes(node.input[1], len(table))
            return [table[row] for row in rows] if set(rows) <= set(range(len(table))) else []
        if node.op_type in ("LabelEncoder", "CategoryMapper"):
            keys = next(_lists(settings, "keys_"), settings.get("cats_int64s", []))
            values = next(_lists(settings, "values_"), settings.get("cats_strings", []))
            mapping = dict(zip(keys, values, strict=False))
            return [mapping.get(key, key) for key in self.classes(node.input[0], len(mapping))]
        for first, second in (node.input, node.input[::-1]) if node.op_type == "Add" else ():
            if len(offset := self.constant(second)) == 1:
                return [number + offset[0] for number in self.classes(first, width)]
        return []

    def constant(self, name: str) -> list[Any]:
        """Its values in a flat list, which is empty if they are computed or in another file."""
        from onnx import TensorProto, numpy_helper

        tensor, node = self.initializers.get(name), self.producers.get(name)
        if node is not None and node.op_type == "Constant":
            tensor = next(iter(attributes_of(node).values()))
        if isinstance(tensor, TensorProto) and not tensor.external_data:
            tensor = numpy_helper.to_array(tensor).ravel().tolist()
        if isinstance(tensor, int):
            return [tensor]
        return decoded(tensor) if isinstance(tensor, list) else []


def _lists(settings: dict[str, Any], start: str) -> Iterator[list[Any]]:
    """An operator has an attribute for each type of value, and one of them is filled."""
    return (v for key, v in settings.items() if key.startswith(start) and isinstance(v, list) and v)
