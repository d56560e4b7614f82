"""Asks whatever stands behind a black box: an estimator, an ONNX session or a function."""

import inspect
import math
from collections.abc import Callable, Collection, Mapping, Sequence
from os import PathLike
from os.path import expanduser
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..data.providers import providers
from ..errors import ToughenError, listing
from ..task import Task
from ..tasks.multilabel import MultiLabel
from ..tasks.regression import Regression
from .calling import call, takes, unwrapped
from .hooks import class_names, own_task, task_named
from .onnx_graph import declared_by

Inputs = Mapping[str, Tensor]
# Samples as an array, or as a list of sentences or of pairs of them.
Given = Tensor | list[Any]


class Reply(NamedTuple):
    """What a source returned and, if it makes its decision apart from that, its labels."""

    values: Any
    labels: Any = None


class Source:
    """A function of an array. One that fails on NumPy's first is given tensors instead.

    Attributes:
        names: Its classes, in the order of its scores, if it knows them.
        columns: The columns of a data frame that it was fitted to.
        gives: "scores" or "labels", if that is known without asking.
        whole: Whether it takes only whole numbers or strings.
        task: What it was fitted for, if it is known to be no classifier with one label.
    """

    names: Sequence[Any] | None = None
    columns: Sequence[Any] | None = None
    gives: str | None = None
    whole = False
    task: Task | None = None

    def __init__(self, inner: Any) -> None:
        self.inner, self._as_given = inner, None if not isinstance(inner, nn.Module) else True

    def takes(self, name: str) -> bool:
        if isinstance(self.inner, nn.Module):
            return takes(self.inner, name)
        return inspect.isroutine(self.inner) and name in _parameters(self.inner)

    def ask(self, x: Given, others: Inputs, scores: bool, labels: bool) -> Reply:
        """`scores` and `labels` say which are wanted, of a source that gives them apart."""
        if isinstance(x, list):
            return Reply(self.inner(x))
        if isinstance(self.inner, nn.Module):
            return Reply(unwrapped(call(self.inner, x, None, others)))
        if self._as_given:
            return Reply(self.inner(x, **others))
        try:
            found = self.inner(_array(x), **{key: _array(value) for key, value in others.items()})
        except (TypeError, AttributeError) as error:
            if self._as_given is not None:
                raise
            try:
                found, self._as_given = self.inner(x, **others), True
            except Exception:
                raise error from None
        self._as_given = bool(self._as_given)
        return Reply(found)


class Estimator(Source):
    """Of scikit-learn or sktime. `predict` has the last word, since it may apply a threshold."""

    def __init__(self, inner: Any) -> None:
        super().__init__(inner)
        self.task = _task_of(inner)
        self.names = None if self.task else getattr(inner, "classes_", None)
        if self.task is None and (self.names is None or not len(self.names)):
            raise ToughenError(
                f"The {type(inner).__name__} has no classes_, so it isn't a fitted classifier, nor "
                "is it a regressor. Fit it, or pass a function such as its predict."
            )
        last = inner[-1] if hasattr(inner, "named_steps") else inner
        in_pairs = getattr(last, "decision_function_shape", None) == "ovo"
        # Probabilities round to 0 and 1 where a decision function still varies.
        ways = ["predict_proba"] if in_pairs else ["decision_function", "predict_proba"]
        self.scorer = next((way for way in ways if hasattr(inner, way)), None)
        self.scorer = "predict" if isinstance(self.task, Regression) else self.scorer
        self.gives = "scores" if self.scorer else "labels"
        self.columns = getattr(inner, "feature_names_in_", None)
        # sktime's estimators take panels, and know their tags.
        self.panel = hasattr(inner, "get_class_tag") or hasattr(last, "get_class_tag")

    def takes(self, name: str) -> bool:
        return self.panel and name == "mask"

    def ask(self, x: Given, others: Inputs, scores: bool, labels: bool) -> Reply:
        panel = self.panel and isinstance(x, Tensor)
        table = self._panel(torch.as_tensor(x), others.get("mask")) if panel else self._table(x)
        if not scores or self.scorer is None:
            return Reply(self.inner.predict(table))
        values = getattr(self.inner, self.scorer)(table)
        if isinstance(values, list):  # For each label, the chances of the values that it has had.
            pairs = zip(values, self.inner.classes_, strict=True)
            values = np.stack([chances @ (known == 1) for chances, known in pairs], 1)
        return Reply(values, self.inner.predict(table) if labels else None)

    def _table(self, x: Given) -> Any:
        import pandas

        rows = x if isinstance(x, list) else _array(x.flatten(1).double())
        return rows if self.columns is None else pandas.DataFrame(rows, columns=self.columns)

    def _panel(self, x: Tensor, mask: Tensor | None) -> Any:
        import pandas

        values = _array((x[:, None] if x.ndim == 2 else x).double())
        if mask is None or mask.all():
            return values
        valid = _array(mask.bool().reshape(len(x), -1, x.shape[-1]).any(1))
        return [pandas.DataFrame(row[:, kept].T) for row, kept in zip(values, valid, strict=True)]


