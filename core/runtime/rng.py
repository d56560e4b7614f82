"""Random draws for attacks."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from ..batch import Batch

# The constants of the SplitMix64 generator (Steele et al., 2014), as signed 64-bit integers.
_GAMMA = 0x9E3779B97F4A7C15 - 2**64
_ROUNDS = ((30, 0xBF58476D1CE4E5B9 - 2**64), (27, 0x94D049BB133111EB - 2**64))


@dataclass(frozen=True)
class Noise:
    """A source of draws with a row per sample.

    Without keys it uses torch's global generator, as training does. With keys, each value is a
    hash of the sample's key and of its position, so neither the batch nor its padding changes it.
    A keyed source repeats itself: `fork` it for every fresh draw.
    """

    keys: Tensor | None = None

    @classmethod
    def keyed(cls, seed: int, batch: Batch) -> "Noise":
        index = torch.arange(len(batch)) if batch.index is None else batch.index
        return cls(_mix(index.to(batch.x.device) * _GAMMA)).fork(seed)

    def fork(self, *tags: object) -> "Noise":
        """An independent source for each distinct `tags`."""
        if self.keys is None:
            return self
        return replace(self, keys=_mix(self.keys + zlib.crc32(repr(tags).encode())))

    def salted(self, salt: Tensor) -> "Noise":
        """An independent source for each distinct integer in `salt`, which has one per sample."""
        return self if self.keys is None else replace(self, keys=_mix(self.keys + salt * _GAMMA))

    def __getitem__(self, rows: Tensor) -> "Noise":
        return self if self.keys is None else replace(self, keys=self.keys[rows])

    def uniform(self, like: Tensor, shape: Sequence[int] | None = None) -> Tensor:
        """Draws on (0, 1) shaped as `like`, or with `shape` for each of its rows."""
        shape = like.shape[1:] if shape is None else shape
        if self.keys is None:
            return torch.rand(len(like), *shape, dtype=like.dtype, device=like.device)
        state = self.keys
        for size in shape:
            steps = torch.arange(1, size + 1, device=state.device) * _GAMMA
            state = _mix(state.unsqueeze(-1) + steps)
        return (_shift(state, 41).to(like.dtype) + 0.5) / 2**23

    def normal(self, like: Tensor) -> Tensor:
        if self.keys is None:
            return torch.randn_like(like)
        return torch.special.ndtri(self.uniform(like))

    def generators(self, like: Tensor) -> list[torch.Generator | None]:
        """One of torch's for each row, for other distributions or for very many draws."""
        if self.keys is None:
            return [None] * len(like)
        return [torch.Generator(like.device).manual_seed(key) for key in self.keys.tolist()]


def _shift(state: Tensor, bits: int) -> Tensor:
    """A right shift that brings in zeros, which signed integers lack."""
    return (state >> bits) & (2 ** (64 - bits) - 1)


def _mix(state: Tensor) -> Tensor:
    for bits, multiplier in _ROUNDS:
        state = (state ^ _shift(state, bits)) * multiplier
    return state ^ _shift(state, 31)
