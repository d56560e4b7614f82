"""What is to be proved of a network's output."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..errors import ToughenError
from ..task import Task


class Specification(NamedTuple):
    """Holds where every row of C·output + d is above 0.

    Attributes:
        coefficients: C, shaped (rows, outputs), or with samples before that.
        offsets: d, shaped (rows,) likewise.
    """

    coefficients: Tensor
    offsets: Tensor

    def row(self, at: int | Tensor) -> "Specification":
        return Specification(self.coefficients[at], self.offsets[at])


def class_margins(
    labels: Tensor, width: int, dtype: torch.dtype, lead: float = 0.0, threshold: float = 0.0
) -> Specification:
    """That each label's score exceeds every other by more than `lead`.

    A lone score stands for class 1 above the `threshold`, and for class 0 below it.
    """
    if width == 1:
        signs = (2 * labels - 1).to(dtype)[:, None]
        return Specification(signs[..., None], -threshold * signs - lead)
    classes = torch.arange(width, device=labels.device)
    rivals = classes[:-1] + (classes[:-1] >= labels[:, None])
    margins = (classes == labels[:, None, None]).to(dtype) - (classes == rivals[..., None]).to(
        dtype
    )
    return Specification(margins, margins.new_full(rivals.shape, -lead))


def within(lowest: Tensor, highest: Tensor, lead: float) -> Specification:
    """That each output of each sample lies inside its limits, by more than `lead` of their size."""
    lowest, highest = (end.reshape(len(end), -1) for end in (lowest, highest))
    signs, offsets = torch.ones_like(lowest), torch.stack([-lowest, highest], 1)
    signs = torch.stack([signs, -signs], 1)
    if (offsets.isinf().sum(1) == 1).all():  # Each output has one limit, and needs one row.
        side = offsets.argmin(1, keepdim=True)
        signs, offsets = signs.gather(1, side), offsets.gather(1, side)
    offsets = offsets.nan_to_num(posinf=1e30)
    rows = torch.diag_embed(signs).flatten(1, 2)
    return Specification(rows, (offsets - lead * offsets.abs().clamp_min(1) / 10).flatten(1))


def both_ends(like: Tensor, width: int) -> Specification:
    """Rows whose lower bounds are each output's least value, and then its greatest, negated."""
    eye = torch.eye(width, dtype=like.dtype, device=like.device)
    rows = torch.cat([eye, -eye]).expand(len(like), -1, -1)
    return Specification(rows, rows.new_zeros(rows.shape[:2]))


def worst_between(task: Task, y: Tensor, bounds: Tensor) -> Tensor:
    """From the bounds of `both_ends`: each output at the end that is further past its limits."""
    lowest, highest = limits_of(task, y)
    lower, negated = (half.reshape(y.shape) for half in bounds.chunk(2, 1))
    return torch.where(lowest - lower > -negated - highest, lower, -negated)


def limits_of(task: Task, y: Tensor) -> tuple[Tensor, Tensor]:
    if (found := task.limits(y)) is None:
        raise ToughenError(
            f"The task {task.name} has no limits for its outputs, so there is nothing to bound. "
            "Give it the method `limits`, or use attacks."
        )
    return found
