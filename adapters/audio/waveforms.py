"""Decoded recordings as samples."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from toughen.core import Batch, Samples

from ..shared.files.cache import Decoded, fingerprints

# Batches come in few lengths, since a convolution is prepared anew for each shape.
PADDED_TO = 512


class Waveforms(Samples):
    """Batches shaped (N, steps), with a mask. Only a batch is ever in memory.

    Args:
        most: The steps to keep of each recording.
    """

    lengths: Tensor

    def __init__(
        self, files: Sequence[Decoded], labels: Sequence[int], groups: Tensor | None, most: int
    ) -> None:
        self.files, self.labels, self.groups = files, torch.tensor(labels), groups
        self.lengths = torch.tensor([len(file.array()) for file in files]).clamp_max(most)

    def batch(self, rows: Tensor) -> Batch:
        lengths = self.lengths[rows]
        x = np.zeros((len(rows), -(-int(lengths.max()) // PADDED_TO) * PADDED_TO), np.float32)
        for wave, row, length in zip(x, rows.tolist(), lengths.tolist(), strict=True):
            wave[:length] = self.files[row].array()[:length]
        mask = torch.arange(x.shape[1]) < lengths[:, None]
        return Batch(torch.from_numpy(x), self.labels[rows], mask, rows, "T")

    def fingerprints(self) -> Tensor:
        return fingerprints(file.sha256 for file in self.files)

    def origins(self) -> Tensor:
        return fingerprints(file.origin for file in self.files)
