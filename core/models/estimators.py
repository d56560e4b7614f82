"""Fitted estimators of scikit-learn and sktime, and pipelines of transformers, as black boxes."""

import copy
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..config.components import TOKENS, adapter_for
from ..data.adapter import Adapter
from ..data.columns import with_gaps
from ..errors import ToughenError
from ..task import Task
from ..tasks.multilabel import MultiLabel
from ..tasks.regression import Regression
from .endpoints import Endpoint, Given, Inputs, Reply, as_array
from .hooks import own_task
from .trees.boosters import Booster, booster_of
from .trees.ensemble import Ensemble, NotTrees
from .trees.model import TreeModel, categories_of, ensemble_of, transformed
from .trees.pipelines import Tracer, steps_of

SCORERS = ("decision_function", "predict_proba")
CLASSIFYING = re.compile(r"(?!token)\w+-classification|sentiment-analysis")


class Estimator(Endpoint):
    """Of scikit-learn or sktime. `predict` has the last word, since it may apply a threshold."""

    is_local = takes_gaps = True

    def __init__(self, inner: Any, method: str | None = None) -> None:
        """`method` is the one to ask, if the user chose it."""
        super().__init__(inner)
        self.task = task_of(inner)
        self.names = None if self.task else getattr(inner, "classes_", None)
        if self.task is None and (self.names is None or not len(self.names)):
            raise ToughenError(
                f"The {type(inner).__name__} has no classes_, so it isn't a fitted classifier, nor "
                "is it a regressor. Fit it, or pass a function such as its predict."
            )
        last = steps_of(inner)[1]
        in_pairs = getattr(last, "decision_function_shape", None) == "ovo"
        # Probabilities round to 0 and 1 where a decision function still varies.
        ways = [method] if method else ["predict_proba"] if in_pairs else SCORERS
        self.scorer = next((way for way in ways if way in SCORERS and hasattr(inner, way)), None)
        self.margins = self.scorer == "decision_function"
        self.scorer = "predict" if isinstance(self.task, Regression) else self.scorer
        self.gives = "scores" if self.scorer else "labels"
        self.columns = feature_names(inner)
        # sktime's estimators take panels, and know their tags.
        self.panel = hasattr(inner, "get_class_tag") or hasattr(last, "get_class_tag")

    @cached_property
    def categories(self) -> Mapping[int, Sequence[Any]]:
        tracer, sources = self._traced
        if isinstance(self._ensemble, Ensemble) and not tracer.obstacle:
            return categories_of(self._ensemble, sources) | tracer.categories
        return tracer.categories

    @property
    def has_trees(self) -> bool:
        return self._ensemble is not None

    def trees(self) -> TreeModel:
        (tracer, sources), steps = self._traced, steps_of(self.inner)[0]
        if not isinstance(ensemble := tracer.obstacle or self._ensemble, Ensemble):
            raise ensemble or NotTrees("it isn't made of trees")
        return TreeModel(ensemble, lambda rows: transformed(steps, self.table(rows)), sources)

    def refitted(
        self, rows: np.ndarray, y: np.ndarray, weights: np.ndarray, params: Mapping[str, Any]
    ) -> "Estimator":
        """With its last step fitted anew to these rows and class numbers, and all else as it is."""
        steps, last = steps_of(inner := copy.deepcopy(self.inner))
        own: dict[str, Any] = {
            "warm_start": False,
            "early_stopping_rounds": None,
            "early_stopping_round": None,
        }
        own = {key: value for key, value in own.items() if last.get_params().get(key)}
        if booster := own and booster_of(last):  # It keeps the size at which it had stopped.
            own["n_estimators"] = booster.rounds
        labels = y if self.task else np.asarray(last.classes_)[y]
        with explaining_refit():
            last.set_params(**own | dict(params)).fit(
                transformed(steps, self.table(rows)), labels, sample_weight=weights
            )
        return self._in_place_of(Estimator(inner))

    def _in_place_of(self, other: "Estimator") -> "Estimator":
        other.schema = self.schema
        return other

    @cached_property
    def _ensemble(self) -> Ensemble | NotTrees | None:
        try:
            return None if self.panel else ensemble_of(steps_of(self.inner)[1])
        except NotTrees as reason:
            return reason

    @cached_property
    def _traced(self) -> tuple[Tracer, list[int] | None]:
        """What its steps do to the columns, and the source of each feature that they give."""
        tracer, steps = Tracer(), steps_of(self.inner)[0]
        if not steps or self.panel:
            return tracer, None
        if not (width := getattr(steps[0], "n_features_in_", None)):
            return Tracer(obstacle=NotTrees("its first step doesn't take a table")), None
        return tracer, tracer.along(steps, list(range(width)))

    def takes(self, name: str) -> bool:
        return name == "mask" and (self.panel or self.schema is not None)

    def ask(self, x: Given, others: Inputs, scores: bool, labels: bool) -> Reply:
        panel = self.panel and isinstance(x, Tensor)
        table = (
            self._panel(torch.as_tensor(x), others.get("mask")) if panel else self._table(x, others)
        )
        if not scores or self.scorer is None:
            return Reply(self.inner.predict(table))
        values = getattr(self.inner, self.scorer)(table)
        if isinstance(values, list):  # For each label, the chances of the values that it has had.
            pairs = zip(values, self.inner.classes_, strict=True)
            values = np.stack([chances @ (known == 1) for chances, known in pairs], 1)
        return Reply(values, self.inner.predict(table) if labels else None)

    def table(self, rows: np.ndarray) -> Any:
        """Rows with NaN in their gaps, in the form that it was fitted to."""
        import pandas

        if self.schema is None:
            return rows if self.columns is None else pandas.DataFrame(rows, columns=self.columns)
        if self.columns is None:
            return self.schema.array(rows)
        frame = self.schema.decode(rows).set_axis(self.columns, axis=1)
        is_direct = isinstance(self._ensemble, Ensemble) and not steps_of(self.inner)[0]
        for at in self._ensemble.framed if is_direct else ():  # type: ignore[union-attr]
            known = pandas.Index(self.schema.columns[at].categories)
            frame.isetitem(at, pandas.Categorical(frame.iloc[:, at], known))
        return frame

    def _table(self, x: Given, others: Inputs) -> Any:
        import pandas

        if isinstance(x, list):
            return x if self.columns is None else pandas.DataFrame(x, columns=self.columns)
        return self.table(with_gaps(x, others.get("mask")))

    def _panel(self, x: Tensor, mask: Tensor | None) -> Any:
        import pandas

        values = as_array((x[:, None] if x.ndim == 2 else x).double())
        if mask is None or mask.all():
            return values
        valid = as_array(mask.bool().reshape(len(x), -1, x.shape[-1]).any(1))
        return [pandas.DataFrame(row[:, kept].T) for row, kept in zip(values, valid, strict=True)]


