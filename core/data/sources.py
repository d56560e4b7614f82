"""Where batches come from: data that is held whole, a data set with random access, or a stream."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import chain, islice, tee
from os import PathLike
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset, default_collate

from ..batch import Batch, end_to_end
from ..errors import ToughenError
from ..runtime.seeding import seeded
from ..task import Task
from .arrays import Column, columns_of, is_array, is_scalar, untransposed
from .reader import Reader, placed_at
from .samples import Samples

MOST_PARTS = 8


@dataclass(eq=False)
class Source:
    """The caller's data, and how its batches are read.

    Attributes:
        fitted: Whether the reader has been fitted to a model.
    """

    data: Any
    reader: Reader = field(default_factory=Reader)
    fitted: bool = False
    # All items of a stream that was looked into. It may give them only once.
    _begun: Iterator[Any] | None = None
    # The samples that `first` has read, by key, until they are asked for.
    _peeked: dict[Any, Any] = field(default_factory=dict)

    @cached_property
    def whole(self) -> Any:
        """The data as one item, or None if it isn't held in that way."""
        data = self.data
        if isinstance(data, Batch) or is_array(data):
            return data
        if isinstance(data, Mapping):
            return _in_columns(data)
        if isinstance(data, list | tuple) and _are_parts(data):
            first, *rest = data
            if rest and _are_inputs(first, rest[0]):
                first = tuple(first)
            return tuple(map(_in_columns, (first, *rest)))
        return None

    @property
    def loader(self) -> DataLoader | None:
        """Accelerate's prepared loaders pass for DataLoaders too."""
        return self.data if isinstance(self.data, DataLoader) else None

    @property
    def dataset(self) -> Any:
        return self.data if self.loader is None else self.loader.dataset

    @property
    def is_stream(self) -> bool:
        """Whether its samples can only be read in their own order and batches."""
        batched = self.loader is not None and self.loader.batch_sampler is None
        return batched or isinstance(self.dataset, IterableDataset)

    def size(self) -> int:
        """The length of a data set with random access."""
        dataset = self.dataset
        indexed = hasattr(dataset, "__len__") and hasattr(dataset, "__getitem__")
        if not indexed or isinstance(dataset, str | bytes | PathLike | type | torch.nn.Module):
            raise ToughenError(
                f"Can't read samples from a {type(dataset).__name__}; pass (x, y), a dict, a list "
                "of samples, a Dataset with a length or a DataLoader."
            )
        return len(dataset)

    @property
    def collate(self) -> Callable[[list[Any]], Any]:
        own = self.loader is not None and self.loader.collate_fn is not default_collate
        return self.data.collate_fn if own else columns_of

    def first(self) -> Any:
        """An item to look at, or None if there are none. Nothing is used up or drawn for it."""
        if self.whole is not None:
            return self.whole
        with seeded(torch.device("cpu"), "first"):
            if self.is_stream:
                items = self._unread()
                head = list(islice(items, 1))
                self._begun = chain(head, items)
                return next(self._batched(iter(head), 1), None)
            keys = self.loader.batch_sampler if self.loader is not None else None
            if keys is None or hasattr(self.dataset, "__len__"):
                keys = [list(range(min(2, self.size())))]
            self._peeked = {key: self.sample(key) for key in next(iter(keys), ())}
            # A collate_fn may change what it is given.
            rows = list(map(copy.copy, self._peeked.values()))
            return self.collate(rows) if rows else None

    def preview(self, reader: Reader) -> "Source":
        """The same data under another reader. What that reads of a stream is kept for this one."""
        other = Source(self.data, reader)
        if self.is_stream:
            self._begun, other._begun = tee(self._unread())
        return other

    def sample(self, key: Any) -> Any:
        return self._peeked.pop(key) if key in self._peeked else self.dataset[key]

    def items(self, size: int) -> Iterator[Any]:
        """The batches of a DataLoader, or of so many samples of a stream."""
        return self._batched(self._unread(), size)

    def _unread(self) -> Iterator[Any]:
        begun, self._begun = self._begun, None
        return iter(self.data) if begun is None else begun

    def _batched(self, items: Iterator[Any], size: int) -> Iterator[Any]:
        if self.loader is None:
            return map(columns_of, iter(lambda: list(islice(items, size)), []))
        return map(_restacked, items) if self.collate is columns_of else items


@dataclass(eq=False)
class FromDataset(Samples):
    """The samples at `keys` of a data set with random access, read as they are needed."""

    source: Source
    keys: list[Any]
    mask: Tensor | None
    axes: str | None

    def __len__(self) -> int:
        return len(self.keys)

    @property
    def task(self) -> Task:  # type: ignore[override]
        return self.source.reader.task

    @cached_property
    def labels(self) -> Tensor:  # type: ignore[override]
        with seeded(torch.device("cpu"), "labels"):  # A data set may augment as it is read.
            return end_to_end([batch.y.cpu() for batch in self.batches(64)])

    def batch(self, rows: Tensor) -> Batch:
        samples = [self.source.sample(self.keys[row]) for row in rows.tolist()]
        return self.read(self.source.collate(samples), rows)

    def read(self, item: Any, rows: Tensor) -> Batch:
        return placed_at(self.source.reader(item), rows, self.mask, self.axes)


def _are_parts(data: Sequence[Any]) -> bool:
    """Whether it is such as (x, y), and not the samples one by one."""
    if not 0 < len(data) <= MOST_PARTS or is_scalar(data[0]):
        return False
    first, last = data[0], data[-1]
    if is_array(first):
        alike = all(is_array(part) and part.shape == first.shape for part in data)
        return isinstance(data, tuple) or not alike or first.ndim == 0
    if isinstance(data, tuple) and (len(data) == 1 or isinstance(first, list)):
        return True
    if isinstance(first, Mapping):
        return not isinstance(last, Mapping)
    flat = [isinstance(part, list | tuple) and all(map(is_scalar, part)) for part in (first, last)]
    return is_array(last) or flat == [False, True]


def _are_inputs(first: Any, labels: Any) -> bool:
    """Whether it is the list in ([a, b], y), as a DataLoader gives that, and not one of samples."""
    if not isinstance(first, list) or is_scalar(labels) or not hasattr(labels, "__len__"):
        return False
    columns = (is_array(part) and part.shape[:1] == (len(labels),) for part in first)
    return 0 < len(first) != len(labels) and all(columns)


def _in_columns(part: Any) -> Any:
    """In data that is held whole, a list runs over the samples, and a tuple over the inputs."""
    if isinstance(part, Mapping):
        return {key: Column(v) if isinstance(v, list) else v for key, v in part.items()}
    if isinstance(part, tuple) and len(part) <= MOST_PARTS and not all(map(is_scalar, part)):
        return tuple(map(_in_columns, part))
    if isinstance(part, list) and part and isinstance(part[0], Mapping):
        return columns_of(part)
    return Column(part) if isinstance(part, list | tuple | range) else part


def _restacked(item: Any) -> Any:
    if isinstance(item, Mapping):
        return {key: untransposed(value) for key, value in item.items()}
    if type(item) is list and item and type(item[0]) is list:
        lists = all(type(part) is list or getattr(part, "ndim", 0) == 1 for part in item[0])
        return [untransposed(item[0]), *item[1:]] if lists else item
    return item
