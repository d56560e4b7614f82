"""A model that can only be queried."""

import inspect
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from os import PathLike, fspath
from typing import Any, Literal, NoReturn

import numpy as np
import torch
from torch import Tensor, nn

from ..arguments import Checked
from ..batch import sent
from ..data.arrays import as_tensor
from ..data.tokens import language
from ..errors import ToughenError, require_choice
from ..task import Task
from ..tasks.regression import Regression
from .calling import unwrapped
from .endpoints import Endpoint, Reply
from .estimators import SCORERS, BareBooster, Estimator, Pipeline, task_of
from .files import ModelFile
from .hooks import class_names as names_of
from .onnx.session import Onnx
from .throttle import Throttle
from .trees.boosters import booster_of

Gives = Literal["scores", "labels"]

# The output of a box that wasn't told all of its labels, for any that it hasn't given before.
OTHER = "another class"
FEWEST_QUERIES, DEFAULT_QUERIES = 20, 10_000


class BlackBoxError(ToughenError):
    """A black box raised, or answered in a form that can't be read.

    Attributes:
        result: In `evaluate`, what the attacks had found by then, if they had begun.
    """

    result: Any = None


class BlackBox(Checked, nn.Module):
    """Gives logits, as any model does, but no gradient. Suites then attack it by queries.

    Args:
        source: A fitted estimator of scikit-learn or sktime, an ONNX file or session, a pipeline of
            transformers, or a function from an array of samples to their scores or labels.
        gives: What the attacker sees. By default scores if the source has any.
        queries: The most queries for each sample and budget, whatever they are for.
        class_names: The classes in the order of its scores, or every label that it may give.
        queries_per_second: The most that it is sent, on average.
    """

    labels_are_names = True
    # Whether its trees may be read, since the user didn't ask for a black box.
    _shows_trees = False

    def __init__(
        self,
        source: Any,
        *,
        gives: Gives | None = None,
        queries: int = DEFAULT_QUERIES,
        class_names: Sequence[Any] | None = None,
        queries_per_second: float | None = None,
    ) -> None:
        super().__init__()
        if gives is not None:
            require_choice("gives", gives, "scores", "labels")
        if not isinstance(queries, int | np.integer) or queries < FEWEST_QUERIES:
            raise ToughenError(
                f"queries must be a whole number from {FEWEST_QUERIES} up, not {queries!r}."
            )
        if queries_per_second is not None and not queries_per_second > 0:
            raise ToughenError(f"queries_per_second must be above 0, not {queries_per_second}.")
        self._throttle = Throttle(queries_per_second)
        source = _loaded(source) if isinstance(source, str | PathLike) else source
        self._source, self.queries = endpoint_of(source), int(queries)
        # So that it is put in eval mode, and its inputs go to its device.
        self._module = source if isinstance(source, nn.Module) else None
        if gives == "scores" and self._source.gives == "labels":
            raise ToughenError(f"The {type(source).__name__} has no scores; leave out gives.")
        self.gives = gives or self._source.gives
        # All queries so far, and those that were made to learn its labels.
        self._sent = self._prepared = 0
        names = self._source.names if class_names is None else class_names
        self.class_names = None if names is None else [label_name(name) for name in names]
        if self.class_names and len(set(self.class_names)) < 2:
            raise ToughenError(f"class_names must name two or more classes, not {names!r}.")
        # Whether its answers are labels, whether they are probabilities, and how many scores.
        self._hard: bool | None = None
        self._chances: bool | None = None
        self._width: int | None = None
        # Whether its latest answers were a single score each, and not labels.
        self._one_score = False
        # A search needs only the scores, unless the source's decisions have overruled them.
        self._searching = self._overruled = False
        # Under any other task than classification, its answers are passed on as they are.
        self.trained_task = self._source.task
        # Sentences reach it as "strings", or as the "ids" of its own tokenizer.
        self._reads: str | None = None

    def forward(self, x: Tensor, mask: Tensor | None = None, **extras: Tensor) -> Tensor:
        if x.requires_grad:
            raise ToughenError(
                "A black box has no gradient, so it can't be trained, or attacked with one. Use "
                "the suite fast, which queries it, or give the model as an nn.Module."
            )
        for name in (name for name in extras if not self._source.takes(name)):
            raise TypeError(f"unexpected keyword argument '{name}'")
        if mask is not None and self._source.takes("mask"):
            extras["mask"] = mask
        if self.trained_task is not None:
            return sent(self._values(x, extras, self.trained_task), x.device)
        reply = self._reply(x, extras, labels=self._overruled or not self._searching)
        if self._hard:
            return sent(self._one_hot(self._numbers(reply.values)), x.device)
        scores = self._scores(reply.values)
        if reply.labels is not None:
            scores = self._agreeing(scores, reply.labels)
        if self.gives == "labels":
            unusable = scores.isnan().any(1, keepdim=True)
            scores = torch.eye(scores.shape[1])[scores.argmax(1)].masked_fill(unusable, torch.nan)
        return sent(scores, x.device)

    def extra_repr(self) -> str:
        return f"{type(self._source.inner).__name__}, gives={self.gives}, queries={self.queries}"

    def _values(self, x: Tensor, others: Mapping[str, Tensor], task: Task) -> Tensor:
        """Numbers for each sample, in any shape. A task that takes logits gets those."""
        found = self._asked(x, others, labels=False).values
        found = unwrapped(found) if isinstance(found, tuple | Mapping) else found
        try:
            values = as_tensor(found).cpu().double()
        except ToughenError:
            self._refuse(f"{found!r:.60}, which isn't an array of numbers,", len(x))
        values = values[None] if len(x) == 1 and values.shape[:1] != (1,) else values
        self._width = self._width or values[0].numel()
        if len(values) != len(x) or values[0].numel() != self._width:
            self._refuse(f"shape {tuple(values.shape)}", len(x))
        if not task.takes_logits:
            return values
        if self._chances is None:
            within = bool(((values >= 0) & (values <= 1)).all())
            self._chances = within and not self._source.margins
        values = values.logit(1e-15) if self._chances else values
        return 40 * (2 * task.predict(values).double() - 1) if self.gives == "labels" else values

    def _asked(self, x: Tensor, others: Mapping[str, Tensor], labels: bool) -> Reply:
        if self._source.whole and not self._reads:
            raise ToughenError(
                "The ONNX model's input isn't of floats, and can't be perturbed by small amounts. "
                "Pass a function that converts floats to it or, for words, attack with Synonyms."
            )
        self._sent += len(x)
        given = language().decode(x) if self._reads == "strings" else x
        ask = partial(self._source.ask, given, others, self.gives != "labels", labels)
        try:
            return self._throttle(ask, len(x))
        except ToughenError:
            raise
        except Exception as error:
            raise BlackBoxError(
                f"The black box failed on {len(x):,} samples shaped {tuple(x.shape[1:])}, after "
                f"{self._sent - len(x):,} queries, with {type(error).__name__}: {error}"
            ) from error

    def _reply(self, x: Tensor, others: Mapping[str, Tensor], labels: bool = True) -> Reply:
        """With its values as an array that has a row for each sample."""
        reply = self._asked(x, others, labels)
        values = self._rows(reply.values, len(x))
        if self._hard is None:
            self._hard = values.ndim == 1 and (self._source.gives or self._form(values)) == "labels"
            if self._hard and self.gives == "scores":
                raise BlackBoxError("The black box gives labels and no scores; leave out gives.")
            self.gives = self.gives or ("labels" if self._hard else "scores")
        self._one_score = not self._hard and values.ndim == 1
        if values.ndim > 1 if self._hard else values.dtype.kind not in "fiub":
            self._refuse(f"{values.dtype} values shaped {values.shape}", len(x))
        return Reply(values, reply.labels)

    def _form(self, values: np.ndarray) -> Gives:
        """One value for each sample is a label, unless it is a float with a fraction."""
        if values.dtype.kind != "f":
            return "labels"
        return "labels" if self.gives != "scores" and (values % 1 == 0).all() else "scores"

    def _rows(self, found: Any, n: int) -> np.ndarray:
        if isinstance(found, tuple | Mapping) or hasattr(found, "logits"):
            found = unwrapped(found)
        if isinstance(found, Tensor):
            found = found.detach().cpu()
            found = found.double() if found.is_floating_point() else found
        try:
            values = np.asarray(found)
            if values.size and isinstance(values.flat[0], Mapping):
                values = self._of_records(values)
        except BlackBoxError:
            raise
        except (ValueError, TypeError, KeyError):
            self._refuse("rows of different lengths or kinds", n)
        if n == 1 and found is not None and values.shape[:1] != (1,):
            values = values[None]  # A model that ends in squeeze() loses a batch of one.
        values = values.squeeze(tuple(d for d in range(1, values.ndim) if values.shape[d] == 1))
        if values.shape[:1] == (n,) and values.ndim > 2:
            raise BlackBoxError(
                f"The black box returned shape {values.shape} for {n:,} samples: a value for each "
                "token or position, as an embedder, a tagger or a detector gives. A classifier "
                "must return a label for each sample or a row of scores."
            )
        if values.shape[:1] != (n,) or not values.size:
            self._refuse(f"shape {values.shape}" if values.ndim else repr(found)[:60], n)
        return values

    def _of_records(self, rows: np.ndarray) -> np.ndarray:
        """From a score by each label, or from `label` and `score` for one class or for each.

        The best class alone counts as a label, unless the names of the others are known.
        """
        if {"label", "score"} <= rows.flat[0].keys():
            ranked = rows.reshape(len(rows), -1)
            if ranked.shape[1] == 1 and (self._hard or not self.class_names):
                return np.array([label_name(row["label"]) for row in ranked[:, 0]])
            rows = np.array([self._by_label(own) for own in ranked])
        self.class_names = self.class_names or [label_name(key) for key in rows[0]]
        named = ({label_name(key): v for key, v in row.items()} for row in rows)
        return np.array([[row[name] for name in self.class_names] for row in named])

    def _by_label(self, ranked: Sequence[Mapping[str, Any]]) -> dict[str, float]:
        """The classes that aren't listed share the rest, and each stays below those that are."""
        scores = {label_name(entry["label"]): entry["score"] for entry in ranked}
        if unknown := scores.keys() - set(self.class_names or scores):
            raise BlackBoxError(
                f"The black box answered {min(unknown)!r}, which its class_names lack; add it."
            )
        others = [name for name in self.class_names or () if name not in scores]
        share = max(0, 1 - sum(scores.values())) / max(1, len(others))
        return scores | dict.fromkeys(others, min(share, 0.999 * min(scores.values())))

    def _scores(self, values: np.ndarray) -> Tensor:
        """Logits in float64. One score is that of the second class."""
        scores = torch.tensor(values.reshape(len(values), -1), dtype=torch.float64)
        named = self.class_names and len(self.class_names)
        self._width = self._width or scores.shape[1]
        if scores.shape[1] != self._width or named not in (None, max(2, self._width)):
            self._refuse(f"{scores.shape[1]:,} scores for {named or self._width:,} classes", 0)
        finite = scores[scores.isfinite().all(1)]
        chances = bool(((finite >= 0) & (finite <= 1)).all())
        chances &= self._width == 1 or bool(((finite.sum(1) - 1).abs() < 0.02).all())
        if self._chances is None:
            self._chances = chances and not self._source.margins
        elif self._chances and not chances and self._width == 1:
            raise BlackBoxError(
                "The black box gives one score, which lay from 0 to 1 at first and now doesn't, so "
                "its threshold is unknown. Return a score for each of the two classes."
            )
        if self._width == 1:
            scores = torch.cat([1 - scores if self._chances else 0 * scores, scores], 1)
        return scores.clamp_min(1e-45).log() if self._chances else scores

    def _agreeing(self, scores: Tensor, labels: Any) -> Tensor:
        """Puts the class that the source decided on just ahead, the less the lower it scored."""
        decided = self._numbers(np.ravel(labels))[:, None]
        if not (differs := (scores.argmax(1, True) != decided) & (decided < scores.shape[1])).any():
            return scores
        self._overruled, top = True, scores.amax(1, True)
        decided = decided.clamp_max(scores.shape[1] - 1)
        ahead = top + 1e-4 / (1 + top - scores.gather(1, decided))
        return torch.where(differs, scores.scatter(1, decided, ahead), scores)

    def _numbers(self, labels: np.ndarray) -> Tensor:
        distinct, rows = np.unique(
            labels.astype(str) if labels.dtype == object else labels, False, True
        )
        names, known = [label_name(label) for label in distinct], self.class_names
        if known is None and not self._hard and all(map(str.isdecimal, names)):
            if (highest := max(map(int, names))) >= max(2, self._width or 0):
                raise ToughenError(
                    f"The black box answered {highest}, which isn't the number of one of its "
                    "scores; set class_names or model.class_names, in the order of its scores."
                )
            return torch.tensor([int(name) for name in names])[rows]
        if known is None:
            raise ToughenError(
                "The black box gives labels alone; list them in class_names or model.class_names."
            )
        numbers = {name: number for number, name in enumerate(known)}
        # A box whose classes have names may still answer with their numbers.
        if not any(map(str.isdecimal, known)):
            numbers |= {str(number): number for number in range(len(known))}
        if OTHER not in known and (unknown := [name for name in names if name not in numbers]):
            raise BlackBoxError(
                f"The black box answered {unknown[0]!r}, which its class_names lack; add it."
            )
        return torch.tensor([numbers.get(name, len(known) - 1) for name in names])[rows]

    def _one_hot(self, numbers: Tensor) -> Tensor:
        return nn.functional.one_hot(numbers, len(self.class_names or ())).float()

    def _refuse(self, found: str, n: int) -> NoReturn:
        rows = f" for {n:,} samples" if n else ""
        raise BlackBoxError(
            f"The black box returned {found}{rows}, after {self._sent:,} queries. It must return a "
            "label for each sample or a row of scores, in the same form every time."
        )


