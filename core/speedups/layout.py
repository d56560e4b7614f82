"""Lays a model's convolutions out channels-last."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import nn

from ..batch import Batch
from ..models.calling import logits
from ..models.modes import buffer_copies
from ..runtime.patching import changed
from ..runtime.seeding import rewound
from .layers import LiftedBatchNorm1d, LiftedConv1d
from .stems import STEMS, is_stem

LAYOUTS = {4: torch.channels_last, 5: torch.channels_last_3d}


def relayout(model: nn.Module, learning: bool) -> list[tuple[Any, str, Any]]:
    """The settings, for `changed`, that keep convolutions and so their outputs channels-last."""
    settings: list[tuple[Any, str, Any]] = []
    upset = {module for module in model.modules() if learning and _upsets_onednn(module)}
    for module in model.modules():
        if type(module) is nn.Conv1d and module.padding_mode == "zeros" and module not in upset:
            settings.append((module, "__class__", LiftedConv1d))
    if settings:
        norms = (module for module in model.modules() if type(module) is nn.BatchNorm1d)
        settings += [(norm, "__class__", LiftedBatchNorm1d) for norm in norms]
    # Over more axes a convolution follows its input's layout, so one can't be left out alone.
    if all(isinstance(module, nn.Conv1d) for module in upset):
        for module in (m for m in model.modules() if isinstance(m, nn.Conv2d | nn.Conv3d)):
            for weight in (w for w in module.parameters(recurse=False) if w.ndim in LAYOUTS):
                laid = torch.empty_like(weight, memory_format=LAYOUTS[weight.ndim])
                settings.append((weight, "data", laid.copy_(weight.data)))
        settings += [(m, "__class__", STEMS[type(m)]) for m in model.modules() if is_stem(m)]
    return settings


@contextmanager
def channels_last(model: nn.Module, example: Batch) -> Iterator[None]:
    """For a block, in which the model may learn.

    A model that can't run that way, such as one that calls `view` on its features, stays as it is.
    """
    settings = relayout(model, learning=True)
    with ExitStack() as stack:
        for weight, _, laid in (setting for setting in settings if setting[1] == "data"):
            stack.callback(_lay_out_as, weight, weight.data)
            weight.data = laid
        stack.enter_context(changed([setting for setting in settings if setting[1] != "data"]))
        try:
            for training in (False, True):
                modes = [
                    (m, "training", training) for m in model.modules() if hasattr(m, "training")
                ]
                with (
                    torch.no_grad(),
                    changed(modes + buffer_copies(model)),
                    rewound(example.x.device),
                ):
                    logits(model, example)
        except (RuntimeError, ValueError):
            stack.close()
        yield


def _lay_out_as(weight: nn.Parameter, before: torch.Tensor) -> None:
    weight.data = before.copy_(weight.data)


def _upsets_onednn(module: nn.Module) -> bool:
    """oneDNN writes out of bounds for the channels-last weight gradient of such a convolution."""
    if not isinstance(module, nn.Conv1d | nn.Conv2d | nn.Conv3d) or not module.weight.is_cpu:
        return False
    return max(module.kernel_size) == 1 < max(module.stride) and module.weight.shape[1] < 16
