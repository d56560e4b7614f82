"""The range and the channel order that an ONNX file's metadata declares for its pixels."""

from collections.abc import Mapping
from types import MappingProxyType

import torch
from torch import Tensor

from ..endpoints import as_array

# By NominalPixelRange, the values of black and of white.
RANGES = MappingProxyType(
    {
        "nominalrange_0_255": (0, 255),
        "nominalrange_16_235": (16, 235),
        "normalized_0_1": (0, 1),
        "normalized_1_1": (-1, 1),
    }
)


class PixelFormat:
    """Converts RGB pixels from 0 to 1. Samples in another range are taken as converted already.

    Attributes:
        applies: Whether samples are converted. The first batch settles it.
    """

    def __init__(self, metadata: Mapping[str, str], is_float: bool) -> None:
        entries = {key.rpartition(".")[2].lower(): value.lower() for key, value in metadata.items()}
        # The range of an input of whole numbers follows from its type.
        named = entries.get("nominalpixelrange", "") if is_float else ""
        self.black, self.white = RANGES.get(named, (0, 1))
        self.is_bgr = entries.get("bitmappixelformat") == "bgr8"
        self.applies = None if self.is_bgr or (self.black, self.white) != (0, 1) else False

    def converted(self, x: Tensor) -> Tensor:
        """`x` has the file's layout, with its channels first or last."""
        if self.applies is None:
            values = as_array(x)
            self.applies = bool(values.min() >= 0 and values.max() <= 1)
        if not self.applies:
            return x
        channels = [axis for axis in (1, -1) if x.shape[axis] == 3]
        if self.is_bgr and channels:
            x = torch.cat(x.split(1, channels[0])[::-1], channels[0])
        return x * (self.white - self.black) + self.black