def _loaded(name: str | PathLike[str]) -> Any:
    file = ModelFile.named(fspath(name))
    if file is None or file.kind != "ONNX":
        raise ToughenError(
            f"{name} isn't an .onnx file. To query any other, pass open_model(…, queries=10_000)."
        )
    return file.load().model


def endpoint_of(given: Any) -> Endpoint:
    if isinstance(given, Endpoint):
        return given
    if hasattr(given, "get_inputs") and hasattr(given, "run"):
        return Onnx(given)
    if not hasattr(given, "get_params") and (booster := booster_of(given)):
        return BareBooster(booster)
    if hasattr(given, "task") and hasattr(given, "model"):
        return Pipeline(given)
    if inspect.isclass(given) or not (callable(given) or hasattr(given, "predict")):
        raise ToughenError(
            "The model must be an nn.Module, a fitted estimator, a model's file, an ONNX session, "
            f"a pipeline or a function, not {given!r:.60}. Call evaluate(model, data, threat)."
        )
    if isinstance(given, nn.Module):
        (endpoint := Endpoint(given)).names = names_of(given)
        return endpoint
    return Estimator(given) if hasattr(given, "get_params") else _of_function(given)


def _of_function(given: Any) -> Endpoint:
    """An estimator's method brings the estimator's classes with it."""
    owner, way = getattr(given, "__self__", None), getattr(given, "__name__", "")
    regresses = hasattr(owner, "get_params") and isinstance(task_of(owner), Regression)
    if way in (*SCORERS, "predict") and (regresses or hasattr(owner, "classes_")):
        return Estimator(owner, way)
    return Endpoint(given if callable(given) else given.predict)


def box_in(model: nn.Module) -> BlackBox | None:
    """The black box that a model is, or holds behind its preprocessing."""
    return next((module for module in model.modules() if isinstance(module, BlackBox)), None)


@contextmanager
def searching(model: nn.Module) -> Iterator[None]:
    """For a block in which the model's box gives no verdicts, and so may be asked for less."""
    state = vars(box_in(model))
    state["_searching"] = True
    try:
        yield
    finally:
        state["_searching"] = False


def label_name(label: Any) -> str:
    """1.0 is the class 1."""
    label = label.item() if hasattr(label, "item") else label
    return str(int(label) if isinstance(label, float) and label.is_integer() else label)
