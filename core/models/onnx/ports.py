"""The inputs that an ONNX file declares, and how samples are given to them."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ...errors import ToughenError, listing
from ..endpoints import as_array
from ..layouts import Shape, laid_out, sizes_of
from .pixels import PixelFormat

Feed = dict[str, Tensor]
# An input of such a type holds levels of a quantity. Wider whole numbers are the ids of tokens.
LEVELS = ("uint8", "int8", "int16")


class Ports:
    """The first input is the one under attack, unless each input is one column of a table.

    Attributes:
        types: By name, the type of each input, as NumPy calls it.
        columns: The inputs' names, if each is a column.
        whole: Whether the first input takes the ids of tokens, or strings.
        batch: The size of a batch, if the file fixes it.
        gain: What samples are multiplied by, for an input of levels. The first batch settles it.
    """

    def __init__(self, inputs: Sequence[Any], metadata: Mapping[str, str] | None = None) -> None:
        self.shapes = {port.name: sizes_of(port.shape) for port in inputs}
        self.types = {port.name: _type_of(port) for port in inputs}
        self.first, *self.others = self.shapes
        is_table = all(shape and shape[1:] in ((), (1,)) for shape in self.shapes.values())
        self.columns = list(self.shapes) if self.others and is_table else None
        kind = self.types[self.first]
        self.whole = not (self.columns or kind.startswith("float") or kind in LEVELS)
        self.batch = (self.shapes[self.first] or [None])[0]
        self.gain: float | None = None if kind in LEVELS and not self.columns else 1
        self.pixels = PixelFormat(metadata or {}, kind.startswith("float"))

    @property
    def shape(self) -> Shape:
        """That of a batch of samples. It is empty if the file doesn't declare it."""
        return (self.batch, len(self.columns)) if self.columns else self.shapes[self.first]

    @property
    def rounds(self) -> bool:
        """Whether samples lose precision on their way in."""
        kinds = {self.types[name] for name in self.columns or [self.first]}
        return not (self.whole or kinds <= {"float32", "float64"})

    def feed(self, x: Tensor, extras: Mapping[str, Tensor]) -> Feed:
        """A tensor for each input. Those that come from `x` keep its type and its gradient."""
        if self.columns and not extras.keys() >= set(self.others):
            return self._by_column(x.flatten(1), self.columns)
        mask = extras.get("mask")
        if mask is None:
            mask = torch.ones(len(x), x.shape[-1], dtype=torch.bool, device=x.device)
        offered = {"attention_mask": mask, "mask": mask, **extras}
        if missing := [name for name in self.others if name not in offered]:
            raise ToughenError(f"The ONNX model also needs {listing(missing)}; give it as extras.")
        others = {name: _cast(offered[name], self.types[name]) for name in self.others}
        x = self.pixels.converted(laid_out(x, self.shapes[self.first][1:]))
        return {self.first: self._in_levels(x), **others}

    def arrays(self, feed: Feed) -> dict[str, np.ndarray]:
        """The feed in the declared types. A value that the file doesn't declare stays as it is."""
        return {name: _typed(as_array(value), self.types.get(name)) for name, value in feed.items()}

    def by_name(self, frame: Any) -> dict[str, np.ndarray]:
        """Each column of a data frame as the input in its place. A gap among words is empty."""
        found = {}
        for at, (name, kind) in enumerate(self.types.items()):
            cells = frame.iloc[:, at].astype(object)
            is_words = kind == "string"
            values = (
                cells.fillna("").map(str).to_numpy(object) if is_words else cells.to_numpy(float)
            )
            values = values if is_words else _typed(values, kind)
            found[name] = values.reshape(-1, *self.shapes[name][1:])
        return found

    def _by_column(self, table: Tensor, columns: Sequence[str]) -> Feed:
        if words := [name for name in columns if self.types[name] == "string"]:
            raise ToughenError(
                f"The ONNX model takes strings in {listing(words)}, but these samples are numbers. "
                "Give it a data frame with those columns."
            )
        if table.shape[1] != len(columns):
            raise ToughenError(
                f"The ONNX model has {len(columns)} inputs, {listing(columns)}, but these samples "
                f"have {table.shape[1]} values. Give it a table with those columns."
            )
        parts = zip(columns, table.unbind(1), strict=True)
        return {name: part.reshape(-1, *self.shapes[name][1:]) for name, part in parts}  # type: ignore[arg-type]

    def _in_levels(self, x: Tensor) -> Tensor:
        """Samples that lie within ±1 are spread over the type's range."""
        if self.gain is None:
            values = as_array(x)
            is_unit = np.abs(values).max() <= 1 and (values.ndim > 2 or (values % 1).any())
            self.gain = np.iinfo(self.types[self.first]).max if is_unit else 1
        return x if self.gain == 1 else x * self.gain


def _type_of(port: Any) -> str:
    kind = port.type.removeprefix("tensor(").removesuffix(")")
    return {"float": "float32", "double": "float64"}.get(kind, kind)


def _cast(value: Tensor, kind: str) -> Tensor:
    if kind.startswith("float"):
        return value if value.is_floating_point() else value.float()
    return value.to(getattr(torch, kind))


def _typed(values: np.ndarray, kind: str | None) -> np.ndarray:
    if values.dtype.kind == "f" and kind and "int" in kind:
        limits = np.iinfo(kind)
        values = np.nan_to_num(values).round().clip(limits.min, limits.max)
    return np.ascontiguousarray(values, kind)
