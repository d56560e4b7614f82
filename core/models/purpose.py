"""Finds a model whose one output could be a quantity as well as the score of a class."""

from dataclasses import replace

import torch
from torch import nn

from ..batch import Batch
from ..errors import ToughenError
from ..runtime.seeding import rewound
from ..tasks.regression import Regression
from .black_box import box_in
from .calling import logits, placement
from .misfits import MISFITS
from .modes import evaluating

ONE_NUMBER = (
    "The model gives one number for each sample, and nothing says what it means. Pass "
    "task=Regression(tolerance=…) if it is a quantity or a score, as a reranker's is, or "
    "task=Classification() if it is the logit or the probability of one of two classes."
)


def gives_one_number(model: nn.Module, batch: Batch) -> bool:
    """False too if it can't run on the batch, which its first real pass will explain."""
    box = box_in(model)
    if box is not None and box._hard is not None:
        return box._one_score
    device, dtype = placement(model)
    batch = replace(batch.to(device or batch.x.device), task=Regression())
    if dtype and batch.x.is_floating_point():
        batch = batch.with_inputs(batch.x.to(dtype))
    try:
        with torch.no_grad(), evaluating(model), rewound(batch.x.device):
            width = logits(model, batch)[0].numel()
    except MISFITS as error:
        if box is not None and isinstance(error, ToughenError):
            raise
        return False
    return width == 1 if box is None else box._one_score
