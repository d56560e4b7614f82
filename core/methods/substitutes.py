"""The frozen network that ABNN takes its statistics from."""

from functools import cache
from importlib.metadata import EntryPoints, entry_points
from pathlib import Path
from typing import Protocol, Self

from torch import Tensor, nn

from ..batch import Batch
from ..models.calling import as_logits, as_outputs, call
from .base import Design


class Source(Protocol):
    """Loads one kind of substitute, given its name."""

    def file(self, name: str) -> Path | None:
        """The weights' file, if `name` is a local substitute of this kind."""

    def describe(self, name: str, batch: Batch, size: int | None, trust: bool) -> Design:
        """JSON values, with its `axes`, from which `build` needs no download and no other file."""

    def build(self, name: str, design: Design, fetch: bool, trust: bool) -> nn.Module:
        """The network, with its trained weights only if `fetch` is true."""


def source(name: str, design: Design | None = None) -> Source:
    """A finished run, or else a published network. A design names its source by a key."""
    points = _entry_points()
    local = "run" in design if design else points["run"].load()().file(name)
    return points["run" if local else "network"].load()()


@cache
def _entry_points() -> EntryPoints:
    return entry_points(group="toughen.substitutes")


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
