"""The augmentations that `train.augment` names, by a batch's axes. They draw on its device."""

import math
from collections.abc import Callable

import torch
from torch import Tensor

from ..batch import Batch

Augmentation = Callable[[Batch], Batch]


def augmentations(batch: Batch) -> dict[str, Augmentation]:
    if batch.axes in ("CT", "T") and batch.x.is_floating_point():
        return {change.__name__: change for change in (warp, scale, gentle, roll, flip, reverse)}
    return {"colour": colour, "erase": erase} if batch.axes in ("CHW", "CTHW") else {}


def warp(batch: Batch) -> Batch:
    """Shifts time, and stretches it smoothly, by a few hundredths of the length."""
    steps, last = _steps(batch)
    turn = math.pi * steps / last.clamp_min(1)
    waves = torch.ones_like(turn), turn.cos(), turn.sin(), (2 * turn).sin() / 2
    moves = sum(_signed(batch) * wave for wave in waves)
    places = (steps + 0.025 * last * moves).clamp_min(0).minimum(last)
    before = places.floor()
    early, late = (_taken(batch, at).x for at in (before, (before + 1).minimum(last)))
    return batch.with_inputs(early.lerp(late, (places - before).to(early.dtype)))


def scale(batch: Batch) -> Batch:
    """Each channel's swing about its mean grows or shrinks by up to 15%."""
    gains = 2 * torch.rand_like(batch.x[..., :1]) - 1
    return batch.with_inputs(batch.x + 0.15 * gains * _swing(batch))


def gentle(batch: Batch) -> Batch:
    """Half of the samples are warped and scaled, so that the rest still show every detail."""
    return batch.with_inputs(torch.where(_signed(batch) > 0, scale(warp(batch)).x, batch.x))


def roll(batch: Batch) -> Batch:
    """A cyclic shift by any amount, for signals whose class doesn't depend on when they start."""
    steps, last = _steps(batch)
    shifts = ((_signed(batch) + 1) / 2 * (last + 1)).floor()
    return _taken(batch, (steps + shifts) % (last + 1))


def flip(batch: Batch) -> Batch:
    """Half of the samples turn upside down, about each channel's mean."""
    return batch.with_inputs(batch.x - 2 * (_signed(batch) > 0) * _swing(batch))


def reverse(batch: Batch) -> Batch:
    """Half of the samples run backwards."""
    steps, last = _steps(batch)
    return _taken(batch, torch.where(_signed(batch) > 0, (last - steps).clamp_min(0), steps))


def colour(batch: Batch) -> Batch:
    """Saturation, contrast and brightness each change by up to 30%."""
    x = batch.x
    for dims in ((1,), tuple(range(1, x.ndim))):
        x = x + 0.3 * _signed(batch) * (x - x.mean(dims, True))
    return batch.with_inputs(x * (1 + 0.3 * _signed(batch)))


def erase(batch: Batch) -> Batch:
    """In half of the samples, a square of up to half the side takes the mean colour."""
    x, reach = batch.x, _signed(batch).clamp_min(0) / 2
    rows, columns = ((torch.arange(n, device=x.device) + 0.5) * 2 / n - 1 for n in x.shape[-2:])
    inside = ((rows[:, None] - _signed(batch)).abs() < reach) & (
        (columns - _signed(batch)).abs() < reach
    )
    return batch.with_inputs(torch.where(inside, x.mean((-2, -1), True), x))


def _signed(batch: Batch) -> Tensor:
    """A draw from −1 to 1 for each sample."""
    x = batch.x
    return 2 * torch.rand(len(x), *[1] * (x.ndim - 1), device=x.device, dtype=x.dtype) - 1


def _steps(batch: Batch) -> tuple[Tensor, Tensor]:
    """Every step's number, and each sample's last valid one."""
    x, kind = batch.x, torch.promote_types(batch.x.dtype, torch.float32)
    last = (batch.lengths("An augmentation") - 1).clamp_min(0).view(-1, *[1] * (x.ndim - 1))
    return torch.arange(x.shape[-1], device=x.device, dtype=kind), last.to(kind)


def _taken(batch: Batch, places: Tensor) -> Batch:
    taken = batch.x.gather(-1, places.long().expand_as(batch.x))
    return batch.with_inputs(taken if batch.valid is None else taken.where(batch.valid, batch.x))


def _swing(batch: Batch) -> Tensor:
    valid = batch.x.new_ones(()).bool() if batch.valid is None else batch.valid
    mean = batch.x.where(valid, 0).sum(-1, True) / (_steps(batch)[1] + 1)
    return (batch.x - mean).where(valid, 0)
