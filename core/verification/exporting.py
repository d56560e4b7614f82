"""Exports a model's graph with torch.export, or says why there is none."""

import io
import logging
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stderr
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import ToughenError, is_out_of_memory
from ..models.calling import as_outputs, call
from ..models.modes import evaluating
from ..runtime.precision import autocast


class _Called(nn.Module):
    def __init__(self, model: nn.Module, names: list[str]) -> None:
        super().__init__()
        self.model, self.names = model, names

    def forward(self, x: Tensor, *others: Tensor) -> Tensor:
        extras = dict(zip(self.names, others, strict=True))
        return as_outputs(call(self.model, x.clone(), extras.pop("mask", None), extras), 1)


def exported(model: nn.Module, x: Tensor, others: Mapping[str, Tensor]) -> Any:
    """Without in-place operations, so that each value has a node of its own."""
    if any(isinstance(module, torch.jit.ScriptModule) for module in model.modules()):
        raise ToughenError(
            "A TorchScript module can't be bounded; give a pt2 file, or its class and weights."
        )
    try:
        with evaluating(model), torch.no_grad(), autocast(x.device, False), _quiet():
            called, inputs = _Called(model, list(others)), (x, *others.values())
            return torch.export.export(called, inputs, strict=False).run_decompositions({})
    except ToughenError:
        raise
    except Exception as error:  # The exporter raises many kinds.
        if is_out_of_memory(error):
            raise
        cause = next(iter(str(error).strip().splitlines()), type(error).__name__)[:200]
        if "data-dependent" in str(error):
            cause = "its forward branches on the values of a tensor"
        raise ToughenError(
            f"The model can't be bounded, because torch.export gives no graph of it: "
            f"{cause.rstrip('.')}. Write its forward in torch operations alone, or attack it with "
            "the suite fast."
        ) from error


@contextmanager
def _quiet() -> Iterator[None]:
    """When it fails, the exporter prints the graph so far."""
    level = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with warnings.catch_warnings(action="ignore"), redirect_stderr(io.StringIO()):
            yield
    finally:
        logging.disable(level)
