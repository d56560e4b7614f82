"""An ONNX file as a function from one flat vector to another, which is how VNN-LIB sees it."""

import gzip
import math
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from ...errors import ToughenError
from .declared import model_of
from .network import Network
from .operators.base import Unsupported
from .ports import Ports
from .runtime import session_of

MOST_BYTES = 2**28


class FlatOnnx(nn.Module):
    """Takes a batch of one row: all inputs in their order, with 1 for each open size.

    `forward` runs in torch, and gives all outputs in a row likewise. `answer` runs in onnxruntime.
    """

    def __init__(self, path: Path) -> None:
        super().__init__()
        self.session = _opened(path)
        ports = Ports(self.session.get_inputs())
        self.shapes = {name: [n or 1 for n in shape] for name, shape in ports.shapes.items()}
        self.sizes = [math.prod(shape) for shape in self.shapes.values()]
        outputs = [port.name for port in self.session.get_outputs()]
        try:
            self.network = Network(model_of(self.session, weights=True), [*self.shapes], outputs)
        except Unsupported as error:
            raise ToughenError(f"{path} can't be bounded, because {error}.") from error
        kinds = {*ports.types.values()}
        if self.network.rounds or kinds not in ({"float32"}, {"float64"}):
            raise ToughenError(
                f"{path} can't be bounded, because it is quantised, runs in half precision or "
                "takes whole numbers. Export it in float32."
            )
        self.dtype: torch.dtype = getattr(torch, kinds.pop())
        self.eval()

    def forward(self, x: Tensor) -> Tensor:
        try:
            found = self.network(self._feed(x))
        except Unsupported as error:
            raise ToughenError(f"The network can't be bounded, because {error}.") from error
        rows = [output.reshape(1, -1) for output in found]
        return torch.cat(rows, 1) if len(rows) > 1 else rows[0]

    def answer(self, x: Tensor) -> Tensor:
        feed = {name: part.numpy() for name, part in self._feed(x.cpu()).items()}
        try:
            found = self.session.run(None, feed)
        except Exception as error:  # The runtime has a class of its own for each cause.
            raise ToughenError(f"onnxruntime can't run the network: {error}") from error
        return torch.from_numpy(np.concatenate([np.ravel(output) for output in found]))

    def _feed(self, x: Tensor) -> dict[str, Tensor]:
        parts = x.split(self.sizes, 1) if len(self.sizes) > 1 else [x]
        pairs = zip(self.shapes.items(), parts, strict=True)
        return {name: part.reshape(shape) for (name, shape), part in pairs}


def _opened(path: Path) -> Any:
    model: Path | bytes = path
    if path.suffix == ".gz":
        try:
            with gzip.open(path) as file:
                model = file.read(MOST_BYTES + 1)
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise ToughenError(f"{path} is damaged: {error}.") from error
    if (len(model) if isinstance(model, bytes) else path.stat().st_size) > MOST_BYTES:
        raise ToughenError(f"{path} is too large to bound: it has over {MOST_BYTES >> 20} MB.")
    try:
        return session_of(model)
    except ToughenError:
        raise
    except Exception as error:  # The runtime has a class of its own for each cause.
        raise ToughenError(f"onnxruntime can't read {path}: {error}") from error
