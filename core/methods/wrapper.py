"""The base of the methods that wrap another, such as AWP."""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor, nn

from ..batch import Batch
from ..task import Task
from ..threats.base import Threat
from .base import Design, Loss, Method, Stage


class MethodWrapper(Method):
    """Stands in for `method`, and passes each of its hooks on."""

    def __init__(self, method: Method) -> None:
        nn.Module.__init__(self)
        self.method = method
        self.defends, self.single_step = method.defends, method.single_step
        self.repeatable, self.average = method.repeatable, method.average
        self.preferred, self.recording = method.preferred, True

    @property
    def threat(self) -> Threat | None:
        return self.method.threat

    @threat.setter
    def threat(self, threat: Threat | None) -> None:
        self.method.threat = threat

    def loss(self, model: nn.Module, batch: Batch) -> Loss:
        return self.method.loss(model, batch)

    def require_task(self, task: Task) -> None:
        self.method.require_task(task)

    def require_threat(self, threat: Threat | None, batch: Batch) -> None:
        super().require_threat(threat, batch)
        self.method.require_threat(threat, batch)

    def check(self, model: nn.Module, batch: Batch) -> None:
        self.method.check(model, batch)

    def design(self, model: nn.Module, batch: Batch) -> Design | None:
        return self.method.design(model, batch)

    def remodel(self, model: nn.Module, design: Design, fetch: bool) -> nn.Module:
        return self.method.remodel(model, design, fetch)

    def files(self) -> dict[str, Path]:
        return self.method.files()

    def begin_epoch(self, model: nn.Module, stage: Stage) -> None:
        self.method.begin_epoch(model, stage)

    def decay(self, metrics: Mapping[str, Tensor], usual: float) -> float | Tensor:
        return self.method.decay(metrics, usual)

    def proved(self, model: nn.Module, batch: Batch, threat: Threat) -> Tensor | None:
        return self.method.proved(model, batch, threat)
