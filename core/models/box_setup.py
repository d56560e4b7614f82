"""Makes a model of whatever `evaluate` was given, and fits a black box to its data."""

import copy
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

from ..batch import Batch
from ..data.arrays import is_frame
from ..data.inputs import is_labelled, stream
from ..data.labels import Labels
from ..data.parts import LABELS
from ..data.reader import Reader
from ..data.samples import Samples
from ..data.sources import Source
from ..data.tokens import language
from ..errors import ToughenError, listing
from ..task import Task, is_classification
from ..threats.base import Threat
from .adoption import task_for
from .black_box import OTHER, BlackBox, box_in, label_name
from .frames import arranged, endpoint_in
from .hooks import Hooks
from .onnx.session import Onnx
from .opening import OpenedModel, opened

Model = TypeVar("Model", bound=nn.Module)

PROBED = 32


def as_model(
    given: Any, data: Any, tokenizer: Any, task: Task | None = None, threat: Threat | None = None
) -> tuple[nn.Module, Any, Any, Task]:
    """The model, the data, the tokenizer and the task.

    A pipeline that has a tokenizer is attacked in its model.
    """
    model, tokenizer = _opened(given, tokenizer)
    task, reads = task_for(model, data, task), "ids"
    if isinstance(model, OpenedModel) and model.is_plain and isinstance(model.network, BlackBox):
        model = model.network
    edits = threat is not None and threat.attack_family == "discrete"
    if tokenizer is None and not isinstance(data, Samples) and (edits or _needs_words(model, data)):
        tokenizer, reads = language().tokenizer_of(model), "strings"
    if (endpoint := endpoint_in(model)) and endpoint.columns is not None:
        data = _arranged(data, list(endpoint.columns))
    if not isinstance(model, BlackBox):
        if isinstance(model, OpenedModel):
            answering(model, task, reads if edits else None)
        return model, data, tokenizer, task
    if tokenizer is None:
        return *_for_arrays(model, data, task), None, task
    if reads == "ids" and not (edits and model._source.whole):
        raise ToughenError(
            "A black box takes arrays or, under a threat such as Synonyms, a list of sentences; "
            "leave out tokenizer."
        )
    model = _for_sentences(answering(copy.copy(model), task, reads), data, tokenizer)
    return model, data, tokenizer, task


def _opened(given: Any, tokenizer: Any) -> tuple[nn.Module, Any]:
    if not hasattr(given, "task") or getattr(given, "tokenizer", None) is None:
        return given if isinstance(given, nn.Module) else opened(given), tokenizer
    if given.task == "zero-shot-classification":
        raise ToughenError(
            "A zero-shot pipeline needs its candidate labels; pass a function from a list of "
            "sentences to their scores."
        )
    return given.model, tokenizer or given.tokenizer


def _needs_words(model: nn.Module, data: Any) -> bool:
    """Whether it takes embeddings, and the data begins with a sentence."""
    while isinstance(data, list | tuple) and data:
        data = data[0]
    return isinstance(data, str) and Hooks.of(model).embed is not None


def _for_arrays(box: BlackBox, data: Any, task: Task) -> tuple[BlackBox, Any]:
    if not is_classification(task):
        return answering(copy.copy(box), task), data
    if answering(box, task).class_names:
        return box, data
    data = data if isinstance(data, Samples | Source) else Source(data)
    return _with_names(box, data), data


def _for_sentences(box: BlackBox, data: Any, tokenizer: Any) -> BlackBox:
    is_named = box.class_names or box.trained_task
    return box if is_named else _with_names(box, *language().labelled(data, tokenizer))


def answering(model: Model, task: Task, reads: str | None = None) -> Model:
    """The model, with any black box in it set to answer for this task, and to read sentences so."""
    if (endpoint := endpoint_in(model)) is None:
        return model
    if (own := endpoint.task) is not None and own.target_kind != task.target_kind:
        raise ToughenError(
            f"The estimator was fitted for the task {own.name}, and not for {task.name}; choose "
            "that task."
        )
    if box := box_in(model):
        box.trained_task, box._reads = None if is_classification(task) else task, reads
    elif reads == "strings" and isinstance(endpoint, Onnx):
        endpoint.require_strings()
    return model


def _arranged(data: Any, columns: list[Any]) -> Any:
    """A data frame's columns as the estimator had them."""
    if isinstance(data, tuple | list) and data and is_frame(data[0]):
        return (arranged(data[0], columns), *data[1:])
    if not is_frame(data):
        return data
    return arranged(
        data, columns + [k for k in LABELS[:2] if k in data.columns and k not in columns]
    )


@dataclass
class _Gathered(Labels):
    """Notes the labels as they are spelt."""

    spelt: set[str] = field(default_factory=set)

    def __call__(self, given: Any) -> tuple[Tensor, None]:
        values = np.asarray(given.cpu() if isinstance(given, Tensor) else given)
        wide = values.ndim == 2 and values.shape[1] > 1
        self.spelt.update(map(label_name, range(values.shape[1]) if wide else set(values.ravel())))
        return torch.zeros(len(values), dtype=torch.long), None


def _with_names(given: BlackBox, data: Any, spelt: Collection[str] | None = None) -> BlackBox:
    """A box that gives labels gets a class for each of the data's and its own, and one for others.

    Without labels in the data, it is asked about every sample, since no answer may count as other.
    """
    box, labels, answers, labelled = copy.copy(given), _Gathered(), set[str](), is_labelled(data)
    box._sent = 0
    labels.spelt.update(spelt or ())
    samples = data if isinstance(data, Samples) else data.preview(Reader(labels=labels))
    for batch in stream(samples, PROBED):
        if isinstance(data, Samples) and spelt is None:
            labels(batch.y)
        if not (box._sent and labelled):
            if (found := _labels_given(box, batch[:PROBED] if labelled else batch)) is None:
                break
            answers.update(found)
    box._prepared = box._sent
    if box._hard:
        box.class_names = [*_ordered(labels.spelt, answers), OTHER]
    return box


def _labels_given(box: BlackBox, batch: Batch) -> list[str] | None:
    """None if it gives scores."""
    if box._module is not None:
        return None
    others = {**batch.extras, **({} if batch.mask is None else {"mask": batch.mask})}
    taken = {key: value for key, value in others.items() if box._source.takes(key)}
    values = box._reply(batch.x.clone(), taken).values
    return list(map(label_name, values)) if box._hard else None


def _ordered(labels: Collection[str], answers: Collection[str]) -> list[str]:
    names = {*labels, *answers}
    numeric = [all(name.lstrip("-").isdecimal() for name in kind) for kind in (labels, answers)]
    if labels and numeric[0] != numeric[1] and names != set(labels):
        raise ToughenError(
            f"The black box answers {listing(sorted(answers), 5)}, but the labels are "
            f"{listing(sorted(labels), 5)}. Pass BlackBox(…, class_names=[…]), in the order of "
            "their numbers."
        )
    if all(map(str.isdecimal, names)) and max(map(int, names)) < 2000:
        return list(map(str, range(1 + max(map(int, names)))))
    return sorted(names, key=int if all(numeric) else None)
