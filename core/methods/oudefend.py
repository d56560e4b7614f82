"""Overcomplete and undercomplete feature restoration (Lo et al., 2021)."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any

from torch import Tensor, nn

from ..batch import SPACE, Batch
from ..errors import ToughenError
from ..models.insertion import Grafted, sites
from ..threats.base import Threat
from .adversarial import PGDAT
from .base import Design, Loss

CONVOLUTIONS: dict[int, Any] = {1: nn.Conv1d, 2: nn.Conv2d, 3: nn.Conv3d}
WIDTHS = (8, 16, 32, 64)


class OUDefend(PGDAT):
    """PGD-AT on a model that has a block of restoration after its last stage but one.

    Args:
        layers: The submodules to put a block after, in place of that stage.
    """

    def __init__(
        self,
        threat: Threat | None = None,
        *,
        steps: int = 5,
        step_size: float | None = None,
        layers: Sequence[str] | None = None,
    ) -> None:
        super().__init__(threat, steps=steps, step_size=step_size)
        self.layers = layers

    def design(self, model: nn.Module, batch: Batch) -> Design | None:
        if isinstance(model, Restored):
            return None
        stages = [site["layer"] for site in sites(model, batch, None, "The model")]
        chosen = stages[-2:][:1] if self.layers is None else self.layers
        ordered = sites(model, batch, [*stages, *chosen], "The model")
        # The undercomplete branch pools once for each stage that is still to come, up to three.
        found, depths = [], []
        for at, site in enumerate(ordered):
            if site["layer"] in chosen:
                later = [other["width"] for other in ordered[at:] if other["layer"] in stages]
                found.append(site)
                depths.append(min(3, sum(width != site["width"] for width in later)))
        # Space is resampled or, where there is none, time. Either comes last in a feature map.
        resampled = len(batch.dims(SPACE, "OUDefend")) or 1
        return {"sites": found, "depths": depths, "resampled": resampled}

    def remodel(self, model: nn.Module, design: Design, fetch: bool) -> nn.Module:
        blocks = [
            Restoration(site["width"], site["axes"], min(design["resampled"], site["axes"]), depth)
            for site, depth in zip(design["sites"], design["depths"], strict=True)
        ]
        return Restored(model, [site["layer"] for site in design["sites"]], blocks)

    def loss(self, model: nn.Module, batch: Batch) -> Loss:
        if not any(isinstance(module, Restored) for module in model.modules()):
            raise ToughenError("OUDefend adds layers; train on `method.prepare(model, batch)`.")
        return super().loss(model, batch)


class Restored(Grafted):
    """A model with OUDefend's blocks."""


class Restoration(nn.Module):
    """ReLU(h + conv₁(R(h))), where R adds a branch that enlarges h to one that shrinks it.

    Args:
        axes: The features' axes after the channels, of which the last `resampled` change in size.
        depth: The stages of the branch that shrinks. The other has three.
    """

    def __init__(self, width: int, axes: int, resampled: int, depth: int) -> None:
        super().__init__()
        self.entry, self.exit = _layer(axes, width, WIDTHS[0]), _layer(axes, WIDTHS[0], width)
        self.outer = _layer(axes, width, width)
        self.branches = nn.ModuleList([Branch(axes, resampled, 3, enlarges=True)])
        if depth:
            self.branches.append(Branch(axes, resampled, depth, enlarges=False))

    def forward(self, features: Tensor, valid: Tensor | None) -> Tensor:
        entered = self.entry(features).relu()
        restored = self.exit(sum(branch(entered, valid) for branch in self.branches)).relu()
        return (features + self.outer(restored)).relu()


class Branch(nn.Module):
    """An encoder that doubles or halves the size at each stage, and a decoder that undoes it."""

    def __init__(self, axes: int, resampled: int, depth: int, enlarges: bool) -> None:
        super().__init__()
        widths, self.enlarges = WIDTHS[: depth + 1], enlarges
        self.factors = [1] * (axes - resampled) + [2] * resampled
        # A feature map of height one needs no taps above and below.
        size = [1, 3] if (axes, resampled) == (2, 1) else [3] * axes
        self.encoder = nn.ModuleList(_layer(axes, a, b, size) for a, b in pairwise(widths))
        self.decoder = nn.ModuleList(_layer(axes, a, b, size) for a, b in pairwise(widths[::-1]))
        self.skips = nn.ModuleList(_layer(axes, width, width) for width in widths[-2:0:-1])
        self.last = nn.Identity() if enlarges else _layer(axes, widths[0], widths[0])

    def forward(self, x: Tensor, valid: Tensor | None) -> Tensor:
        there, back = (self._up, self._down) if self.enlarges else (self._down, self._up)
        weight, levels = None if valid is None else valid.to(x.dtype), []
        for layer in self.encoder:
            levels.append((x, weight))
            x, weight = there(layer(x).relu(), weight)
        for number, layer in enumerate(self.decoder):
            earlier, kept = levels.pop()
            x = back(layer(x).relu(), weight)[0]
            # Halving rounds an odd size up, so doubling gives one too many.
            x, weight = x[tuple(map(slice, earlier.shape))], kept
            x = x if weight is None else x * weight
            if levels:
                x = (x + self.skips[number](earlier)).relu()
        return self.last(x)

    def _up(self, x: Tensor, weight: Tensor | None) -> tuple[Tensor, Tensor | None]:
        """Next to padding, the last valid value is repeated, as it is at the edge."""
        mode = ("linear", "bilinear", "trilinear")[len(self.factors) - 1]
        scaled: Any = partial(nn.functional.interpolate, scale_factor=self.factors)
        if weight is None:
            return scaled(x, mode=mode), None
        wider, coverage = scaled(weight), scaled(weight, mode=mode).clamp_min(0.1)
        return scaled(x * weight, mode=mode) / coverage * wider, wider

    def _down(self, x: Tensor, weight: Tensor | None) -> tuple[Tensor, Tensor | None]:
        max_pool = getattr(nn.functional, f"max_pool{len(self.factors)}d")
        pool = partial(max_pool, kernel_size=self.factors, ceil_mode=True)
        return (pool(x), None) if weight is None else (pool(x * weight), pool(weight))


def _layer(axes: int, inputs: int, outputs: int, size: Any = 1) -> nn.Module:
    return CONVOLUTIONS[axes](inputs, outputs, size, padding="same", bias=False)
