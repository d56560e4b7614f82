"""Everything that training changes, and how it is stored between epochs."""

from dataclasses import dataclass, field
from pathlib import Path

import torch
from torch import Tensor, nn

from ..runtime.files import read_tensors, write_tensors
from .ema import EMA
from .feasibility import TooLarge
from .validation import Epoch


def stored_history(checkpoint: Path) -> list[Epoch]:
    return list(read_tensors(checkpoint)[1]["history"])


@dataclass
class TrainState:
    """No generator is stored, because each epoch seeds its own.

    Attributes:
        learner: The model and the method together.
        best: The weights of the best epoch so far.
        history: The metrics of each finished epoch.
        too_large: It follows from the data and the history, and so isn't stored.
    """

    learner: nn.Module
    optimizer: torch.optim.Optimizer
    average: EMA | None
    best: dict[str, Tensor] = field(default_factory=dict)
    history: list[Epoch] = field(default_factory=list)
    too_large: TooLarge | None = None

    def roll_back(self, model: nn.Module) -> None:
        """Go on from the best weights, without the momentum that led away from them."""
        model.load_state_dict(self.best)
        self.optimizer.state.clear()
        if self.average:
            for key, value in self.best.items():
                self.average.state[key].copy_(value)

    def save(self, path: Path) -> None:
        parts = {
            "learner": self.learner.state_dict(),
            "average": self.average.state if self.average else {},
            "best": self.best,
            "optimizer": {
                f"{number}/{key}": value
                for number, moments in self.optimizer.state_dict()["state"].items()
                for key, value in moments.items()
                if value is not None
            },
        }
        tensors = {f"{part}/{key}": v for part, items in parts.items() for key, v in items.items()}
        write_tensors(path, tensors, {"history": self.history})

    def restore(self, path: Path) -> None:
        tensors, facts = read_tensors(path)

        def part(name: str) -> dict[str, Tensor]:
            prefix = f"{name}/"
            return {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}

        self.learner.load_state_dict(part("learner"))
        if self.average:
            for key, value in part("average").items():
                self.average.state[key].copy_(value)
        self.best, self.history = part("best"), facts["history"]

        weights = [weight for group in self.optimizer.param_groups for weight in group["params"]]
        moments: dict[int, dict[str, Tensor]] = {}
        for name, value in part("optimizer").items():
            number, key = name.split("/")
            weight = weights[int(number)]
            # A fused optimiser needs a weight and its moments in one layout.
            if value.shape == weight.shape:
                value = torch.empty_like(weight).copy_(value)
            moments.setdefault(int(number), {})[key] = value
        self.optimizer.load_state_dict({**self.optimizer.state_dict(), "state": moments})
