"""Settles a run's task from its recipe and its data."""

from collections.abc import Mapping
from typing import Any

import torch

from ..config import document
from ..data.inputs import defaults_of
from ..data.samples import Samples, Splits
from ..errors import ToughenError
from ..task import Task, is_classification
from .recipe import Recipe

USUAL = {"classes": "classification", "numbers": "regression", "sets": "multi-label"}


def with_task(written: document.Document, draft: Recipe, splits: Splits) -> document.Document:
    """The recipe with its task named, unless that is classification and has no keys."""
    if draft.names_task:
        if (task := draft.task()).target_kind != splits.target_kind and splits.classes:
            raise ToughenError(
                f"The task {task.name} needs {task.target_kind} as its targets, but the adapter "
                f"reads {splits.target_kind} from this data; choose another task, or other data."
            )
        return written
    if splits.target_kind == "classes" and not written.get("task"):
        return written
    return named(written, "forecast" if "horizon" in splits.facts else USUAL[splits.target_kind])


def named(written: document.Document, task: str) -> document.Document:
    """The recipe with this task, which keeps any keys that the recipe gives it."""
    return written | {"task": {**written.get("task", {}), "name": task}}


def facts_of(task: Task, samples: Samples, facts: Mapping[str, Any]) -> dict[str, Any]:
    """What the targets of these samples tell a model and the task. An adapter's own facts stand."""
    if is_classification(task):
        return {}
    y = task.targets(samples.labels)
    found: dict[str, Any] = {"task": defaults_of(task, tasked(samples, task), facts.get("task"))}
    found["classes"] = facts.get("classes", y[0].numel())
    if task.target_kind == "numbers" and y.is_floating_point():
        columns = y.reshape(len(y), y.shape[1] if y.ndim > 1 else 1, -1).double()
        spread, mean = torch.std_mean(columns, (0, 2), correction=0)
        found["targets"] = {"shape": [*y.shape[1:]], "mean": mean.tolist(), "std": spread.tolist()}
    elif task.target_kind == "sets":
        # From their base rates, a network needn't saturate to learn that most labels are rare.
        odds = ((y.sum(0) + 1) / (len(y) + 2)).logit().tolist()
        found["targets"] = {"shape": [len(odds)], "mean": odds, "std": [1.0] * len(odds)}
    return found


def tasked(samples: Samples, task: Task) -> Samples:
    return (
        samples
        if is_classification(task)
        else samples.with_targets(task.targets(samples.labels), task)
    )


def note_on(task: Task) -> list[str]:
    if is_classification(task):
        return []
    keys = (
        f"task.{k}={v}"
        for k, v in task.describe().items()
        if k not in ("name", "channels") and v is not None
    )
    return [f"The task is {', '.join([task.name, *keys])}."]
