"""What stands behind a black box, and how a plain function is asked."""

import inspect
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from ..data.columns import TableSchema, with_gaps
from ..task import Task
from .calling import call, takes, unwrapped
from .trees.ensemble import NotTrees
from .trees.model import TreeModel

Inputs = Mapping[str, Tensor]
# Samples as an array, or as a list of sentences or of pairs of them.
Given = Tensor | list[Any]


class Reply(NamedTuple):
    """What a source returned and, if it makes its decision apart from that, its labels."""

    values: Any
    labels: Any = None


class Endpoint:
    """A function of an array. One that fails on NumPy's first is given tensors instead.

    Attributes:
        names: Its classes, in the order of its scores, if it knows them.
        columns: The columns of a data frame that it was fitted to.
        gives: "scores" or "labels", if that is known without asking.
        whole: Whether it takes only whole numbers or strings.
        task: What it was fitted for, if it is known to be no classifier with one label.
        margins: Whether its scores are known to be no probabilities, whatever their values.
        is_local: Whether its queries are known to cost nothing but time.
        takes_gaps: Whether it is known to be given tables, whose gaps it may understand.
        schema: The columns of its rows, if it is given a table's. Their mask then marks gaps.
    """

    names: Sequence[Any] | None = None
    columns: Sequence[Any] | None = None
    gives: str | None = None
    whole = False
    margins = is_local = takes_gaps = False
    schema: TableSchema | None = None
    task: Task | None = None

    def __init__(self, inner: Any) -> None:
        self.inner, self._as_given = inner, None if not isinstance(inner, nn.Module) else True
        self.margins = getattr(inner, "__name__", "") == "decision_function"

    @property
    def categories(self) -> Mapping[int, Sequence[Any]]:
        """By column, those that it is known to tell apart."""
        return {}

    @property
    def has_trees(self) -> bool:
        return False

    def trees(self) -> TreeModel:
        """Its trees, or `NotTrees` with the reason why they can't be searched."""
        raise NotTrees("it isn't made of trees")

    def takes(self, name: str) -> bool:
        if self.schema and name == "mask":
            return True
        if isinstance(self.inner, nn.Module):
            return takes(self.inner, name)
        return inspect.isroutine(self.inner) and name in _parameters(self.inner)

    def ask(self, x: Given, others: Inputs, scores: bool, labels: bool) -> Reply:
        """`scores` and `labels` say which are wanted, of a source that gives them apart."""
        if isinstance(x, list):
            return Reply(self.inner(x))
        if isinstance(self.inner, nn.Module):
            return Reply(unwrapped(call(self.inner, x, None, others)))
        if self.schema:
            others, rows = dict(others), with_gaps(x, others.get("mask"))
            if self.schema.has_words:
                return Reply(self.inner(self.schema.decode(rows)))
            x = torch.from_numpy(self.schema.array(rows))
            others.pop("mask", None)
        if self._as_given:
            return Reply(self.inner(x, **others))
        try:
            found = self.inner(
                as_array(x), **{key: as_array(value) for key, value in others.items()}
            )
        except (TypeError, AttributeError) as error:
            if self._as_given is not None:
                raise
            try:
                found, self._as_given = self.inner(x, **others), True
            except Exception:
                raise error from None
        self._as_given = bool(self._as_given)
        return Reply(found)


def as_array(tensor: Tensor) -> np.ndarray:
    return tensor.detach().cpu().numpy()


def _parameters(function: Any) -> Collection[str]:
    try:
        return inspect.signature(function).parameters
    except ValueError:  # Some compiled functions have no signature.
        return ()
