"""The ONNX operators that can be run in torch. `base` says how one is written."""

from types import MappingProxyType

from . import (
    elementwise,
    estimators,
    fused,
    quantised,
    recurrent,
    reductions,
    resizing,
    shapes,
    spectra,
    windows,
)
from .base import Operators

DOMAINS = ("", "ai.onnx", "ai.onnx.ml", "com.microsoft")
KINDS = (
    elementwise,
    shapes,
    reductions,
    windows,
    resizing,
    spectra,
    recurrent,
    fused,
    quantised,
    estimators,
)
# By name, with the domain before it where two domains use one name.
OPERATORS: Operators = MappingProxyType(
    {name: function for kind in KINDS for name, function in kind.OPERATORS.items()}
)
