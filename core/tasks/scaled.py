"""Makes a network give numeric targets in their own units, or labels around their base rates."""

import copy
import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import ToughenError

PASSED_ON = ("embed", "initialise", "export_files", "untrained", "schema")


class Scaled(nn.Module):
    """mean + std · output, so that the network itself works with values near 1.

    Args:
        targets: The `shape` of one sample's, and the `mean` and the `std` of each named output.
    """

    mean: Tensor
    std: Tensor

    def __init__(self, network: nn.Module, targets: Mapping[str, Any]) -> None:
        super().__init__()
        self.network, self.shape = network, targets["shape"] or [1]
        each = math.prod(self.shape) // len(targets["mean"])
        for name in ("mean", "std"):
            self.register_buffer(name, torch.tensor(targets[name]).repeat_interleave(each))

    def forward(self, x: Any, mask: Tensor | None = None, **extras: Tensor) -> Tensor:
        outputs = self.network(x, **({} if mask is None else {"mask": mask}), **extras)
        return (self.mean + self.std * outputs.to(self.std.dtype)).unflatten(1, self.shape)

    def __getattr__(self, name: str) -> Any:
        if name in PASSED_ON:
            return getattr(self.network, name)
        with suppress(AttributeError):
            return super().__getattr__(name)
        if name == "save_hf" and hasattr(self.network, name):
            return self._save_hf
        raise AttributeError(name)

    @torch.no_grad()
    def _save_hf(self, folder: Path) -> nn.Module:
        """The scaling goes into the last layer, since transformers has no place for it."""
        network: Any = copy.deepcopy(self.network)
        last = [layer for layer in network.modules() if isinstance(layer, nn.Linear)][-1]
        if last.bias is None or last.out_features != len(self.std):
            raise ToughenError(
                "This model's last layer can't take the targets' scale; choose --format onnx or "
                "--format pt2."
            )
        last.weight.mul_(self.std[:, None])
        last.bias.mul_(self.std).add_(self.mean)
        return network.save_hf(folder)
