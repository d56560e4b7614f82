"""Pretrained classifiers of images, from torchvision, timm or transformers."""

import json
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from toughen.core import Standardise, ToughenError

from ..extras import needing
from .heads import Description, Headed, with_head
from .libraries import library_for, library_of
from .preparing import pixels, probed

# The fact that files are decoded by the pipeline of the network that the facts describe.
OWN = "own_pipeline"
RELATIVE_RATE = 0.03


class Published(Headed):
    """Takes images shaped (N, 3, height, width), with values from 0 to 1.

    Args:
        network: What `describe` gave. Building needs nothing else, and downloads nothing.
        size: The side that images are scaled to; by default the one it was trained on.
        resize: Whether to scale them at all.
    """

    axes = "CHW"

    def __init__(
        self,
        network: Description,
        *,
        size: int | None = None,
        resize: bool = True,
        classes: int | None = None,
    ) -> None:
        super().__init__(network, classes)
        if size is not None and size < 8:
            raise ToughenError(f"size must be 8 or more, not {size}.")
        self.library = library_of(network, "frames" in network)
        self.size = (size or network["size"]) if resize else None
        self.shape = (self.size,) * 2 if size or "shape" not in network else tuple(network["shape"])
        self.standardise = Standardise(network["mean"], network["std"])
        with needing("image"):
            self.network = self.library.build(self.description)

    @staticmethod
    def describe(source: str, classes: Sequence[str] | None = None) -> Description:
        """JSON values for a network with a head for these classes: its own, if that names them."""
        return describe(source, classes, video=False)

    @staticmethod
    def _least_size(network: Description, side: int) -> int | None:
        """For small images, twice their side, if the network takes that; or else None for its own.

        Scaling them up further adds no detail, and multiplies the cost of every pass.
        """
        return Published._size_if_taken(network, max(64, 2 * side))

    @staticmethod
    def _size_if_taken(network: Description, size: int) -> int | None:
        if size >= network["size"]:
            return None
        try:
            with torch.device("meta"):
                Published(network, size=size).eval()(torch.empty(2, 3, size, size))
        except (AssertionError, RuntimeError, ValueError):  # Its positions are learnt for one size.
            return None
        return size

    @staticmethod
    def _filter_rms(network: Description) -> float | None:
        """That of a typical convolution's pretrained weights, if the network has BatchNorm.

        It differs tenfold between training recipes of one architecture.
        """
        with torch.random.fork_rng([]):
            layers = list((model := Published(network)).modules())
            if not any(isinstance(layer, nn.BatchNorm2d) for layer in layers):
                return None
            model.initialise()
        filters = [layer.weight.detach() for layer in layers if isinstance(layer, nn.Conv2d)]
        return float(torch.stack([weight.square().mean().sqrt() for weight in filters]).median())

    def initialise(self) -> None:
        self._loaded(self.library.load(self.network, self.description))

    def forward(self, x: Tensor) -> Tensor:
        return self._chosen(self.network(self._prepared(x)))

    def _prepared(self, x: Tensor) -> Tensor:
        if self.size and x.shape[-2:] != self.shape:
            shrinks, planes = self.size < min(x.shape[-2:]), x.flatten(1, -3)
            planes = nn.functional.interpolate(
                planes, self.shape, mode="bilinear", antialias=shrinks
            )
            x = planes.unflatten(1, x.shape[1:-2])
        return self.standardise(x.flip(1) if self.description.get("flipped") else x)


def describe(source: str, classes: Sequence[str] | None, video: bool) -> Description:
    with needing("image"):
        library = library_for(source, video)
        network = with_head(library.describe(source), source, classes)
        return network | probed(library.steps(network))


def fine_tuning_rate(filter_rms: float | None) -> float:
    """Robust features are other features, so the rate is far above that of ordinary fine-tuning.

    BatchNorm undoes the filters' scale, so there a step must be relative to it. Without BatchNorm,
    as in a transformer, a network bears less.
    """
    return float(f"{RELATIVE_RATE * (filter_rms or 0):.1g}") or 1e-4


def own_pipeline(network: Description) -> Callable[[Sequence[Image.Image]], np.ndarray]:
    """What scales and crops frames, or one image, exactly as the network's own library does."""
    with needing("image"):
        return partial(pixels, library_of(network, "frames" in network).steps(network), network)


def pipeline_settings(network: Description) -> str:
    """All that the decoded pixels depend on."""
    return json.dumps([network.get(key) for key in ("source", "inputs", "processor", "frames")])


def pipeline_note(network: Description) -> str:
    height, width = network["shape"]
    mean, std = (", ".join(f"{value:.3g}" for value in network[key]) for key in ("mean", "std"))
    return (
        f"The model's own pipeline scales and crops to {height} × {width}, and ε is in those "
        f"pixels, from 0 to 1. Its normalisation (mean {mean}; std {std}) lies inside the model."
    )
