"""Presents any task as classification, so that every attack and diagnostic serves it unchanged.

Each sample is of class 0, which scores 0. Every other class is a goal, and scores its margin.
"""

from dataclasses import dataclass, replace

import torch
from torch import Tensor, nn

from ..batch import Batch
from ..task import CLASSIFICATION, Task, is_classification


@dataclass(frozen=True)
class TaskView(Task):
    """All of a task's goals, one of them, or one of its aims.

    Attributes:
        narrow: Whether each sample has only the one goal or aim that its `truth` names.
        maximised: Whether that is an aim, which has no threshold, so no search of it ends early.
    """

    task: Task
    narrow: bool = False
    maximised: bool = False

    def loss(self, outputs: Tensor, y: Tensor) -> Tensor:
        return CLASSIFICATION.loss(outputs, y)

    def margins(self, outputs: Tensor, y: Tensor) -> Tensor:
        return outputs[:, 1:]

    def read(self, outputs: Tensor, batch: Batch) -> Tensor:
        own = plain(batch)
        values = (self.task.aims if self.maximised else self.task.margins)(
            self.task.read(outputs, own), own.y
        )
        if self.narrow:
            values = values.gather(1, batch.truth["column"][:, None]) - batch.truth["bar"][:, None]
        return nn.functional.pad(values, (1, 0))


def as_classes(batch: Batch) -> Batch:
    """The batch under the view of all of its task's goals. Classes stay as they are."""
    if is_classification(batch.task) or isinstance(batch.task, TaskView):
        return batch
    zeros = torch.zeros(len(batch), dtype=torch.long, device=batch.x.device)
    return replace(batch, y=zeros, truth={"y": batch.y}, task=TaskView(batch.task))


def narrowed(batch: Batch, column: int | Tensor, bar: Tensor, maximised: bool) -> Batch:
    """The batch under the view of one goal or aim, less each sample's `bar`."""
    own = plain(batch)
    columns = torch.as_tensor(column, device=bar.device).expand(len(bar))
    truth = {"y": own.y, "bar": bar, "column": columns}
    return replace(as_classes(own), truth=truth, task=TaskView(own.task, True, maximised))


def plain(batch: Batch) -> Batch:
    """The batch with its own task and targets again."""
    if not isinstance(batch.task, TaskView):
        return batch
    return replace(batch, y=batch.truth["y"], truth={}, task=batch.task.task)


def is_maximised(batch: Batch) -> bool:
    return isinstance(batch.task, TaskView) and batch.task.maximised


def is_narrowed(batch: Batch) -> bool:
    return isinstance(batch.task, TaskView) and batch.task.narrow
