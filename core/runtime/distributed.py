"""Several processes, as `torchrun` or `accelerate launch` starts them. One is the usual case."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar

import torch
from accelerate import PartialState
from accelerate.utils import broadcast_object_list, gather_object

from ..errors import ToughenError

Value = TypeVar("Value")

# A process that has finished its share of an evaluation waits for the slowest.
PATIENCE = timedelta(days=1)


def state() -> Any:
    """Without `cpu`, Accelerate would take each process on a CPU for the only one."""
    return PartialState(cpu=not torch.cuda.is_available(), timeout=PATIENCE)


def is_first() -> bool:
    return bool(state().is_main_process)


def on_first(work: Callable[[], Value]) -> Value:
    """The first process does the work. All wait for it, and get its value or its ToughenError."""
    if state().num_processes == 1:
        return work()
    try:
        outcome: Any = work() if is_first() else None
    except ToughenError as error:
        outcome = error
    (outcome,) = broadcast_object_list([outcome])
    if isinstance(outcome, ToughenError):
        raise outcome
    return outcome


def from_each(value: Value) -> list[Value]:
    return list(gather_object([value]))
