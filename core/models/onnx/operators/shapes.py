"""Operators that make tensors, or move their elements."""

import math
from types import MappingProxyType

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from .base import Ints, Operators, chosen


def shape(x: Tensor, *, start: int = 0, end: int | None = None) -> np.ndarray:
    return np.array(x.shape[start:end], np.int64)


def constant_of_shape(shape: Ints, *, value: Tensor | None = None) -> Tensor:
    return torch.zeros(shape) if value is None else value.reshape(()).expand(shape).clone()


def arange(start: float, limit: float, delta: float) -> Tensor:
    return start + delta * torch.arange(max(0, math.ceil((limit - start) / delta)))


def reshape(x: Tensor, shape: Ints, *, allowzero: int = 0) -> Tensor:
    return x.reshape([n if n or allowzero else x.shape[at] for at, n in enumerate(shape)])


def flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


def squeeze(x: Tensor, axes: Ints = ()) -> Tensor:
    return x.squeeze(tuple(axes)) if axes else x.squeeze()


def unsqueeze(x: Tensor, axes: Ints) -> Tensor:
    for axis in sorted([axis % (x.ndim + len(axes)) for axis in axes]):
        x = x.unsqueeze(axis)
    return x


def transpose(x: Tensor, *, perm: Ints = ()) -> Tensor:
    return x.permute(tuple(perm or reversed(range(x.ndim))))


def expand(x: Tensor, shape: Ints) -> Tensor:
    return x.expand(np.broadcast_shapes(tuple(x.shape), tuple(shape)))


def tile(x: Tensor, repeats: Ints) -> Tensor:
    return x.repeat(tuple(repeats))


def concat(*parts: Tensor, axis: int) -> Tensor:
    """A part that was made for one sample, such as a class token, is repeated for a batch."""
    filled = [part for part in parts if part.numel()] or parts[:1]
    sizes = [max(each) for each in zip(*(part.shape for part in filled), strict=True)]
    sizes[axis] = -1
    return torch.cat([part.expand(sizes) for part in filled], axis)


def split(
    x: Tensor, split: Ints = (), *, axis: int = 0, num_outputs: int = 0, outputs: int
) -> tuple[Tensor, ...]:
    return tuple(x.split(list(split) or math.ceil(x.shape[axis] / outputs), axis))


def slice_(x: Tensor, starts: Ints, ends: Ints, axes: Ints = (), steps: Ints = ()) -> Tensor:
    axes, steps = axes or range(len(starts)), steps or [1] * len(starts)
    for start, end, axis, step in zip(starts, ends, axes, steps, strict=True):
        size = x.shape[axis]
        start, end, _ = slice(max(start, -size), end, step).indices(size)
        if step < 0:
            x, start, end = x.flip(axis), size - 1 - start, size - 1 - end
        x = x[(*[slice(None)] * (axis % x.ndim), slice(start, end, abs(step)))]
    return x


def pad(
    x: Tensor, pads: Ints, value: float = 0, axes: Ints = (), *, mode: str = "constant"
) -> Tensor:
    axes = [axis % x.ndim for axis in axes or range(x.ndim)]
    widths = dict(zip(axes, zip(pads, pads[len(axes) :], strict=False), strict=True))
    if mode == "constant":
        backwards = [n for axis in reversed(range(x.ndim)) for n in widths.get(axis, (0, 0))]
        return F.pad(x, backwards, value=value)
    for axis, (before, after) in widths.items():
        if before or after:
            rows = np.pad(np.arange(x.shape[axis]), (before, after), mode)  # type: ignore[call-overload]
            x = x.index_select(axis, torch.as_tensor(rows, device=x.device))
    return x


def depth_to_space(x: Tensor, *, blocksize: int, mode: str = "DCR") -> Tensor:
    if mode == "DCR":
        x = x.unflatten(1, (blocksize**2, -1)).transpose(1, 2).flatten(1, 2)
    return F.pixel_shuffle(x, blocksize)


def space_to_depth(x: Tensor, *, blocksize: int) -> Tensor:
    blocks = F.pixel_unshuffle(x, blocksize).unflatten(1, (-1, blocksize**2))
    return blocks.transpose(1, 2).flatten(1, 2)


def trilu(x: Tensor, k: int = 0, *, upper: int = 1) -> Tensor:
    return x.triu(k) if upper else x.tril(k)