class BareBooster(Estimator):
    """A booster of XGBoost or LightGBM that no estimator holds."""

    panel = False

    def __init__(self, booster: Booster) -> None:
        Endpoint.__init__(self, booster)
        self.task = None if booster.classes else Regression()
        self.names, self.columns = list(range(booster.classes)) or None, booster.names
        self.gives, self.margins = "scores", True

    def ask(self, x: Given, others: Inputs, scores: bool, labels: bool) -> Reply:
        return Reply(self.inner.predict(self._table(x, others), raw=self.task is None))

    def refitted(
        self, rows: np.ndarray, y: np.ndarray, weights: np.ndarray, params: Mapping[str, Any]
    ) -> Estimator:
        with explaining_refit():
            return self._in_place_of(
                BareBooster(self.inner.refitted(self.table(rows), y, weights, params))
            )


@contextmanager
def explaining_refit() -> Iterator[None]:
    try:
        yield
    except Exception as error:  # Each library has its own kinds.
        cause = str(error).strip().splitlines()[0].rstrip(".")
        raise ToughenError(f"The model's library can't fit it again: {cause}.") from error


def feature_names(estimator: Any) -> Sequence[Any] | None:
    """Those of the data frame that it was fitted to, unless its library made them up."""
    names = getattr(estimator, "feature_names_in_", None)
    is_made_up = names is None or all(re.fullmatch(r"Column_\d+", str(name)) for name in names)
    return None if is_made_up else names


def task_of(estimator: Any) -> Task | None:
    from sklearn.base import is_regressor

    if hasattr(estimator, "get_class_tag"):
        return Regression() if estimator.get_class_tag("object_type") == "regressor" else None
    if hasattr(estimator, "__sklearn_tags__") and is_regressor(estimator):
        return Regression()
    last = steps_of(estimator)[1]
    kind = getattr(getattr(last, "_label_binarizer", None), "y_type_", "")
    classes: Any = getattr(last, "classes_", ())
    several = len(classes) and (np.ndim(classes[0]) or getattr(last, "multilabel_", False))
    return MultiLabel() if several or kind.startswith("multilabel") else None


class Pipeline(Endpoint):
    """The adapter for its kind of input gives it the samples in its own form."""

    def __init__(self, inner: Any) -> None:
        super().__init__(inner)
        has_frames = hasattr(inner.model.config, "num_frames")
        if has_frames or not CLASSIFYING.fullmatch(inner.task):
            raise ToughenError(
                f"A pipeline for {inner.task} can't be queried with arrays. Pass its model, or a "
                "function from an array of samples to their scores."
            )
        self.names = [str(name) for _, name in sorted(inner.model.config.id2label.items())]
        self.gives, self.task = "scores", own_task(inner.model)
        taken = inner.model.main_input_name
        self.axes = TOKENS if taken.endswith("_ids") else "CHW" if "pixel" in taken else None

    def takes(self, name: str) -> bool:
        return name == "mask"

    def ask(self, x: Given, others: Inputs, scores: bool, labels: bool) -> Reply:
        mask, names = others.get("mask"), self.names or []
        given = x if isinstance(x, list) else as_array(x)
        adapter = adapter_for(self.axes) or Adapter
        samples = adapter.for_pipeline(given, None if mask is None else as_array(mask))
        keys = {"truncation": True} if self.axes == TOKENS else {}
        # Padding would change the answers of some models.
        is_padded = self.inner.tokenizer.pad_token is None if keys else mask is not None
        rows = self.inner(samples, top_k=len(names), batch_size=1 if is_padded else len(x), **keys)
        return Reply(np.array([_in_order(row, names) for row in rows]))


def _in_order(ranked: Sequence[dict[str, Any]], names: Sequence[str]) -> list[float]:
    """Classes may share a name, and the first of those then gets the highest score."""
    found: dict[str, list[float]] = {}
    for entry in ranked:
        found.setdefault(str(entry["label"]), []).append(entry["score"])
    return [found[name].pop(0) for name in names]