class Onnx(Source):
    """Its first input is the one under attack. A fixed batch size is filled up with copies."""

    def __init__(self, inner: Any) -> None:
        super().__init__(inner)
        self.first, *others = inner.get_inputs()
        self.others = {given.name: given for given in others}
        self.whole = "float" not in self.first.type and "double" not in self.first.type
        path, declared = getattr(inner, "_model_path", None), declared_by(inner)
        names, task = providers().onnx_meaning(inner, path and Path(path).absolute())
        self.names, self.task = declared.classes or names, declared.task or task_named(task)
        # Scores for pairs of classes say nothing by their columns.
        self.pairwise = declared.pairwise
        self.gives = "labels" if self.pairwise and len(self.names or ()) != 2 else None

    def takes(self, name: str) -> bool:
        return self.whole or name in self.others

    def ask(self, x: Given, others: Inputs, scores: bool, labels: bool) -> Reply:
        if isinstance(x, list):
            return self._read(x, scores)
        if "mask" in others:
            others = {"attention_mask": others["mask"], **others}
        feed = {self.first.name: _fitted(x, self.first.shape[1:])}
        feed |= {name: value for name, value in others.items() if name in self.others}
        if "mask" in self.others:
            feed.setdefault("mask", torch.ones(len(x), x.shape[-1], dtype=torch.bool))
        if missing := self.others.keys() - feed.keys():
            raise ToughenError(f"The ONNX model also needs {listing(missing)}; give it as extras.")
        size = self.first.shape[0] if isinstance(self.first.shape[0], int) else len(x)
        parts = []
        for first in range(0, len(x), size):
            rows = torch.arange(first, first + size).clamp_max(len(x) - 1)
            arrays = {name: self._typed(name, value[rows]) for name, value in feed.items()}
            parts.append(self.inner.run(None, arrays))
        return self._reply(parts, len(x), scores)

    def _read(self, sentences: list[Any], scores: bool) -> Reply:
        if "string" not in self.first.type:
            raise ToughenError(
                f"The ONNX model's input {self.first.name} is a {self.first.type}, so it reads no "
                "sentences. Give its tokenizer, as tokenizer= or data.tokenizer."
            )
        rows = np.array(sentences, object).reshape(-1, *[1] * (len(self.first.shape) - 1))
        return self._reply([self.inner.run(None, {self.first.name: rows})], len(sentences), scores)

    def _reply(self, parts: Sequence[Any], n: int, scores: bool) -> Reply:
        outputs = [
            np.concatenate([np.atleast_1d(part) for part in found])[:n]
            for found in zip(*parts, strict=True)
        ]
        if self.pairwise and isinstance(outputs[-1][0], Mapping):
            outputs[-1] = np.array([list(row.values()) for row in outputs[-1]])
        # Converted estimators give their label, and then their scores.
        values = [o for o in outputs if o.dtype.kind == "f" or isinstance(o[0], Mapping)]
        named = [o for o in outputs if o.size == n and not any(o is v for v in values)]
        if named and not (scores and values):
            return Reply(named[0])
        if self.pairwise and named and self.names and values[0].dtype.kind == "f":
            # The one pair's score favours the first class, where scikit-learn's favours the second.
            sign = np.where(named[0].ravel() == self.names[1], 1, -1)
            return Reply(sign[:, None] * np.abs(values[0][:, :1]) * [-1, 1], named[0])
        return Reply((values or outputs)[0], named[0] if named else None)

    def _typed(self, name: str, value: Tensor) -> np.ndarray:
        kind = self.others.get(name, self.first).type.removeprefix("tensor(").removesuffix(")")
        return _array(value).astype({"float": "float32"}.get(kind, kind), copy=False)


