"""What an ONNX graph declares about its outputs: their classes, or that it is a regressor."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from ...errors import ToughenError
from ...task import Task
from ...tasks.multilabel import MultiLabel
from ...tasks.regression import Regression

CLASSIFIERS = ("LinearClassifier", "SVMClassifier", "TreeEnsembleClassifier")
REGRESSORS = ("LinearRegressor", "SVMRegressor", "TreeEnsembleRegressor")
# These operators change the type or the shape of their first input, and keep its values.
RESHAPING = ("Identity", "Cast", "Reshape", "Squeeze", "Unsqueeze", "Flatten", "Concat")
SQUASHING = ("Sigmoid", "Softmax", "LogSoftmax")
LABEL_TYPES = ("tensor(int64)", "tensor(int32)", "tensor(string)", "tensor(bool)")


@dataclass(frozen=True)
class Declared:
    """What the outputs mean, as far as the graph says.

    Attributes:
        classes: The label that each column of the scores stands for.
        task: None for a classifier, or if the graph doesn't say.
        pairwise: Whether the scores are those of pairs of classes, as a one-vs-one SVM's are.
    """

    classes: list[Any] | None = None
    task: Task | None = None
    pairwise: bool = False


def declared_by(session: Any) -> Declared:
    try:
        import onnx
    except ModuleNotFoundError as error:
        raise ToughenError('An ONNX model needs onnx; run: pip install ".[export]"') from error
    # A session has no public way to its graph.
    if path := getattr(session, "_model_path", None):
        graph = _Graph(onnx.load(path, load_external_data=False).graph)
    elif serialised := getattr(session, "_model_bytes", None):
        graph = _Graph(onnx.load_from_string(serialised).graph)
    else:
        return Declared()
    labels = [output for output in session.get_outputs() if output.type in LABEL_TYPES]
    scores = [output for output in session.get_outputs() if output.type not in LABEL_TYPES]
    last = graph.origin(scores[0].name) if scores else None
    operator, settings = (last.op_type, _settings(last)) if last else ("", {})
    if not labels:
        # skl2onnx and onnxmltools give that name to what a regressor predicts.
        is_regressor = operator in REGRESSORS or [o.name for o in scores] == ["variable"]
        is_squashed = operator in SQUASHING or settings.get("post_transform", "NONE") != "NONE"
        return Declared(task=Regression() if is_regressor and not is_squashed else None)
    width = scores[0].shape[1] if scores and len(scores[0].shape) == 2 else 0
    width = width if isinstance(width, int) else 0
    classes = graph.classes(labels[0].name, width)
    if width > 1 and labels[0].shape[1:] == [width] and operator != "TopK":
        return Declared(task=MultiLabel())
    votes = operator == "SVMClassifier" and "support_vectors" in settings
    return Declared(classes or None, pairwise=votes and "prob_a" not in settings)


class _Graph:
    def __init__(self, graph: Any) -> None:
        self.producers = {name: node for node in graph.node for name in node.output}
        self.initializers = {tensor.name: tensor for tensor in graph.initializer}

    def origin(self, name: str) -> Any:
        """The node that computes a value, behind any that only reshape it. None for an input."""
        node = self.producers.get(name)
        while node is not None and node.op_type in RESHAPING:
            if node.op_type == "Concat" and len(node.input) > 1:
                break
            node = self.producers.get(node.input[0])
        return node

    def classes(self, name: str, width: int) -> list[Any]:
        """The label for each of `width` scores, or none if the graph holds no such table."""
        if (node := self.origin(name)) is None:
            return []
        settings = _settings(node)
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
            tensor = next(iter(_settings(node).values()))
        if isinstance(tensor, TensorProto) and not tensor.external_data:
            tensor = numpy_helper.to_array(tensor).ravel().tolist()
        if isinstance(tensor, int):
            return [tensor]
        return _decoded(tensor) if isinstance(tensor, list) else []


def _settings(node: Any) -> dict[str, Any]:
    from onnx.helper import get_attribute_value

    return {setting.name: _decoded(get_attribute_value(setting)) for setting in node.attribute}


def _lists(settings: dict[str, Any], start: str) -> Iterator[list[Any]]:
    """An operator has an attribute for each type of value, and one of them is filled."""
    return (v for key, v in settings.items() if key.startswith(start) and isinstance(v, list) and v)


def _decoded(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_decoded, value))
    return value.decode(errors="replace") if isinstance(value, bytes) else value
