"""One form for the trees of every library."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

Array = np.ndarray


class NotTrees(Exception):
    """Why a model with trees can't be searched exactly, as a clause."""


def dense(table: Any) -> Array:
    if hasattr(table, "columns"):
        return np.asarray(table.to_numpy(float, na_value=np.nan))
    return np.asarray(table.toarray() if hasattr(table, "toarray") else table, float)


class Tree(NamedTuple):
    """Arrays with an entry for each node. The root is the first, and a leaf's feature is -1.

    Attributes:
        threshold: A value up to it goes left.
        gap_left: Whether NaN does.
        value: Shaped (nodes, outputs).
        sets: By node, the codes of the categories that go left, in place of a threshold.
    """

    feature: Array
    threshold: Array
    left: Array
    right: Array
    gap_left: Array
    value: Array
    sets: Mapping[int, Sequence[int]] = {}


@dataclass(frozen=True)
class Ensemble:
    """The outputs are a constant plus the value of one leaf of each tree.

    One output stands for two classes, of which the second wins above 0.

    Attributes:
        nodes: All trees end to end, each of which begins at one of the `roots`.
        dtype: What the library casts a feature to before it compares.
        sum_dtype: What it adds the leaves in.
        encode: From what the library is given to the matrix of features.
        outputs: The library's own sums for what it is given, from which the constant follows.
        base: The constant, if the library gives no sums.
        link: For a regressor that doesn't answer the sum itself, from its answer to the sum.
        categories: By feature, the categories that the library knows.
        framed: Those of these features that it is given as a data frame's categories.
        zero_is_gap: Whether the library takes a 0 for a missing value.
        skips_zeros: Whether it does so if it is given a sparse matrix.
    """

    nodes: Tree
    roots: Array
    dtype: type = np.float32
    sum_dtype: type = np.float64
    encode: Callable[[Any], Array] = dense
    outputs: Callable[[Any], Array] | None = None
    base: Array | float = 0.0
    link: Callable[[Array], Array] | None = None
    categories: Mapping[int, Sequence[Any]] = field(default_factory=dict)
    framed: Sequence[int] = ()
    zero_is_gap: bool = False
    skips_zeros: bool = False

    @classmethod
    def of(cls, trees: Sequence[Tree], **keys: Any) -> "Ensemble":
        if not trees:
            raise NotTrees("it has no trees")
        roots = np.cumsum([0, *(len(tree.feature) for tree in trees)])
        offsets, columns = np.repeat(roots[:-1], np.diff(roots)), list(zip(*trees, strict=True))
        feature, threshold, left, right, gap_left, value = map(np.concatenate, columns[:-1])
        pairs = zip(roots.tolist(), columns[-1], strict=False)
        sets = {root + node: codes for root, own in pairs for node, codes in own.items()}
        left, right = (side.astype(int) + offsets for side in (left, right))
        numbers = feature.astype(int), threshold.astype(float), left, right
        nodes = Tree(*numbers, gap_left.astype(bool), value.astype(float), sets)
        return cls(nodes, roots[:-1], **keys)

    def codes(self) -> dict[int, list[int]]:
        """By feature, the categories that any split names."""
        found: dict[int, set[int]] = {}
        for node, codes in self.nodes.sets.items():
            found.setdefault(int(self.nodes.feature[node]), set()).update(codes)
        return {feature: sorted(codes) for feature, codes in found.items()}

    def goes_left(self, nodes: Array, values: Array) -> Array:
        """Where each node sends its value."""
        is_gap = np.isnan(values)
        with np.errstate(over="ignore"):
            left = values.astype(self.dtype) <= self.nodes.threshold[nodes]
        left = np.where(self.zero_is_gap & (values == 0), self.nodes.gap_left[nodes], left)
        if sets := self.nodes.sets:
            width = 2 + max(max(codes, default=0) for codes in sets.values())
            pairs = [node * width + code for node, codes in sets.items() for code in codes]
            codes = np.where(values >= 0, values, width).clip(max=width - 1).astype(int)
            left = np.where(np.isin(nodes, list(sets)), np.isin(nodes * width + codes, pairs), left)
        return np.where(is_gap, self.nodes.gap_left[nodes], left)

    def sums(self, features: Array) -> Array:
        """Without the constant."""
        nodes, at = self.nodes, np.tile(self.roots, len(features))
        rows = np.repeat(np.arange(len(features)), len(self.roots))
        inner = np.flatnonzero(nodes.feature[at] >= 0)
        while len(inner):
            own = at[inner]
            left = self.goes_left(own, features[rows[inner], nodes.feature[own]])
            at[inner] = np.where(left, nodes.left[own], nodes.right[own])
            inner = inner[nodes.feature[at[inner]] >= 0]
        return nodes.value[at].reshape(len(features), len(self.roots), -1).sum(1)


def in_output(values: Array, output: int, outputs: int) -> Array:
    """The leaves of a tree that adds to one of several outputs."""
    return np.outer(values, np.eye(outputs)[output])


def below(thresholds: Any) -> Array:
    """For a library that sends x < t left in float32."""
    return np.nextafter(np.asarray(thresholds, np.float32), np.float32(-np.inf))


def codes_in(table: Any, categories: Mapping[int, Sequence[Any]]) -> Array:
    """A data frame or an array as numbers. A category that the library doesn't know is NaN."""
    import pandas

    if not isinstance(table, pandas.DataFrame):
        return dense(table)
    table = table.copy()
    for at in np.flatnonzero(table.dtypes == "category").tolist():
        cells = table.iloc[:, at]
        codes = pandas.Index(categories.get(at, cells.cat.categories)).get_indexer(cells)
        table.isetitem(at, np.where(codes < 0, np.nan, codes))
    return dense(table)
