"""A session of onnxruntime, which decides every verdict on an ONNX file."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch

from ...data.columns import with_gaps
from ...errors import ToughenError
from ..endpoints import Endpoint, Given, Inputs, Reply
from ..hooks import task_named
from ..trees.ensemble import NotTrees
from ..trees.graphs import GraphTrees, read_graph
from ..trees.model import TreeModel, categories_of
from .declared import declared_by
from .meaning import onnx_meaning
from .ports import Ports
from .runtime import Arrays, in_batches


class Onnx(Endpoint):
    """A session with all that its file declares. `output` names the one that counts.

    Attributes:
        size: How many samples it is given at a time, unless it takes any number.
        obstacle: Why it is a black box, if the user didn't ask for one.
    """

    is_local = takes_gaps = True

    def __init__(self, inner: Any, output: str | None = None) -> None:
        super().__init__(inner)
        names, task = onnx_meaning(inner, output)
        metadata = inner.get_modelmeta().custom_metadata_map
        self.ports, self.declared = Ports(inner.get_inputs(), metadata), declared_by(inner, output)
        self.whole, self.columns, self.size = self.ports.whole, self.ports.columns, self.ports.batch
        self.names = self.declared.classes or names
        self.task = self.declared.task or task_named(task)
        self.obstacle: str | None = None
        # Scores for pairs of classes say nothing by their columns.
        self.gives = "labels" if self.declared.pairwise and len(self.names or ()) != 2 else None

    def __deepcopy__(self, memo: Any) -> Self:
        """A session can't be copied, and needn't be."""
        return self

    @property
    def categories(self) -> Mapping[int, Sequence[Any]]:
        if not isinstance(graph := self._trees, GraphTrees):
            return {}
        return categories_of(graph.ensemble, graph.sources) | {**graph.categories}

    @property
    def has_trees(self) -> bool:
        return self._trees is not None

    def trees(self) -> TreeModel:
        if not isinstance(graph := self._trees, GraphTrees):
            raise graph or NotTrees("it isn't made of trees")
        return TreeModel(
            graph.ensemble, lambda rows: graph.features(self._feed(rows)), graph.sources
        )

    @cached_property
    def _trees(self) -> GraphTrees | NotTrees | None:
        try:
            return read_graph(self.inner, self.ports, self.declared)
        except NotTrees as reason:
            return reason

    def takes(self, name: str) -> bool:
        return self.whole or name in self.ports.others or (name == "mask" and bool(self.schema))

    def ask(self, x: Given, others: Inputs, scores: bool, labels: bool) -> Reply:
        if isinstance(x, list):
            feed = self._strings(x)
        elif self.schema:
            feed = self._feed(with_gaps(x, others.get("mask")))
        else:
            feed = self.ports.arrays(self.ports.feed(x, others))
        values, decided = self.run(feed)
        decided = decided if decided is not None and decided.size == len(x) else None
        if decided is not None and (values is None or not scores):
            return Reply(decided)
        if self.declared.pairwise and self.names and values is not None and decided is not None:
            # The one pair's score favours the first class, where scikit-learn's favours the second.
            sign = np.where(decided.ravel() == self.names[1], 1, -1)
            values = sign[:, None] * np.abs(as_table(values)[:, :1]) * [-1, 1]
        return Reply(values, decided)

    def run(self, feed: Arrays, session: Any = None) -> tuple[Any, Any]:
        """The scores and the labels, or None for those that the file doesn't give."""
        wanted = (self.declared.scores, self.declared.label)
        names = [name for name in wanted if name]
        found = dict(zip(names, self._outputs(session or self.inner, names, feed), strict=True))
        return found.get(wanted[0]), found.get(wanted[1])  # type: ignore[arg-type]

    def _outputs(self, session: Any, names: list[str], feed: Arrays) -> list[np.ndarray]:
        """A file may leave its batch open, and yet have a 1 in a Reshape."""
        count = len(next(iter(feed.values())))
        if self.size is None and count > 1:
            with suppress(Exception):  # The runtime has a class of its own for each cause.
                return in_batches(session, names, feed, count)
            found, self.size = in_batches(session, names, feed, 1), 1
            return found
        return in_batches(session, names, feed, self.size or 1)

    def _feed(self, rows: np.ndarray) -> Arrays:
        """From a table's rows, with NaN in their gaps."""
        if self.schema and self.columns:
            return self.ports.by_name(self.schema.decode(rows))
        values = self.schema.array(rows) if self.schema else rows
        if values.dtype == object:
            raise ToughenError("The ONNX model takes numbers, but the table has a column of words.")
        return self.ports.arrays(self.ports.feed(torch.from_numpy(values), {}))

    def require_strings(self) -> None:
        if (kind := self.ports.types[self.ports.first]) != "string":
            raise ToughenError(
                f"The ONNX model's input {self.ports.first} takes {kind}, so it reads no "
                "sentences. Give its tokenizer, as tokenizer= or data.tokenizer."
            )

    def _strings(self, sentences: list[Any]) -> Arrays:
        self.require_strings()
        rows = np.array(sentences, object).reshape(-1, *[1] * (len(self.ports.shape) - 1))
        return {self.ports.first: rows}


def as_table(scores: np.ndarray) -> np.ndarray:
    """ZipMap gives a dict for each sample, whose keys are in the order of the classes."""
    if scores.ndim == 1 and isinstance(scores[0], Mapping):
        return np.array([list(row.values()) for row in scores], np.float32)
    return scores