def source_of(given: Any) -> Source:
    if isinstance(given, str | PathLike):
        given = _session(Path(expanduser(given)))
    if hasattr(given, "get_inputs") and hasattr(given, "run"):
        return Onnx(given)
    if hasattr(given, "task") and hasattr(given, "model"):
        function, names = providers().pipeline(given)
        source = Source(function)
        source.names, source.gives, source.task = names, "scores", own_task(given.model)
        return source
    if inspect.isclass(given) or not (callable(given) or hasattr(given, "predict")):
        raise ToughenError(
            "The model must be an nn.Module, a fitted estimator, an ONNX file or session, a "
            f"pipeline or a function, not {given!r:.60}. Call evaluate(model, data, threat)."
        )
    if hasattr(given, "get_params") and not isinstance(given, nn.Module):
        return Estimator(given)
    owner, way = getattr(given, "__self__", None), getattr(given, "__name__", "")
    if (
        way == "predict"
        and hasattr(owner, "get_params")
        and isinstance(_task_of(owner), Regression)
    ):
        return Estimator(owner)
    if hasattr(owner, "classes_") and way in ("predict", "predict_proba", "decision_function"):
        source = Estimator(owner)
        source.scorer, source.gives = (None, "labels") if way == "predict" else (way, "scores")
        return source
    source = Source(given if callable(given) else given.predict)
    source.names = class_names(given) if isinstance(given, nn.Module) else None
    return source


def _task_of(estimator: Any) -> Task | None:
    from sklearn.base import is_regressor

    if hasattr(estimator, "get_class_tag"):
        return Regression() if estimator.get_class_tag("object_type") == "regressor" else None
    if hasattr(estimator, "__sklearn_tags__") and is_regressor(estimator):
        return Regression()
    last = estimator[-1] if hasattr(estimator, "named_steps") else estimator
    kind = getattr(getattr(last, "_label_binarizer", None), "y_type_", "")
    classes: Any = getattr(last, "classes_", ())
    several = len(classes) and (np.ndim(classes[0]) or getattr(last, "multilabel_", False))
    return MultiLabel() if several or kind.startswith("multilabel") else None


def _session(path: Path) -> Any:
    if path.suffix.lower() != ".onnx" or not path.is_file():
        raise ToughenError(
            f"{path} isn't an .onnx file. Load any other model yourself and pass that, or use "
            "`toughen audit`."
        )
    try:
        import onnxruntime

        return onnxruntime.InferenceSession(path, providers=["CPUExecutionProvider"])
    except ModuleNotFoundError as error:
        raise ToughenError('ONNX needs onnxruntime; run: pip install ".[export]"') from error
    except Exception as error:  # The runtime has a class of its own for each cause.
        raise ToughenError(f"{path} can't be loaded: {error}. Export it again.") from error


def _fitted(x: Tensor, declared: Sequence[Any]) -> Tensor:
    """The inputs flat, with channels last, or with an axis of one more or less, as declared."""

    def fits(shape: Sequence[int]) -> bool:
        pairs = zip(shape, declared, strict=False)
        return len(shape) == len(declared) and all(type(n) is not int or n == m for m, n in pairs)

    forms: list[Callable[[], Tensor]] = [
        lambda: x,
        lambda: x.movedim(1, -1),
        lambda: x.squeeze(1),
        lambda: x.unsqueeze(1),
        lambda: x.unsqueeze(-1),
        lambda: x.movedim(-1, 1),
        lambda: x.reshape(len(x), math.prod(x.shape[1:])),
    ]
    if not declared:
        return x
    for found in (form() for form in forms):
        if fits(found.shape[1:]):
            return found.contiguous()
    raise ToughenError(
        f"The ONNX model takes samples shaped {tuple(declared)}, but these are "
        f"{tuple(x.shape[1:])}; give it data of its own size."
    )


def _array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()


def _parameters(function: Any) -> Collection[str]:
    try:
        return inspect.signature(function).parameters
    except ValueError:  # Some compiled functions have no signature.
        return ()
