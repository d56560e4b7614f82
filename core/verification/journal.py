"""Keeps the outcome of each costly attempt, so that a later command needn't repeat it."""

import hashlib
import json
import math
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from .reasons import Reason


class Attempt(NamedTuple):
    """What one stage made of one sample.

    Attributes:
        lowest: The lowest bound of the specification's rows. Above 0 it is a proof.
        reason: Why the sample stays open, if it does.
        counterexample: The elements of an input that violates the specification.
    """

    stage: str
    lowest: float = -math.inf
    seconds: float = 0.0
    reason: Reason | None = None
    counterexample: list[float] | None = None

    @property
    def proved(self) -> bool:
        return self.lowest > 0 and self.reason is None and self.counterexample is None


class Journal:
    """A line for each attempt, in a file for each process. Without a folder it keeps nothing."""

    def __init__(self, folder: Path | None, rank: int) -> None:
        self.path = folder and folder / f"proofs-{rank}.jsonl"
        self.earlier = dict[str, Attempt]()
        for path in folder.glob("proofs-*.jsonl") if folder else ():
            for line in path.read_bytes().splitlines():
                with suppress(ValueError, TypeError):  # A line that was cut short.
                    key, *values = json.loads(line)
                    self.earlier[key] = Attempt(*values)

    def add(self, key: str, attempt: Attempt) -> None:
        if self.path is not None:
            # A full disk costs only the means to resume.
            with suppress(OSError):
                self.path.parent.mkdir(parents=True, exist_ok=True)
                with self.path.open("a", encoding="utf-8") as file:
                    file.write(f"\n{json.dumps([key, *attempt])}")


def digest(context: object, tensors: Iterable[Tensor]) -> str:
    found = hashlib.sha256(repr(context).encode())
    for tensor in tensors:
        found.update(repr((tensor.shape, tensor.dtype)).encode())
        flat = torch.empty(tensor.numel(), dtype=tensor.dtype).copy_(tensor.detach().flatten())
        found.update(flat.view(torch.uint8).numpy().tobytes())
    return found.hexdigest()[:32]
