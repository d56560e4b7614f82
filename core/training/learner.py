"""The model and the method as one module."""

from torch import nn

from ..batch import Batch
from ..methods.adversarial import PGDAT
from ..methods.base import Loss, Method
from .validation import RESCUE_STEPS


class Learner(nn.Module):
    """What is trained and checkpointed.

    Attributes:
        rescued: Whether a multi-step method has taken over after catastrophic overfitting.
    """

    def __init__(self, model: nn.Module, method: Method) -> None:
        super().__init__()
        self.model, self.method, self.rescued = model, method, False

    def forward(self, batch: Batch) -> Loss:
        method = PGDAT(self.method.threat, steps=RESCUE_STEPS) if self.rescued else self.method
        return method(self.model, batch)
