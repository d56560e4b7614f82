"""Solver processes, which unlike threads can be held to a time and a size."""

import os
import pickle
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from subprocess import DEVNULL, PIPE
from typing import Any

import numpy as np
import psutil

from ..errors import ToughenError

# For all of them together. One that has just started takes under 100 MB.
MOST_BYTES = 2 * 10**9
MOST_WORKERS = 16
# HiGHS looks at its clock only now and then.
GRACE_SECONDS = 2.0

# Whether the program is surely infeasible, and else a solution if one was found.
Answer = tuple[bool, np.ndarray | None]


def cores() -> int:
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(usable or 1, MOST_WORKERS)


class SolverPool:
    """Each thread borrows a process, which is started when none is idle."""

    def __init__(self) -> None:
        self.all: list[psutil.Popen] = []
        self.idle: list[psutil.Popen] = []
        self.lock, self.closed = threading.Lock(), False

    @contextmanager
    def borrowed(self) -> Iterator[Callable[[dict[str, Any]], Answer]]:
        with self.lock:
            process = self.idle.pop() if self.idle else None
        process = process or self._started()
        yield partial(self._ask, process)
        with self.lock:
            if process.poll() is None:
                self.idle.append(process)

    def close(self) -> None:
        with self.lock:
            self.closed = True
            for process in self.all:
                _end(process)
                for pipe in (process.stdin, process.stdout):
                    with suppress(OSError):
                        pipe.close()

    def _started(self) -> psutil.Popen:
        command = [sys.executable, "-P", str(Path(__file__).with_name("solver.py"))]
        pipes: dict[str, Any] = {"stdin": PIPE, "stdout": PIPE, "stderr": DEVNULL}
        threads = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
        try:
            with self.lock:
                if self.closed:
                    raise EOFError
                self.all.append(process := psutil.Popen(command, env=os.environ | threads, **pipes))
            pickle.load(process.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError) as error:
            raise ToughenError(
                f"The solver didn't start; `{' '.join(command)}` shows why. Reinstall scipy, or "
                "leave out the exact search with the suite's seconds=0."
            ) from error
        return process

    def _ask(self, process: psutil.Popen, question: dict[str, Any]) -> Answer:
        """A process that overruns or dies has no answer."""
        answered = threading.Event()
        deadline = time.monotonic() + question["seconds"] + GRACE_SECONDS
        threading.Thread(
            target=self._watch, args=(process, deadline, answered), daemon=True
        ).start()
        try:
            pickle.dump(question, process.stdin)
            process.stdin.flush()
            return pickle.load(process.stdout)
        except (OSError, EOFError, ValueError, pickle.UnpicklingError):
            _end(process)
            return False, None
        finally:
            answered.set()

    def _watch(self, process: psutil.Popen, deadline: float, answered: threading.Event) -> None:
        while not answered.wait(0.2):
            sizes = {other.pid: _bytes(other) for other in list(self.all)}
            swollen = sum(sizes.values()) > MOST_BYTES and sizes[process.pid] == max(sizes.values())
            if swollen or time.monotonic() > deadline:
                _end(process)
                return


def _bytes(process: psutil.Popen) -> int:
    with suppress(psutil.Error):
        return process.memory_info().rss if process.poll() is None else 0
    return 0


def _end(process: psutil.Popen) -> None:
    with suppress(psutil.Error):
        process.kill()
    with suppress(psutil.Error):
        process.wait()
