"""Turns what callers pass as data (arrays, a dict, a Dataset, a DataLoader) into batches."""

from collections.abc import Iterator, Sequence, Sized
from dataclasses import replace
from itertools import chain, islice
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn
from torch.utils.data import (
    IterableDataset,
    RandomSampler,
    SequentialSampler,
    WeightedRandomSampler,
)

from ..batch import Batch
from ..errors import ToughenError
from ..runtime.seeding import seeded
from ..task import Task
from .parts import parts_of
from .reader import placed_at
from .samples import InMemory, Samples, Subset
from .sources import FromDataset, Source

# Samples, or anything that a `Source` reads.
Data: TypeAlias = Any

# A sampler that gives each sample more often than this in an epoch is taken to be endless.
MOST_DRAWS = 1000


def is_labelled(data: Data) -> bool:
    """False for inputs alone, whose batches hold zeros as labels. A stream loses nothing by it."""
    if isinstance(data, Samples):
        return data.labelled
    source = _source(data)
    try:
        first = source.first()
        known = first is None or isinstance(first, Batch)
        return known or parts_of(first, source.reader.forward).labels is not None
    except ToughenError:
        return True  # Whatever reads it will say what is wrong.


def as_samples(data: Data, mask: Tensor | None = None, axes: str | None = None) -> Samples:
    """Data with random access, as training needs it. A stream is read into memory."""
    samples: Samples | None
    if isinstance(data, Samples):
        if mask is not None:
            raise ToughenError("These samples carry their own mask; leave out mask=.")
        samples = data if axes is None else _WithAxes(data, axes)
    elif (source := _source(data)).whole is not None:
        whole = source.reader(source.whole)
        samples = InMemory(placed_at(whole, torch.arange(len(whole)), mask, axes))
    elif source.is_stream:
        batches = list(_in_order(source, 64, mask, axes))
        samples = InMemory(_joined(batches)) if batches else None
    else:
        samples = FromDataset(source, _keys(source), mask, axes)
    if not samples:
        raise ToughenError("The data holds no samples.")
    return samples


def stream(
    data: Data, size: int, mask: Tensor | None = None, axes: str | None = None
) -> Iterator[Batch]:
    """The data once, in its own order, a batch at a time. A soft label is its likeliest class."""
    source = _source(data)
    if source.loader is not None or source.is_stream:
        batches = _in_order(source, size, mask, axes)
    else:
        batches = as_samples(data, mask, axes).batches(size)
    lexicon = data.lexicon if isinstance(data, Samples) else None
    for batch in batches:
        yield replace(batch, soft=None, lexicon=lexicon or batch.lexicon)


def task_of(data: Data) -> Task:
    return data.task if isinstance(data, Samples) else _source(data).reader.task


def with_task(data: Data, task: Task) -> Data:
    """The data under a task, whose open settings follow from the targets where all are known."""
    if isinstance(data, Samples) and not data.labelled:
        (unlabelled := data.with_targets(data.labels, task)).labelled = False
        return unlabelled
    if isinstance(data, Samples):
        y = task.targets(data.labels)
        return data.with_targets(
            y, task.with_defaults(defaults_of(task, data.with_targets(y, task)))
        )
    source = _source(data)
    source.reader.task = task
    if type(task).defaults is not Task.defaults and not source.is_stream and is_labelled(source):
        source.reader.task = task.with_defaults(defaults_of(task, as_samples(source)))
    return source


def defaults_of(task: Task, samples: Samples, known: dict[str, Any] | None = None) -> dict:
    """A task's open settings, from the targets and then the inputs. The `known` ones stand."""
    found = task.defaults(samples.labels) | (known or {})
    better = task.with_defaults(found).defaults_from_inputs(samples.batch, len(samples))
    return found | better | (known or {})


def count(data: Data) -> int | None:
    """The number of samples, where it is known without reading them."""
    source = _source(data)
    if source.is_stream:
        return None
    if (loader := source.loader) is None:
        return len(as_samples(data))
    if loader.batch_size is None or not isinstance(loader.sampler, Sized):
        return None
    drawn = len(loader.sampler)
    return drawn - drawn % loader.batch_size if loader.drop_last else drawn


def positions(data: Data) -> Tensor | None:
    """The index that each sample has in its batch, where that is known without reading them."""
    if isinstance(data, Samples):
        return data.positions()
    return None if (n := count(data)) is None else torch.arange(n)


def is_shuffled(data: Data) -> bool:
    """Whether a DataLoader gives its samples in another order than its Dataset has them."""
    source = _source(data)
    if (loader := source.loader) is None or isinstance(source.dataset, IterableDataset):
        return False
    sampler = getattr(loader.batch_sampler, "sampler", loader.sampler)
    return not isinstance(sampler, SequentialSampler)


def drawn_keys(batches: Any, dataset: Any) -> list[list[Any]]:
    """An epoch of a batch sampler."""
    most = MOST_DRAWS * (len(dataset) if hasattr(dataset, "__len__") else MOST_DRAWS)
    endless = not hasattr(getattr(batches, "sampler", batches), "__len__")
    drawn = [list(map(_plain, keys)) for keys in islice(batches, most if endless else None)]
    if endless and len(drawn) == most:
        raise ToughenError("The DataLoader's sampler never ends; have it stop after an epoch.")
    return drawn


def _plain(key: Any) -> Any:
    return key.item() if hasattr(key, "item") else key


def _source(data: Data) -> Source:
    return data if isinstance(data, Source) else Source(data)


def _keys(source: Source) -> list[Any]:
    """A loader's sampler may hold a part of the data set back, so only its rows are used."""
    if (loader := source.loader) is None:
        return list(range(source.size()))
    sampler = getattr(loader.batch_sampler, "sampler", None)
    if isinstance(sampler, WeightedRandomSampler):
        return sampler.weights.nonzero()[:, 0].tolist()
    if type(sampler) in (RandomSampler, SequentialSampler):
        return list(range(len(sampler.data_source)))  # type: ignore[union-attr]
    with seeded(torch.device("cpu"), "keys"):
        return sorted(set(chain.from_iterable(drawn_keys(loader.batch_sampler, loader.dataset))))


def _in_order(source: Source, size: int, mask: Tensor | None, axes: str | None) -> Iterator[Batch]:
    seen = 0
    for batch in map(source.reader, source.items(size)):
        yield placed_at(batch, torch.arange(seen, seen + len(batch)), mask, axes)
        seen += len(batch)


def _joined(batches: Sequence[Batch]) -> Batch:
    if batches[0].mask is None and len({batch.x.shape[1:] for batch in batches}) > 1:
        raise ToughenError(
            "The stream's batches differ in shape, so they can't be mixed for training. Give each "
            "a mask, or pass a DataLoader over a Dataset with a length."
        )
    if classes := max(0 if batch.soft is None else batch.soft.shape[1] for batch in batches):
        batches = [
            replace(b, soft=nn.functional.one_hot(b.y, classes).float()) if b.soft is None else b
            for b in batches
        ]
    return Batch.join(batches)


class _WithAxes(Subset):
    def __init__(self, source: Samples, axes: str) -> None:
        super().__init__(source, torch.arange(len(source)))
        self.axes = axes

    def batch(self, rows: Tensor) -> Batch:
        return replace(self.source.batch(rows), axes=self.axes)

    def training_batch(self, rows: Tensor) -> Batch:
        return replace(self.source.training_batch(rows), axes=self.axes)
