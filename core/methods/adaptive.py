"""The layers of ABNN, and the frozen network that they take their statistics from."""

import copy
from collections.abc import Sequence
from contextlib import nullcontext
from functools import partial
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from ..models.calling import as_logits, as_outputs, call
from ..models.insertion import Change, Grafted, changing
from ..models.masked_norm import masked_norm
from ..runtime.precision import at_least_float32
from .base import Design

NORMS: dict[int, Any] = {1: nn.BatchNorm1d, 2: nn.BatchNorm2d, 3: nn.BatchNorm3d}


class Substitute(nn.Module):
    """Frozen, and always in eval mode. With `by_frame`, it takes the frames along T one by one."""

    def __init__(self, network: nn.Module, by_frame: bool) -> None:
        super().__init__()
        self.network, self.by_frame = network.requires_grad_(False).eval(), by_frame

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        if not self.by_frame:
            return as_outputs(call(self.network, x, mask, {}), x.shape[0])
        frames = x.transpose(1, 2).flatten(0, 1)
        scores = as_logits(call(self.network, frames, None, {}), frames.shape[0])
        return scores.unflatten(0, (x.shape[0], -1)).mean(1)

    def whole(self, features: Tensor, samples: int) -> Tensor:
        """One of its feature maps, with a row for each sample again."""
        return features.unflatten(0, (samples, -1)).transpose(1, 2) if self.by_frame else features


class Statistics(NamedTuple):
    """Of a substitute's feature map: its channels' means, and its mean and deviation overall."""

    channels: Tensor
    mean: Tensor
    deviation: Tensor

    @classmethod
    def of(cls, features: Tensor, valid: Tensor | None, pooled: bool) -> "Statistics":
        features, dims = at_least_float32(features), tuple(range(2, features.ndim))
        if valid is None:
            channels, power = features.mean(dims), (features * features).mean(dims)
        else:
            count = valid.expand_as(features[:, :1]).sum(dims).clamp_min(1)
            features = torch.where(valid, features, 0)
            channels, power = features.sum(dims) / count, features.square().sum(dims) / count
        over = (0, 1) if pooled else (1,)
        mean = channels.mean(over, keepdim=True)
        variance = (power.mean(over, keepdim=True) - mean.square()).clamp_min(0)
        return cls(channels, mean, (variance + 1e-5).sqrt())


class AdaptiveNorm(nn.Module):
    def __init__(self, width: int, axes: int, source_width: int) -> None:
        super().__init__()
        self.norm, self.map = NORMS[axes](width), nn.Linear(source_width, 2 * width)
        nn.init.normal_(self.map.weight)
        nn.init.zeros_(self.map.bias)

    def forward(self, theirs: Statistics, features: Tensor, valid: Tensor | None) -> Tensor:
        # The authors scale the map's input, which also slows its learning.
        drawn = self.map(theirs.channels * (2 / self.map.in_features) ** 0.5)
        gain, beta = at_least_float32(drawn).chunk(2, dim=1)
        gamma = 1 + gain
        spread = (..., *[None] * (features.ndim - 2))
        scale, shift = (gamma * theirs.deviation)[spread], (gamma * theirs.mean + beta)[spread]
        normalised = masked_norm(self.norm, features, valid)
        adapted = normalised * scale.to(normalised.dtype) + shift.to(normalised.dtype)
        return adapted if valid is None else torch.where(valid, adapted, 0)


class Adaptive(Grafted):
    """A model and its substitute. The gradient of its input runs through both."""

    def __init__(
        self, target: nn.Module, substitute: Substitute, design: Design, pooled: bool
    ) -> None:
        norms = [
            AdaptiveNorm(site["width"], site["axes"], source["width"])
            for site, source in zip(design["sites"], design["sources"], strict=True)
        ]
        super().__init__(target, [site["layer"] for site in design["sites"]], norms)
        self.substitute, self.pooled, self.hidden = substitute, pooled, False
        self.sources = [source["layer"] for source in design["sources"]]

    def attackers(self) -> dict[str, nn.Module]:
        """The same outputs, for an attacker who has no gradient through the substitute."""
        partly = copy.copy(self)
        partly.hidden = True
        return {"substitute hidden": partly}

    def changes(self, x: Tensor, mask: Tensor | None) -> Sequence[Change]:
        found: dict[str, Statistics] = {}

        def note(layer: str, features: Tensor, valid: Tensor | None) -> Tensor:
            whole = self.substitute.whole(features, x.shape[0])
            found[layer] = Statistics.of(whole, valid, self.pooled)
            # The substitute may go on to change its features in place.
            return features.clone() if features.requires_grad else features

        notes = {layer: partial(note, layer) for layer in self.sources}
        with changing(self.substitute, notes), torch.no_grad() if self.hidden else nullcontext():
            self.substitute(x, mask)
        pairs = zip(self.grafts, self.sources, strict=True)
        return [partial(norm, found[layer]) for norm, layer in pairs]
