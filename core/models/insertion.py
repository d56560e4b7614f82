"""Finds the stages of anyone's convolutional network, and adds layers after them."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any, TypedDict

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.modules.conv import _ConvNd

from ..batch import Batch
from ..errors import ToughenError, did_you_mean, listing
from ..runtime.seeding import rewound
from .calling import call, first_pass, unwrapped
from .embedding import embedded
from .hidden import HiddenSequence
from .modes import evaluating, frozen

# Takes a stage's features and, if they are padded, where they are valid. Gives the new features.
Change = Callable[[Tensor, Tensor | None], Tensor]


class InsertionPoint(TypedDict):
    """A submodule whose output is shaped (N, width, …), with `axes` axes after the channels."""

    layer: str
    width: int
    axes: int


def sites(
    model: nn.Module, batch: Batch, layers: Sequence[str] | None, whose: str
) -> list[InsertionPoint]:
    """The named `layers`, or else each stage's end, in the order that they run.

    A stage ends at the last feature map of its width that all the input has to pass through: on
    its way to the logits or, where a path skips the whole network, to the last feature map.
    """
    with evaluating(model), frozen(model), rewound(batch.x.device):
        batch = embedded(model, batch)
        maps, widths = _feature_maps(model, batch)
        if layers is not None:
            for layer in layers:
                if layer not in maps:
                    raise ToughenError(
                        f"{whose} has no layer {layer} that gives one feature map."
                        f"{did_you_mean(layer, maps)} Choose from {listing(maps, 30)}."
                    )
            found = [site for name, site in maps.items() if name in layers]
        else:
            staged = [site for site in maps.values() if site["width"] in widths]
            found = _ends(model, batch, staged, None)
            if staged and not found:
                found = _ends(model, batch, staged, staged[-1]["layer"])
    if not found:
        raise ToughenError(
            f"{whose} has no stages of convolutions or of BatchNorm over time or space, which is "
            "where this method adds its layers; choose a convolutional network or another method."
        )
    return found


class Grafted(nn.Module):
    """A model with a further layer after some of its own. The model itself isn't edited."""

    def __init__(self, target: nn.Module, layers: list[str], grafts: Sequence[nn.Module]) -> None:
        super().__init__()
        self.target, self.layers, self.grafts = target, layers, nn.ModuleList(grafts)

    def changes(self, x: Tensor, mask: Tensor | None) -> Sequence[Change]:
        return list(self.grafts)

    def forward(self, x: Tensor, mask: Tensor | None = None, **extras: Tensor) -> Any:
        with changing(self.target, dict(zip(self.layers, self.changes(x, mask), strict=True))):
            return call(self.target, x, mask, extras)


@contextmanager
def changing(model: nn.Module, changes: Mapping[str, Change]) -> Iterator[None]:
    """For a block, the output of each named submodule goes through its change."""

    def hook(change: Change, _: nn.Module, args: tuple[Any, ...], output: Any) -> Any:
        if isinstance(output, Tensor):
            return change(output, None)
        features, *rest = output
        padded = rest and isinstance(rest[0], Tensor) and rest[0].dtype == torch.bool
        return (change(features, rest[0] if padded else None), *rest)

    with ExitStack() as hooks:
        for name, change in changes.items():
            layer = model.get_submodule(name)
            hooks.enter_context(layer.register_forward_hook(partial(hook, change)))
        yield


def _feature_maps(model: nn.Module, batch: Batch) -> tuple[dict[str, InsertionPoint], set[int]]:
    """The submodules that run once and give a feature map, and the widths of the convolutions."""
    maps: dict[str, InsertionPoint] = {}
    widths, calls, pooled = set[int](), Counter[str](), set[torch.Size]()

    def watch(name: str, module: nn.Module, _: Any, output: Any) -> None:
        calls[name] += 1
        features = output[0] if type(output) is tuple and output else output
        if not isinstance(features, Tensor) or not 3 <= features.ndim <= 5:
            return
        if isinstance(module, _ConvNd | _NormBase | nn.GroupNorm):
            widths.add(features.shape[1])
        # What has been pooled for the head ends no stage, and neither does what only follows it.
        if "Adaptive" in type(module).__name__:
            pooled.add(features.shape)
        if features.shape not in pooled and not isinstance(module, HiddenSequence):
            maps[name] = {"layer": name, "width": features.shape[1], "axes": features.ndim - 2}

    with ExitStack() as hooks, torch.no_grad():
        for name, module in list(model.named_modules())[1:]:
            hooks.enter_context(module.register_forward_hook(partial(watch, name)))
        first_pass(model, batch)
    return {name: site for name, site in maps.items() if calls[name] == 1}, widths


def _ends(
    model: nn.Module, batch: Batch, maps: Sequence[InsertionPoint], goal: str | None
) -> list[InsertionPoint]:
    ends: dict[int, InsertionPoint] = {}
    for site in reversed(maps):
        if site["width"] not in ends and _is_cut(model, batch, site["layer"], goal):
            ends[site["width"]] = site
    return list(ends.values())[::-1]


def _is_cut(model: nn.Module, batch: Batch, layer: str, goal: str | None) -> bool:
    """Whether nothing of the input reaches the `goal`, or else the logits, but through `layer`."""
    reached: list[Tensor] = []

    def keep(features: Tensor, _: Tensor | None) -> Tensor:
        reached.append(features)
        return features

    with (
        torch.enable_grad(),
        changing(model, {layer: lambda features, _: features.detach()}),
        changing(model, {goal: keep} if goal else {}),
    ):
        x = batch.x.detach().requires_grad_()
        reached.append(unwrapped(call(model, x.clone(), batch.mask, batch.extras)))
    return not reached[0].requires_grad
