"""Opens an ONNX file as a model."""

from collections.abc import Sequence
from typing import Any

from torch import nn

from ..black_box import BlackBox


def open_onnx(session: Any, *, output: str | None, class_names: Sequence[Any] | None) -> nn.Module:
    return BlackBox(session, class_names=class_names)
