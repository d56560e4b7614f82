"""Threads that each compute on one core. torch lets go of the GIL inside its operators."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

import torch

from ..intervals import unwarned

MOST_WORKERS = 16

Given = TypeVar("Given")
Result = TypeVar("Result")


@dataclass
class Lanes:
    """
    Attributes:
        count: How many of the threads its holder may keep busy at present.
        deadline: By `time.monotonic`, when its holder's time is up. Long steps are then cut short.
    """

    threads: ThreadPoolExecutor
    count: int
    deadline: float = torch.inf

    def map(self, function: Callable[[Given], Result], items: Iterable[Given]) -> list[Result]:
        """For at most `count` items."""
        return list(self.threads.map(function, items) if self.count > 1 else map(function, items))


def usual_workers(device: torch.device) -> int:
    return min(torch.get_num_threads(), MOST_WORKERS) if device.type == "cpu" else 1


@contextmanager
def started(workers: int) -> Iterator[Lanes]:
    """There are twice as many threads as workers, since a search waits for its own lanes."""

    def prepare() -> None:
        torch.set_grad_enabled(False)
        torch.set_num_threads(1)

    before = torch.get_num_threads()
    try:
        with (
            unwarned(),
            torch.no_grad(),
            ThreadPoolExecutor(2 * workers, "proofs", prepare) as pool,
        ):
            yield Lanes(pool, workers)
    finally:
        torch.set_num_threads(before)
