"""Makes a model of whatever `evaluate` was given, and fits a black box to its data."""

import copy
from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import torch
from torch import Tensor, nn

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
from .endpoints import Endpoint
from .onnx.model import onnx_in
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
    if hasattr(given, "task") and getattr(given, "tokenizer", None) is not None:
        if given.task == "zero-shot-classification":
            raise ToughenError(
                "A zero-shot pipeline needs its candidate labels; pass a function from a list of "
                "sentences to their scores."
            )
        given, tokenizer = given.model, tokenizer or given.tokenizer
    model = given if isinstance(given, nn.Module) else opened(given)
    task, reads = task_for(model, data, task), "ids"
    if isinstance(model, OpenedModel) and model.is_plain and isinstance(model.network, BlackBox):
        model = model.network
    edits = threat is not None and threat.attack_family == "discrete"
    if edits and tokenizer is None and not isinstance(data, Samples):
        tokenizer, reads = language().tokenizer_of(model), "strings"
    if (endpoint := _endpoint_in(model)) and endpoint.columns is not None:
        data = _arranged(data, list(endpoint.columns))
    if not isinstance(model, BlackBox):
        model = (
            answering(model, task, reads if edits else None)
            if isinstance(model, OpenedModel)
            else model
        )
        return model, data, tokenizer, task
    if tokenizer is not None:
        if reads == "ids" and not (edits and model._source.whole):
            raise ToughenError(
                "A black box takes arrays or, under a threat such as Synonyms, a list of "
                "sentences; leave out tokenizer."
            )
        model = answering(copy.copy(model), task, reads)
        if is_classification(task) and not model.class_names:
            model = _with_names(model, *language().labelled(data, tokenizer))
        return model, data, tokenizer, task
    if not is_classification(task):
        return answering(copy.copy(model), task), data, None, task
    answering(model, task)
    return model if model.class_names else _with_names(model, data), data, None, task


def answering(model: Model, task: Task, reads: str | None = None) -> Model:
    """The model, with any black box in it set to answer for this task, and to read sentences so."""
    if (endpoint := _endpoint_in(model)) is None:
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


def _endpoint_in(model: nn.Module) -> Endpoint | None:
    """What answers for the model, if that is a black box or an ONNX file."""
    box = box_in(model)
    return box._source if box else next((found.judge for found in onnx_in(model)), None)


def _arranged(data: Any, columns: list[Any]) -> Any:
    """A data frame's columns as the estimator had them."""
    if isinstance(data, tuple | list) and data and is_frame(data[0]):
        return (_arranged(data[0], columns)[columns], *data[1:])
    if not is_frame(data):
        return data
    if missing := [column for column in columns if column not in data.columns]:
        raise ToughenError(f"The estimator was fitted to {listing(missing)}, which the data lacks.")
    return data[columns + [key for key in LABELS[:2] if key in data.columns and key not in columns]]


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
    for batch in stream(
        data if isinstance(data, Samples) else Source(data, Reader(labels=labels)), PROBED
    ):
        if isinstance(data, Samples) and spelt is None:
            labels(batch.y)
        if not (box._sent and labelled):
            others = {**batch.extras, **({} if batch.mask is None else {"mask": batch.mask})}
            few = batch[:PROBED] if labelled else batch
            others = {key: v[: len(few)] for key, v in others.items() if box._source.takes(key)}
            values = box._reply(few.x.clone(), others).values if box._module is None else None
            if values is None or not box._hard:
                break
            answers.update(map(label_name, values))
    box._prepared = box._sent
    if box._hard:
        box.class_names = [*_ordered(labels.spelt, answers), OTHER]
    return box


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