def reverse_sequence(
    x: Tensor, lengths: Tensor, *, batch_axis: int = 1, time_axis: int = 0
) -> Tensor:
    x = x.transpose(0, time_axis)
    steps = torch.arange(len(x), device=x.device)[:, None]
    rows = torch.where(steps < lengths, lengths - 1 - steps, steps)
    return x[rows, torch.arange(x.shape[1], device=x.device)].transpose(0, time_axis)


def _from_start(indices: Tensor, size: int) -> Tensor:
    return indices.long().remainder(size)


def gather(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    axis %= x.ndim
    picked = x.index_select(axis, _from_start(indices, x.shape[axis]).flatten())
    return picked.reshape((*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))


def gather_elements(x: Tensor, indices: Tensor, *, axis: int = 0) -> Tensor:
    return x.gather(axis, _from_start(indices, x.shape[axis]))


def gather_nd(x: Tensor, indices: Tensor, *, batch_dims: int = 0) -> Tensor:
    rows = [
        torch.arange(size, device=x.device).reshape(-1, *[1] * (indices.ndim - 2 - axis))
        for axis, size in enumerate(x.shape[:batch_dims])
    ]
    return x[(*rows, *indices.unbind(-1))]


def scatter_elements(
    x: Tensor, indices: Tensor, updates: Tensor, *, axis: int = 0, reduction: str = "none"
) -> Tensor:
    indices = _from_start(indices, x.shape[axis])
    if reduction == "none":
        return x.scatter(axis, indices, updates)
    names = {"add": "sum", "mul": "prod", "max": "amax", "min": "amin"}
    return x.scatter_reduce(axis, indices, updates, names[reduction])


def scatter_nd(x: Tensor, indices: Tensor, updates: Tensor, *, reduction: str = "none") -> Tensor:
    adds = chosen({"none": False, "add": True}, reduction, "reduction")
    return x.index_put(indices.unbind(-1), updates, adds)


def one_hot(indices: Tensor, depth: int, values: Tensor, *, axis: int = -1) -> Tensor:
    numbers = torch.arange(int(depth), device=indices.device)
    wanted = indices.long()[..., None]
    hot = (wanted == numbers) | (wanted + int(depth) == numbers)
    return torch.where(hot, values[1], values[0]).movedim(-1, axis)


def split_to_sequence(
    x: Tensor, split: Ints = (), *, axis: int = 0, keepdims: int = 1
) -> list[Tensor]:
    if not split:
        return list(x.split(1, axis) if keepdims else x.unbind(axis))
    return list(x.split(split[0] if len(split) == 1 else list(split), axis))


def sequence_at(sequence: list[Tensor], position: int) -> Tensor:
    return sequence[position]


def sequence_insert(sequence: list[Tensor], x: Tensor, position: int | None = None) -> list[Tensor]:
    at = len(sequence) if position is None else position
    return [*sequence[:at], x, *sequence[at:]]


def concat_from_sequence(sequence: list[Tensor], *, axis: int, new_axis: int = 0) -> Tensor:
    return torch.stack(sequence, axis) if new_axis else torch.cat(sequence, axis)


def sequence_empty(*, dtype: int = 1) -> list[Tensor]:
    return []


OPERATORS: Operators = MappingProxyType(
    {
        "Shape": shape,
        "Size": lambda x: np.array(x.numel(), np.int64),
        "ConstantOfShape": constant_of_shape,
        "Range": arange,
        "Reshape": reshape,
        "Flatten": flatten,
        "Squeeze": squeeze,
        "Unsqueeze": unsqueeze,
        "Transpose": transpose,
        "Expand": expand,
        "Tile": tile,
        "Concat": concat,
        "Split": split,
        "Slice": slice_,
        "Pad": pad,
        "DepthToSpace": depth_to_space,
        "SpaceToDepth": space_to_depth,
        "Trilu": trilu,
        "ReverseSequence": reverse_sequence,
        "Gather": gather,
        "GatherElements": gather_elements,
        "GatherND": gather_nd,
        "Scatter": scatter_elements,
        "ScatterElements": scatter_elements,
        "ScatterND": scatter_nd,
        "OneHot": one_hot,
        "NonZero": lambda x: x.nonzero().T,
        "SequenceConstruct": lambda *parts: list(parts),
        "SequenceEmpty": sequence_empty,
        "SequenceAt": sequence_at,
        "SequenceInsert": sequence_insert,
        "SplitToSequence": split_to_sequence,
        "ConcatFromSequence": concat_from_sequence,
    }
)
