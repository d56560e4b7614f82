"""Inputs with their labels and the meaning of their axes."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Self

import torch
from torch import Tensor

from .arguments import checked
from .errors import ToughenError
from .task import CLASSIFICATION, Task

SPACE = "DHW"


@dataclass(frozen=True, eq=False)
class Batch:
    """A few samples. Every tensor has one row per sample.

    Attributes:
        x: Inputs, in the data's own units.
        y: Class numbers from 0, or the targets of another `task`.
        mask: True where `x` holds data and false on padding. It is shaped (N, T), like `x`
            without its channels, or so that it broadcasts against `x`.
        index: Each sample's position in its data set, which keys its random draws and state.
        axes: A letter for each axis after the first: T for time, C for channels, and D, H and W
            for space. Other letters name axes with none of these meanings.
        extras: Further keyword arguments for the model.
        augmentation: What the adapter drew to augment each sample, such as a crop's corner.
        fixed: Shaped (N, T), and true at steps that hold data but that no threat may change.
        tokens: Shaped (N, T), where `x` holds the embeddings of these tokens.
        soft: Shaped (N, classes), each class's probability under soft labels. `y` is the likeliest.
        truth: While attacks see another task as classes, what that view of it needs.
        task: What a right answer is.
        lexicon: For tokens, the `Lexicon` of their data set.
        embed: Where `x` holds embeddings, what made them of `tokens`.
    """

    x: Tensor
    y: Tensor
    mask: Tensor | None = None
    index: Tensor | None = None
    axes: str | None = None
    extras: Mapping[str, Tensor] = field(default_factory=dict)
    augmentation: Mapping[str, Tensor] = field(default_factory=dict)
    fixed: Tensor | None = None
    tokens: Tensor | None = None
    soft: Tensor | None = None
    truth: Mapping[str, Tensor] = field(default_factory=dict)
    task: Task = CLASSIFICATION
    lexicon: Any = field(default=None, repr=False)
    embed: Callable[[Tensor], Tensor] | None = field(default=None, repr=False)

    def __post_init__(self) -> None:
        if len(self.x) != len(self.y):
            raise ToughenError(
                f"There are {len(self.x)} inputs but {len(self.y)} labels; give one label each."
            )
        if self.axes is not None and not len(self.axes) == len(set(self.axes)) == self.x.ndim - 1:
            raise ToughenError(
                f"axes={self.axes!r} doesn't fit inputs shaped {tuple(self.x.shape)}; "
                "give one distinct letter for each axis after the first."
            )

    @classmethod
    def of(cls, value: "Batch | Sequence[Tensor]") -> "Batch":
        """A batch from a batch, an (x, y) pair or an (x, y, mask) triple."""
        if isinstance(value, Batch):
            return value
        x, y, *mask = value
        if len(mask) > 1:
            warnings.warn("A batch is (x, y) or (x, y, mask); the rest is left out.", stacklevel=2)
        return cls(x, y, mask[0] if mask else None)

    @classmethod
    def join(cls, batches: Sequence["Batch"]) -> "Batch":
        """Batches end to end. Shorter ones are padded with zeros, which their masks leave out."""
        shared = {name: getattr(batches[0], name) for name in ("axes", "task", "lexicon", "embed")}
        return cls(**shared, **_combined(batches, end_to_end))

    def __len__(self) -> int:
        return len(self.x)

    def __getitem__(self, rows: Tensor | slice) -> Self:
        return self.map(lambda t: t[sent(rows, t.device) if isinstance(rows, Tensor) else rows])

    def to(self, device: torch.device | str) -> Self:
        return self.map(lambda tensor: sent(tensor, device))

    def with_inputs(self, x: Tensor) -> Self:
        return replace(self, x=x)

    def dims(self, letters: str, needed_by: str) -> tuple[int, ...]:
        """The dimensions of `x` that are named by any of `letters`; there may be none."""
        if self.axes is None:
            raise ToughenError(
                f"{needed_by} needs to know what the input's axes are. "
                'Pass axes=, such as "CT", "CHW" or "CTHW" (channels, time, height, width).'
            )
        return tuple(1 + at for at, letter in enumerate(self.axes) if letter in letters)

    def dim(self, letter: str, needed_by: str) -> int:
        """The dimension of `x` that `letter` names."""
        found = self.dims(letter, needed_by)
        if not found:
            raise ToughenError(f"{needed_by} needs an axis {letter}, but the axes are {self.axes}.")
        return found[0]

    @property
    def targets(self) -> Tensor:
        """What the loss trains toward: the soft labels if there are any, and else `y`."""
        return self.y if self.soft is None else self.soft

    @property
    def valid(self) -> Tensor | None:
        """The mask, as booleans that broadcast against `x`."""
        if self.mask is None:
            return None
        mask, shape = self.mask.bool(), self.x.shape
        if mask.ndim == len(shape):
            layouts = [tuple(mask.shape)]
        else:
            layouts = [
                tuple(size if dim in dims else 1 for dim, size in enumerate(shape))
                for dims in self._mask_dims()
                if tuple(shape[dim] for dim in dims) == mask.shape
            ]
        fitting = {
            layout
            for layout in layouts
            if all(size in (1, full) for size, full in zip(layout, shape, strict=True))
        }
        if len(fitting) != 1:
            raise ToughenError(
                f"A mask shaped {tuple(mask.shape)} doesn't fit inputs shaped {tuple(shape)} in "
                "exactly one way; pass axes=, or give the mask as many axes as the inputs."
            )
        return mask.reshape(fitting.pop())

    @property
    def free(self) -> Tensor | None:
        """Where a threat may change `x`, as booleans that broadcast against it."""
        if self.fixed is None:
            return self.valid
        free, valid = along(~self.fixed, self.dim("T", "A fixed step"), self.x), self.valid
        return free if valid is None else free & valid

    def lengths(self, needed_by: str) -> Tensor:
        """The number of time steps in each sample before its padding starts."""
        time, valid = self.dim("T", needed_by), self.valid
        steps = self.x.shape[time]
        if valid is None:
            return torch.full((len(self),), steps, device=self.x.device)
        used = valid.movedim(time, 1).unsqueeze(-1).flatten(2).any(2)
        return (used * torch.arange(1, steps + 1, device=used.device)).amax(1).expand(len(self))

    def _mask_dims(self) -> list[tuple[int, ...]]:
        """The sets of dimensions that a mask with fewer axes than `x` may span."""
        inner = range(1, self.x.ndim)
        if self.axes is None:
            return [(0, dim) for dim in inner] + [(0, *inner[1:])]
        channels = self.dims("C", "A mask")
        return [(0, *self.dims("T", "A mask")), (0, *(d for d in inner if d not in channels))]

    def map(self, change: Callable[[Tensor], Tensor]) -> Self:
        """The batch with each of its tensors changed."""
        return replace(self, **_combined([self], lambda parts: change(parts[0])))

    def _tensors(self) -> list[Tensor]:
        found: list[Tensor] = []
        _combined([self], found.extend)  # type: ignore[arg-type]
        return found

    def map_inputs(self, change: Callable[[Tensor], Tensor]) -> Self:
        """As `map`, but the targets stay as they are, whatever their shape."""
        inputs = replace(self, y=self.x.new_zeros(len(self)), soft=None, truth={})
        return replace(inputs.map(change), y=self.y, soft=self.soft, truth=self.truth)


Batch.__init__ = checked(Batch.__init__)  # type: ignore[method-assign]


def _combined(batches: Sequence[Batch], combine: Callable[[Any], Tensor]) -> dict[str, Any]:
    """Each field that holds tensors, made from the list of those that the batches have there."""
    found: dict[str, Any] = {}
    for name in ("x", "y", "mask", "index", "fixed", "tokens", "soft"):
        parts = [getattr(batch, name) for batch in batches]
        found[name] = None if parts[0] is None else combine(parts)
    for name in ("extras", "augmentation", "truth"):
        parts = [getattr(batch, name) for batch in batches]
        shared = (key for key in parts[0] if all(key in part for part in parts))
        found[name] = {key: combine([part[key] for part in parts]) for key in shared}
    return found


def end_to_end(parts: Sequence[Tensor]) -> Tensor:
    """The rows of all parts, padded with zeros where their shapes differ."""
    if any(part.shape[1:] != parts[0].shape[1:] for part in parts):
        sizes = [max(sizes) for sizes in zip(*(part.shape[1:] for part in parts), strict=True)]
        gaps = ([a - b for a, b in zip(sizes, part.shape[1:], strict=True)] for part in parts)
        parts = [
            torch.nn.functional.pad(part, [n for size in gap[::-1] for n in (0, size)])
            for part, gap in zip(parts, gaps, strict=True)
        ]
    return torch.cat(list(parts))


def sent(tensor: Tensor, device: torch.device | str) -> Tensor:
    """The tensor on `device`. A copy from the host to CUDA needn't wait for earlier kernels.

    MPS has no float64, and gets float32.
    """
    kind = torch.device(device).type
    tensor = tensor.float() if kind == "mps" and tensor.dtype == torch.float64 else tensor
    return tensor.to(device, non_blocking=tensor.is_cpu and kind == "cuda")


@lru_cache(maxsize=64)
def _constant(values: tuple[float, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    with torch.inference_mode(False):
        return torch.tensor(values, dtype=dtype, device=device)


def constant(values: Sequence[float], like: Tensor) -> Tensor:
    """Numbers of the type and on the device of `like`, copied there only once. Don't change it."""
    if type(like) is not Tensor or torch.compiler.is_compiling():
        return like.new_tensor(values)
    return _constant(tuple(values), like.dtype, like.device)


def per_sample(values: Tensor, like: Tensor) -> Tensor:
    """One value per sample, shaped to broadcast against `like`."""
    return values.reshape(-1, *[1] * (like.ndim - 1))


def along(values: Tensor, dim: int, like: Tensor) -> Tensor:
    """Values shaped (K,) or (N, K), laid along dimension `dim` to broadcast against `like`."""
    shape = [1] * like.ndim
    shape[0] = len(values) if values.ndim == 2 else 1
    shape[dim] = values.shape[-1]
    return values.reshape(shape)
