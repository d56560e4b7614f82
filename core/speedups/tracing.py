"""What one forward pass shows of anyone's model."""

from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from ..batch import Batch
from ..models.calling import logits
from ..models.modes import evaluating
from ..runtime.seeding import rewound
from .layers import CONVOLUTIONS, NORMS


@dataclass
class Trace:
    """Layers go by their names as submodules.

    Attributes:
        pairs: Each convolution with the BatchNorm that takes its output.
        last: The layer that ran last.
        work: Multiply-adds per sample.
    """

    pairs: list[tuple[str, str]] = field(default_factory=list)
    last: str | None = None
    work: float = 0


def trace(model: nn.Module, batch: Batch) -> Trace:
    found, calls = Trace(), Counter[str]()
    made: list[tuple[str, Tensor, int]] = []
    names = {module: name for name, module in model.named_modules()}

    def watch(module: Any, args: tuple[Any, ...], output: Any) -> None:
        calls[names[module]] += 1
        if type(module) in NORMS:
            direct = args and made and made[-1][1] is args[0] and made[-1][2] == _edits(args[0])
            if direct and module.running_var is not None:
                found.pairs.append((made[-1][0], names[module]))
            return
        found.last = names[module]
        found.work += output.numel() * module.weight[0].numel() / len(batch)
        # Under pruning or a weight norm, a hook writes the weight before each pass.
        plain = type(module) in CONVOLUTIONS and "weight" in module._parameters
        made[:] = [(names[module], output, _edits(output))] if plain else []

    with ExitStack() as hooks, torch.no_grad(), evaluating(model), rewound(batch.x.device):
        for module in (m for m in names if type(m) in (*CONVOLUTIONS, *NORMS, nn.Linear)):
            hooks.enter_context(module.register_forward_hook(watch))
        logits(model, batch)
    found.pairs = [pair for pair in found.pairs if calls[pair[0]] == calls[pair[1]] == 1]
    return found


def _edits(tensor: Tensor) -> int:
    """How often it was changed in place."""
    return 0 if tensor.is_inference() else tensor._version
