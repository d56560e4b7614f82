"""A quicker copy of anyone's model, for attacks to search on."""

import copy

import torch
from torch import nn

from ..batch import Batch
from ..models.calling import logits
from .folding import agree, folding
from .layers import CONVOLUTIONS
from .layout import lay_out, stand_ins
from .tracing import trace


def for_search(model: nn.Module, example: Batch) -> nn.Module:
    """A frozen eval-mode model with BatchNorm folded in and convolutions channels-last.

    Returns a copy that agrees with `model` on `example`, or else `model` itself.
    """
    if not any(type(module) in CONVOLUTIONS for module in model.modules()):
        return model
    with torch.no_grad():
        expected = logits(model, example)
        for fold, last in ((True, True), (True, False), (False, True)):
            try:
                tuned = _rearranged(model, example, fold, last)
                found = logits(tuned, example)
            except (RuntimeError, TypeError, AttributeError):
                continue  # It can't be copied, or it depends on what was changed.
            if agree(found, expected):
                return tuned
    return model


def _rearranged(model: nn.Module, example: Batch, fold: bool, last: bool) -> nn.Module:
    tuned = copy.deepcopy(model)
    for setting in folding(tuned, trace(tuned, example).pairs) if fold else ():
        setattr(*setting)
    if last:
        lay_out(tuned, learning=False)
        for setting in stand_ins(tuned, learning=False):
            setattr(*setting)
    return tuned.requires_grad_(False)
