"""An exponential moving average (EMA) of a model's weights."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor, nn


def snapshot(model: nn.Module) -> dict[str, Tensor]:
    return {key: value.clone() for key, value in model.state_dict().items()}


class EMA:
    """w̄ ← d·w̄ + (1 − d)·w after step t, with d = min(decay, (t + 1) / (t + 10)).

    Floating-point buffers are averaged too, and other buffers are copied.
    """

    def __init__(self, model: nn.Module, decay: float) -> None:
        self.model, self.decay = model, decay
        self.state = snapshot(model)

    @torch.no_grad()
    def update(self, step: int, decay: float | None = None) -> None:
        decay = min(self.decay if decay is None else decay, (step + 1) / (step + 10))
        for key, value in self.model.state_dict().items():
            if value.is_floating_point():
                self.state[key].lerp_(value, 1 - decay)
            else:
                self.state[key].copy_(value)

    @contextmanager
    def applied(self) -> Iterator[None]:
        """Give the model the averaged weights for a block."""
        current = snapshot(self.model)
        self.model.load_state_dict(self.state)
        try:
            yield
        finally:
            self.model.load_state_dict(current)
