"""Lays a model's convolutions out channels-last."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import torch
from torch import nn

from ..batch import Batch
from ..models.calling import logits
from ..models.modes import buffer_copies
from ..runtime.patching import Settings, changed
from ..runtime.seeding import rewound
from .layers import LiftedBatchNorm1d, LiftedConv1d
from .stems import STEMS, is_stem

LAYOUTS = {4: torch.channels_last, 5: torch.channels_last_3d}


def stand_ins(model: nn.Module, learning: bool) -> Settings:
    """The classes, for `changed`, under which convolutions and their outputs stay channels-last."""
    unsafe = {module for module in model.modules() if learning and _crashes_onednn(module)}
    classes: dict[nn.Module, type] = {
        m: LiftedConv1d
        for m in model.modules()
        if type(m) is nn.Conv1d and m.padding_mode == "zeros" and m not in unsafe
    }
    if classes:
        classes |= {m: LiftedBatchNorm1d for m in model.modules() if type(m) is nn.BatchNorm1d}
    classes |= {m: STEMS[type(m)] for m in _convolutions(model, learning) if is_stem(m)}
    return [(module, "__class__", kind) for module, kind in classes.items()]


def lay_out(model: nn.Module, learning: bool) -> list[tuple[nn.Parameter, torch.Tensor]]:
    """Make the convolutions' weights channels-last. Returns each with the tensor that it had."""
    layers = _convolutions(model, learning)
    weights = dict.fromkeys(w for m in layers for w in m.parameters(False) if w.ndim in LAYOUTS)
    before = [(weight, weight.data) for weight in weights]
    for weight, data in before:
        weight.data = torch.empty_like(data, memory_format=LAYOUTS[data.ndim]).copy_(data)
    return before


@contextmanager
def laid_out(model: nn.Module) -> Iterator[None]:
    """The weights channels-last for a block, in which they may learn."""
    before = lay_out(model, learning=True)
    try:
        yield
    finally:
        for weight, data in before:
            weight.data = data.copy_(weight.data)


@contextmanager
def channels_last(model: nn.Module, example: Batch) -> Iterator[bool]:
    """Both the weights and the classes, for a block. Gives whether the model can run that way.

    One that can't, such as one that calls `view` on its features, stays as it is.
    """
    with ExitStack() as stack:
        stack.enter_context(laid_out(model))
        stack.enter_context(changed(stand_ins(model, learning=True)))
        moded, runs = [m for m in model.modules() if hasattr(m, "training")], True
        try:
            for training in (False, True):
                settings = [(m, "training", training) for m in moded] + buffer_copies(model)
                with torch.no_grad(), changed(settings), rewound(example.x.device):
                    logits(model, example)
        except (RuntimeError, ValueError):
            stack.close()
            runs = False
        yield runs


def _convolutions(model: nn.Module, learning: bool) -> list[nn.Module]:
    """Over two or three axes a convolution follows its input's layout, so it is all or none."""
    found: list[nn.Module] = [m for m in model.modules() if isinstance(m, nn.Conv2d | nn.Conv3d)]
    return [] if learning and any(map(_crashes_onednn, found)) else found


def _crashes_onednn(module: nn.Module) -> bool:
    """oneDNN writes out of bounds for the channels-last weight gradient of such a convolution.

    A network that narrow has little to gain on a GPU either, so the rule is the same everywhere.
    """
    if not isinstance(module, nn.Conv1d | nn.Conv2d | nn.Conv3d):
        return False
    return max(module.kernel_size) == 1 < max(module.stride) and module.weight.shape[1] < 16
