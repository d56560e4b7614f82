"""Several processes, as `torchrun` or `accelerate launch` starts them. One is the usual case."""

import os
from collections.abc import Callable
from datetime import timedelta
from typing import Any, NamedTuple, TypeVar

import torch
from accelerate import PartialState
from accelerate.state import is_initialized
from accelerate.utils import broadcast_object_list, gather_object, parse_flag_from_env

from ..errors import ToughenError

Value = TypeVar("Value")

# A process that has finished its share of an evaluation waits for the slowest.
TIMEOUT = timedelta(days=1)
# What torchrun and the MPI launchers set.
LAUNCHED = ("LOCAL_RANK", "WORLD_SIZE", "PMI_SIZE", "OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE")


class Process(NamedTuple):
    device: torch.device
    process_index: int = 0
    num_processes: int = 1


def state() -> Process:
    """Accelerate's state is global, so it is read if it exists, and made only under a launcher."""
    cpu = not torch.cuda.is_available() or parse_flag_from_env("ACCELERATE_USE_CPU")
    if not is_initialized() and not any(name in os.environ for name in LAUNCHED):
        return Process(torch.device(os.getenv("ACCELERATE_TORCH_DEVICE", "cpu" if cpu else "cuda")))
    # Without `cpu`, Accelerate would take each process on a CPU for the only one.
    shared = PartialState(cpu=cpu, timeout=TIMEOUT)
    return Process(shared.device, shared.process_index, shared.num_processes)


def is_first() -> bool:
    return state().process_index == 0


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
    return list(gather_object([value])) if state().num_processes > 1 else [value]
