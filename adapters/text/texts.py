"""Samples of tokens, padded only as far as each batch needs."""

from collections.abc import Hashable, Iterable, Sequence
from typing import Self

import numpy as np
import torch
from torch import Tensor

from toughen.core import Batch, Samples

from ..shared.manifest.sources import linked
from .encoder import Encoder
from .words import Words

ENCODED_TOGETHER = 1024


class Texts(Samples):
    """Batches hold ids shaped (N, T), with zeros as padding. `truncated` counts the cut texts."""

    lengths: Tensor

    def __init__(
        self,
        encoder: Encoder,
        tokens: Iterable[tuple[Sequence[int], Sequence[int]]],
        labels: Sequence[int],
        groups: Sequence[Hashable | None] | None = None,
    ) -> None:
        """`tokens` are each sample's ids and their types."""
        # A text may be all control characters, and a model needs at least one step.
        rows = [np.array(row if row[0] else ([encoder.pad], [0]), np.int32) for row in tokens]
        self.tokens = torch.from_numpy(np.concatenate(rows, axis=1))
        self.lengths = torch.tensor([row.shape[1] for row in rows])
        self.starts = self.lengths.cumsum(0) - self.lengths
        self.labels, self.typed, self.truncated = torch.tensor(labels), encoder.typed, 0
        self.special = torch.tensor(encoder.special, dtype=torch.long)
        self.groups = linked([row.tobytes() for row in rows], groups or [None] * len(rows))

    @classmethod
    def of(
        cls,
        encoder: Encoder,
        samples: Sequence[tuple[str, ...]],
        labels: Sequence[int],
        groups: Sequence[Hashable | None] | None = None,
    ) -> Self:
        cut = []

        def tokens() -> Iterable[tuple[Sequence[int], Sequence[int]]]:
            for first in range(0, len(samples), ENCODED_TOGETHER):
                for encoding in encoder.encode(samples[first : first + ENCODED_TOGETHER]):
                    cut.append(bool(encoding.overflowing))
                    yield encoding.ids, encoding.type_ids

        texts = cls(encoder, tokens(), labels, groups)
        texts.lexicon, texts.truncated = Words(encoder, samples), sum(cut)
        return texts

    def batch(self, rows: Tensor) -> Batch:
        steps = torch.arange(int(self.lengths[rows].max()))
        mask = steps < self.lengths[rows, None]
        ids, types = self.tokens[:, (self.starts[rows, None] + steps) * mask].long() * mask
        extras = {"token_type_ids": types} if self.typed else {}
        fixed = torch.isin(ids, self.special) & mask
        return Batch(
            ids, self.labels[rows], mask, rows, "T", extras, fixed=fixed, lexicon=self.lexicon
        )

    def truncation(self, part: str, limit: int) -> list[str]:
        if not self.truncated:
            return []
        return [f"{self.truncated:,} of the {len(self):,} {part} were cut to {limit} tokens."]
