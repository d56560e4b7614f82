"""Turns what callers pass as data (tensors, a Dataset, a DataLoader) into batches."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.data import (
    DataLoader,
    Dataset,
    IterableDataset,
    SequentialSampler,
    default_collate,
)

from ..batch import Batch
from ..errors import ToughenError
from .providers import providers
from .samples import InMemory, Samples, Subset

Data = Samples | Batch | Sequence[Any] | Dataset | DataLoader


def adopted(model: nn.Module, data: Any, tokenizer: Any) -> tuple[nn.Module, Data]:
    """With a tokenizer, the model and the data as its adapter presents them to the engine."""
    return (model, data) if tokenizer is None else providers().tokenized(model, data, tokenizer)


def as_samples(data: Data, mask: Tensor | None = None, axes: str | None = None) -> Samples:
    """Data with random access, as training needs it."""
    samples: Samples
    if isinstance(data, Samples):
        if mask is not None:
            raise ToughenError("These samples carry their own mask; leave out mask=.")
        samples = data if axes is None else _WithAxes(data, axes)
    elif _is_whole(data):
        samples = InMemory(_as_batch(data, mask, axes, torch.arange(len(_as_batch(data)))))
    elif isinstance(data, DataLoader) and not isinstance(data.dataset, IterableDataset):
        # The loader's sampler may hold a part of the data set back, so only its rows are used.
        batches = data.batch_sampler
        drawn = data.sampler if batches is None else chain.from_iterable(batches)
        everything = type(data.sampler).__name__ == "WeightedRandomSampler"
        keys = range(len(data.dataset)) if everything else sorted(set(drawn))  # type: ignore[arg-type]
        samples = FromDataset(data.dataset, keys, data.collate_fn, mask, axes)
    elif hasattr(data, "__len__") and not isinstance(data, Tensor | IterableDataset | DataLoader):
        samples = FromDataset(data, range(len(data)), default_collate, mask, axes)
    else:
        raise ToughenError(
            f"Can't read labelled samples in any order from a {type(data).__name__}; "
            "pass (x, y), a Dataset with a length, or a DataLoader over one."
        )
    if len(samples) == 0:
        raise ToughenError("The data holds no samples.")
    return samples


def stream(
    data: Data, size: int, mask: Tensor | None = None, axes: str | None = None
) -> Iterator[Batch]:
    """The data once, in its own order, a batch at a time."""
    if isinstance(data, IterableDataset):
        data = DataLoader(data, batch_size=size)
    if not isinstance(data, DataLoader):
        yield from as_samples(data, mask, axes).batches(size)
        return
    seen = 0
    for item in data:
        batch = _as_batch(item, mask, axes, first=seen)
        seen += len(batch)
        yield batch


def count(data: Data) -> int | None:
    """The number of samples, where it is known without reading them."""
    if isinstance(data, DataLoader):
        sized = not isinstance(data.dataset, IterableDataset) and hasattr(data.sampler, "__len__")
        return len(data.sampler) if sized else None  # type: ignore[arg-type]
    return None if isinstance(data, IterableDataset) else len(as_samples(data))


@dataclass(eq=False)
class FromDataset(Samples):
    """A map-style torch Dataset of (x, y) or (x, y, mask), read as it is needed."""

    dataset: Any
    keys: Sequence[int]
    collate: Callable[[list[Any]], Any]
    mask: Tensor | None
    axes: str | None

    def __len__(self) -> int:
        return len(self.keys)

    @cached_property
    def labels(self) -> Tensor:  # type: ignore[override]
        return torch.cat([batch.y.cpu() for batch in self.batches(64)])

    def batch(self, rows: Tensor) -> Batch:
        items = [self.dataset[self.keys[row]] for row in rows.tolist()]
        return _as_batch(self.collate(items), self.mask, self.axes, rows)


class _WithAxes(Subset):
    def __init__(self, source: Samples, axes: str) -> None:
        super().__init__(source, torch.arange(len(source)))
        self.axes = axes

    def batch(self, rows: Tensor) -> Batch:
        return replace(self.source.batch(rows), axes=self.axes)

    def training_batch(self, rows: Tensor) -> Batch:
        return replace(self.source.training_batch(rows), axes=self.axes)


def _is_whole(data: object) -> bool:
    """Whether `data` is the samples themselves, and not a list of them one by one."""
    if isinstance(data, tuple | list) and data:
        return isinstance(data[0], Tensor | np.ndarray)
    return isinstance(data, Batch)


def _as_batch(
    item: Any,
    mask: Tensor | None = None,
    axes: str | None = None,
    rows: Tensor | None = None,
    first: int = 0,
) -> Batch:
    """A checked batch. It holds `rows` of the data set, or else the rows from `first` on."""
    if not isinstance(item, Batch):
        if isinstance(item, Mapping | Tensor) or len(item) not in (2, 3):
            raise ToughenError(
                "Each item of the data must be (x, y) or (x, y, mask). Sentences need tokenizer=."
            )
        try:
            item = Batch.of([torch.as_tensor(part).detach() for part in item])
        except (TypeError, ValueError, RuntimeError) as error:
            if isinstance(error, ToughenError):
                raise
            raise ToughenError(f"Inputs and labels must be numeric arrays: {error}") from error
    if rows is None:
        rows = torch.arange(first, first + len(item))
    if mask is not None:
        if item.mask is not None:
            warnings.warn("mask= replaces the mask that the data holds.", stacklevel=1)
        mask = torch.as_tensor(mask)
        if len(mask) > 1 and len(item) and len(mask) <= rows.max():
            raise ToughenError(f"The mask has {len(mask)} rows; give it one, or one per sample.")
        chosen = mask[rows] if len(mask) > 1 else mask.expand(len(item), *mask.shape[1:])
        item = replace(item, mask=chosen.to(item.x.device))
    if item.mask is not None and (item.mask.ndim < 2 or (item.mask.bool() != item.mask).any()):
        raise ToughenError(
            "A mask, or the third part of an item, must hold true or false for each step or "
            "element of a sample. If that part is something else, such as an id, leave it out."
        )
    y, index = _class_numbers(item.y), rows.to(item.x.device)
    return replace(item, y=y, index=index, axes=axes or item.axes)


def _class_numbers(y: Tensor) -> Tensor:
    if y.ndim == 2 and y.shape[1] == 1:
        y = y[:, 0]
    if y.ndim != 1:
        raise ToughenError(
            f"Labels are shaped {tuple(y.shape)}; give one class number per sample "
            "(for one-hot labels, y.argmax(1))."
        )
    numbers = y.long()
    wrong = (numbers != y) | (numbers < 0)
    if wrong.any():
        raise ToughenError(
            f"Labels must be class numbers from 0 up, but one is {y[wrong][0].item()}; "
            "renumber them, for example with y.unique(return_inverse=True)."
        )
    return numbers


def positions(data: Data) -> Tensor | None:
    """The index that each sample has in its batch, where that is known without reading them."""
    if isinstance(data, Samples):
        return data.positions()
    return None if (n := count(data)) is None else torch.arange(n)


def is_shuffled(data: Data) -> bool:
    """Whether a DataLoader gives its samples in another order than its Dataset has them."""
    if not isinstance(data, DataLoader) or isinstance(data.dataset, IterableDataset):
        return False
    return not isinstance(getattr(data.batch_sampler, "sampler", data.sampler), SequentialSampler)
