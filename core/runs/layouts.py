"""Finds the layout in which a model takes its inputs, where it doesn't declare one."""

from contextlib import suppress

import torch
from torch import Tensor, nn

from ..batch import Batch
from ..data.samples import Samples
from ..errors import ToughenError, is_out_of_memory
from ..models.black_box import box_in
from ..models.calling import logits
from ..models.layouts import FLAT, LAST, ONE_CHANNEL, Rearranged
from ..models.modes import evaluating
from ..models.own_precision import as_it_runs
from .agreement import concordance

# The mean concordance with the labels that another layout must add, on at most so many samples.
LEAST_GAIN, MOST_COMPARED = 0.3, 96


class CannotRun(ToughenError):
    """The model fails on the samples as they were read."""


def outputs_and_layout(model: nn.Module, batch: Batch) -> tuple[int, str | None]:
    """How many outputs the model has, and the layout that it needs, unless that is the batch's."""
    try:
        return _outputs(model, batch)[0].numel(), None
    except CannotRun:
        found = {}
        for layout in () if box_in(model) else (FLAT, LAST) if batch.x.ndim > 2 else (ONE_CHANNEL,):
            with suppress(CannotRun):
                found[layout] = _outputs(Rearranged(model, layout), batch)
        if not found:
            raise
    (layout, first), *others = found.items()
    for other, outputs in others:
        if outputs.shape != first.shape or not torch.allclose(outputs, first, 1e-3, 1e-4):
            raise ToughenError(
                f"The model runs on each sample {layout}, and also {other}, with other answers. "
                f"Rearrange inputs shaped {tuple(batch.x.shape)} at the start of its forward."
            )
    return first[0].numel(), layout


def doubted_layout(model: nn.Module, samples: Samples, labels: int, batch_size: int) -> str | None:
    """Why a model that runs on the samples as they are seems to want their channels last.

    It isn't given them so, since a layout that is chosen on the test data flatters the model.

    Args:
        labels: How many the samples have.
    """
    few = samples.batch(torch.arange(min(2, len(samples))))
    box, other, sizes = box_in(model), Rearranged(model, LAST), few.x.shape
    has_channels = few.x.ndim > 2 and min(sizes[1], sizes[2:].numel()) > 1 and few.mask is None
    if not has_channels or (box and not box._source.is_local):
        return None
    try:
        _outputs(other, few)
    except CannotRun:
        return None
    ours, theirs = (
        float(
            concordance(as_it_runs(one), samples, labels, batch_size, MOST_COMPARED).amax(1).mean()
        )
        for one in (model, other)
    )
    if theirs - ours < LEAST_GAIN:
        return None
    return (
        "The model runs on the samples with their channels first, but its answers fit the labels "
        "far better with the channels last. If it takes them so, set model.channels_last=true or, "
        "for a class, move that axis at the start of its forward."
    )


def _outputs(model: nn.Module, batch: Batch) -> Tensor:
    try:
        with torch.no_grad(), evaluating(model):
            return logits(as_it_runs(model), batch)
    except Exception as error:  # A model of someone else's can raise anything.
        if is_out_of_memory(error) or isinstance(error, MemoryError):
            raise
        if isinstance(error, ToughenError):
            raise CannotRun(str(error)) from error
        # TorchScript puts a traceback before the cause.
        cause = (str(error).strip().splitlines() or [type(error).__name__])[-1].rstrip(".")
        raise CannotRun(
            f"The model can't run on inputs shaped {tuple(batch.x.shape)}: {cause}. Change its "
            "settings, or the keys of data that shape a sample. It must take batches of any size, "
            "and keep no state from one call to the next."
        ) from error
