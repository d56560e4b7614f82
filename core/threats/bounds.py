"""The range of valid inputs: one for all channels, or one for each."""

from collections.abc import Sequence
from typing import Any, cast

import torch
from torch import Tensor

from ..batch import Batch, along, constant
from ..errors import ToughenError

# (lowest, highest). A threat holds two floats, or two tuples with a float for each channel.
Bounds = tuple[float | Sequence[float], float | Sequence[float]]
# The same for one batch: floats, or tensors that broadcast against its inputs.
Limits = tuple[Any, Any]

# How far a channel's inputs may lie outside, in roundings: both were likely normalised, apart.
ROUNDINGS = 4


def as_bounds(bounds: Any) -> Bounds | None:
    if bounds is None:
        return None
    try:
        ends = [torch.as_tensor(end, dtype=torch.float64).squeeze() for end in bounds]
        low, high = torch.broadcast_tensors(*ends)
        # A channel may be constant, as when its bounds are the least and the most that it holds.
        fitting = low.ndim < 2 and bool((low <= high).all() and (low < high).any())
    except (TypeError, ValueError, RuntimeError):
        fitting = False
    if not fitting:
        raise ToughenError(
            f"bounds must be (lowest, highest), not {bounds!r}. Each is a number, or lists one for "
            "each channel."
        )
    return (tuple(low.tolist()), tuple(high.tolist())) if low.ndim else (low.item(), high.item())


def span(bounds: Bounds) -> float | tuple[float, ...]:
    low, high = torch.tensor(bounds, dtype=torch.float64)
    return tuple((high - low).tolist()) if low.ndim else (high - low).item()


def limits(bounds: Bounds | None, batch: Batch) -> Limits | None:
    """A channel's limits give way to clean inputs that rounding has put just outside them."""
    if bounds is None or not isinstance(bounds[0], Sequence):
        return bounds
    x, dim = batch.x.detach(), _channel_dim(len(bounds[0]), batch)
    low, high = (along(constant(cast(Sequence[float], end), x), dim, x) for end in bounds)
    slack = ROUNDINGS * torch.finfo(x.dtype).eps * low.abs().maximum(high.abs()).nan_to_num(0, 0)
    others = [other for other in range(x.ndim) if other != dim]
    least, most = x.amin(others, keepdim=True), x.amax(others, keepdim=True)
    return least.clamp(low - slack, low), most.clamp(high, high + slack)


def limits_at(found: Limits | None, rows: Tensor) -> Limits | None:
    """Those of some samples, where each has its own."""
    if found is None or not isinstance(found[0], Tensor) or len(found[0]) == 1:
        return found
    return found[0][rows], found[1][rows]


def require_within(bounds: Bounds, batch: Batch) -> None:
    x, found = batch.x, limits(bounds, batch)
    assert found is not None
    # Compare in the inputs' own precision, in which a bound such as 0.1 is rounded too.
    low, high = (torch.as_tensor(end, dtype=x.dtype, device=x.device) for end in found)
    if not (outside := (x < low) | (x > high)).any():
        return
    subject = "Inputs range"
    if isinstance(bounds[0], Sequence) and isinstance(bounds[1], Sequence):
        dim = _channel_dim(len(bounds[0]), batch)
        channel = int(outside.movedim(dim, 0).flatten(1).any(1).int().argmax())
        subject, x = f"The inputs of channel {channel} range", x.select(dim, channel)
        bounds = bounds[0][channel], bounds[1][channel]
    raise ToughenError(
        f"{subject} from {x.min():.7g} to {x.max():.7g}, but the bounds are {bounds}; "
        "rescale the inputs, or change or drop the bounds."
    )


def _channel_dim(channels: int, batch: Batch) -> int:
    """Without named axes, the only one of that size."""
    x: Tensor = batch.x
    fitting = [dim for dim in range(1, x.ndim) if x.shape[dim] == channels]
    if batch.axes is None and len(fitting) == 1:
        return fitting[0]
    if not fitting or (dim := batch.dim("C", "A bound for each channel")) not in fitting:
        raise ToughenError(
            f"The bounds list {channels} channels, but the inputs are shaped {tuple(x.shape)}; "
            "give two numbers, or a lowest and a highest one for each channel."
        )
    return dim
