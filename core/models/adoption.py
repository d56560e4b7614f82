"""Fits a caller's model and data to each other."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from ..arguments import checked
from ..batch import Batch
from ..data.inputs import Data, is_labelled, with_task
from ..data.labels import Labels, in_order_of, renumbering
from ..data.parts import are_several, attacked_among, named_inputs, parts_of
from ..data.reader import Reader
from ..data.samples import Samples
from ..data.sources import Source
from ..data.tokens import language
from ..errors import ToughenError, listing
from ..runtime.signature import MASKS, signature_of
from ..task import CLASSIFICATION, Task, is_classification
from .calling import placement
from .declarations import require_classifier
from .hooks import Hooks, class_names, own_task
from .onnx.model import onnx_in
from .onnx.opening import box_if_needed, why_queried
from .packing import Packed, takes_dict
from .purpose import ONE_NUMBER, gives_one_number


def task_for(model: Any, data: Any, given: Task | None) -> Task:
    """The caller's, or else the one that the data or the model comes with."""
    brought = data.task if isinstance(data, Batch | Samples) else CLASSIFICATION
    if given is not None or not is_classification(brought):
        return given or brought
    return (own_task(model) if isinstance(model, nn.Module) else None) or brought


def adopted(
    model: nn.Module, data: Any, tokenizer: Any, task: Task = CLASSIFICATION
) -> tuple[nn.Module, Data]:
    """The model and the data, fitted to each other. With a tokenizer, its adapter does that."""
    names, config = class_names(model), getattr(model, "config", None)
    if is_classification(task) or tokenizer is not None:
        require_classifier(model)
    # Only the default is this very object, so the caller has named no task.
    is_assumed = task is CLASSIFICATION and len(names or ()) < 2
    if is_assumed and getattr(config, "num_labels", None) == 1:
        raise ToughenError(ONE_NUMBER)
    if tokenizer is not None:
        model, data = language().adopt(model, data, tokenizer, task)
    elif not (isinstance(data, Samples) or (isinstance(data, Source) and data.fitted)):
        data = _source_for(model, data, task)
        model = model if (first := data.first()) is None else _fitted(model, data.reader, first)
    few = _few(data) if is_assumed and not is_labelled(data) else None
    if few and gives_one_number(model, few):
        raise ToughenError(ONE_NUMBER)
    data = data if is_classification(task) else with_task(data, task)
    if onnx_in(model) and (few := _few(data)):
        box_if_needed(model, replace(few, task=task))
    if reason := why_queried(model):
        warnings.warn(reason, stacklevel=1)
    return model, data


def _source_for(model: nn.Module, data: Any, task: Task) -> Source:
    names, source = class_names(model), data if isinstance(data, Source) else Source(data)
    reader = _reader_for(model, task)
    if names and is_classification(task):
        reader.labels.renumbered = renumbering(source.data, names)
    ordered = source.data if is_classification(task) else in_order_of(names, source.data)
    return replace(source, data=ordered, reader=reader, fitted=True)


def _few(data: Samples | Source) -> Batch | None:
    if isinstance(data, Samples):
        return data.batch(torch.arange(min(2, len(data))))
    return None if (first := data.first()) is None else data.reader(first)[:2]


@checked
def as_batch(model: nn.Module, item: Any, task: Task | None = None) -> Batch:
    """One batch of your own loop, in any form that `fit` reads, as a method or `logits` takes it.

    Class numbers beside one tensor are taken unchecked, since checking would wait for the device.
    """
    if isinstance(item, Batch) and task is None and not is_classification(item.task):
        return item
    task = task_for(model, item, task)
    plain = isinstance(item, list | tuple) and len(item) > 1 and all(map(torch.is_tensor, item))
    if is_classification(task):
        if plain and _are_numbers(item[1]) and (len(item) == 2 or item[2].ndim > 1):
            return Batch.of(item)
        if isinstance(item, Batch) and _are_numbers(item.y):
            return item
    reader = _reader_for(model, task)
    if not isinstance(item, Batch) and parts_of(item, reader.forward).labels is None:
        raise ToughenError("The batch has no labels; pass (x, y), or a dict with a key labels.")
    return reader(item)


def _are_numbers(y: Any) -> bool:
    return isinstance(y, Tensor) and y.ndim == 1 and y.dtype == torch.long


def _reader_for(model: nn.Module, task: Task) -> Reader:
    names = class_names(model)
    labels = Labels(names, bool(names and Hooks.of(model).labels_are_names))
    dtype = torch.promote_types(placement(model)[1] or torch.float64, torch.float32)
    return Reader(signature_of(model), labels, dtype, task=task)


def _fitted(model: nn.Module, reader: Reader, item: Any) -> nn.Module:
    """The model as it takes such batches. The user hears which of its inputs is attacked."""
    forward = reader.forward
    given = None if isinstance(item, Batch) else parts_of(item, forward).inputs
    as_dict = isinstance(given, Mapping)
    if not as_dict and not are_several(given):
        return model
    inputs = named_inputs(given, forward)
    attacked = reader.attacked = attacked_among(inputs, forward, not as_dict)
    unnamed = not inputs.keys() & set(forward.names)
    reader.packed = unnamed and (takes_dict(model, inputs) if as_dict else len(inputs) > 1)
    others = [key for key in inputs if key != attacked and key not in MASKS]
    if others := [key for key in others if reader.packed or key in forward.names]:
        warnings.warn(
            f"Of the model's inputs, {attacked} is attacked, and {listing(others)} passed on "
            "unchanged. To attack another, have the data give Batch(x, y, extras={...}).",
            stacklevel=1,
        )
    return Packed(model, list(inputs), attacked, as_dict) if reader.packed else model
