"""Which samples a split must keep together."""

from collections import Counter
from collections.abc import Hashable, Sequence

import torch
from scipy.cluster.hierarchy import DisjointSet
from torch import Tensor

from .leaks import MOST_COPIES


def linked(*keys: Sequence[Hashable | None]) -> Tensor:
    """A number for each sample, the same for all that a chain of equal keys of any kind joins."""
    sets = DisjointSet(range(len(keys[0])))
    for kind in keys:
        first: dict[Hashable, int] = {}
        for row, key in enumerate(kind):
            if key is not None:
                sets.merge(first.setdefault(key, row), row)
    numbers: dict[int, int] = {}
    return torch.tensor([numbers.setdefault(sets[row], len(numbers)) for row in sets])


def kept_together(groups: Sequence[str], contents: Sequence[Hashable]) -> Tensor | None:
    """As `linked`, by each sample's group and by its content. None if neither joins anything.

    A very common content, such as a row of zeros, joins nothing, since it could fill a test split.
    """
    keys: list[Sequence[Hashable | None]] = []
    if any(groups):
        keys.append([group or None for group in groups])
    most = max(10, MOST_COPIES * len(contents))
    copied = {content for content, count in Counter(contents).items() if 1 < count <= most}
    if copied:
        keys.append([content if content in copied else None for content in contents])
    return linked(*keys) if keys else None
