"""Runs cells side by side, each in a process of its own, so that no failure reaches another."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass
from multiprocessing.connection import wait
from pathlib import Path
from typing import Any, Self

import psutil
import torch

from ..progress import Progress
from ..runs.folder import RunFolder
from ..runs.plan import Plan
from ..runs.workflow import carry_out
from .pending import PendingRun, explained


@dataclass(frozen=True)
class CellWorkers:
    """Each of `count` workers has its share of the cores and, in turn, one of the `gpus`.

    Attributes:
        finish: Writes a run's report, which marks it as finished.
    """

    count: int
    cores: int
    gpus: Sequence[str]
    finish: Callable[[Path], object]
    trust: bool = False
    trackers: Sequence[str] = ()

    @classmethod
    def available(cls, count: int | None, finish: Callable[[Path], object], **options: Any) -> Self:
        """By default a worker for each GPU or, without any, for each core."""
        visible = os.getenv("CUDA_VISIBLE_DEVICES")
        found = torch.cuda.device_count()
        gpus = visible.split(",")[:found] if visible else list(map(str, range(found)))
        cores = torch.get_num_threads()
        return cls(count or len(gpus) or cores, cores, gpus, finish, **options)

    @property
    def threads(self) -> int:
        return max(1, self.cores // self.count)

    def fitting(self, tasks: Sequence[PendingRun]) -> int:
        """How many of the workers the memory can hold."""
        peak = max((getattr(task.estimate, "peak_bytes", None) or 1 for task in tasks), default=1)
        room = self.count if self.gpus else int(psutil.virtual_memory().available / peak)
        return max(1, min(self.count, room))

    def run(
        self, tasks: Sequence[PendingRun], most: int
    ) -> Generator[tuple[PendingRun, str | None], None, None]:
        """Yields each task as it ends, with the reason if it failed. `most` run at a time."""
        forks = "forkserver" in multiprocessing.get_all_start_methods()
        context: Any = multiprocessing.get_context("forkserver" if forks else "spawn")
        if forks:
            # A new process then starts from one that has imported these, and not from nothing.
            # Any optimiser imports torch._dynamo, which takes seconds.
            context.set_forkserver_preload([__name__, self.finish.__module__, "torch._dynamo"])
        # All of one seed first, so that a study that is cut short has a whole table.
        seeds = [task.cell.seed for task in tasks]
        waiting = sorted(tasks, key=lambda task: seeds.index(task.cell.seed))
        free, busy = list(range(most)), dict[int, Any]()
        try:
            while waiting or busy:
                while waiting and free:
                    task, slot, reasons = waiting.pop(0), free.pop(0), context.SimpleQueue()
                    arguments = (task, slot, dict(os.environ), reasons)
                    process = context.Process(target=self._work, args=arguments)
                    process.start()
                    busy[process.sentinel] = process, task, slot, reasons
                process, task, slot, reasons = busy.pop(wait(list(busy))[0])  # type: ignore[arg-type]
                process.join()
                free.append(slot)
                yield task, _exit_reason(process.exitcode) if reasons.empty() else reasons.get()
        finally:
            for process, *_ in busy.values():
                process.kill()
                process.join()

    def _work(self, task: PendingRun, slot: int, environment: dict[str, str], reasons: Any) -> None:
        signal.signal(signal.SIGINT, signal.SIG_IGN)
        threading.Thread(target=_end_with_parent, daemon=True).start()
        os.environ.update(environment)
        if self.gpus:
            os.environ["CUDA_VISIBLE_DEVICES"] = self.gpus[slot % len(self.gpus)]
        torch.set_num_threads(self.threads)
        try:
            plan = Plan.of(task.document, Progress())
            carry_out(plan, RunFolder(task.path), Progress(), self.trust, self.trackers)
            self.finish(task.path)
        except Exception as error:
            # More might fill the pipe, and then the process would never end.
            reasons.put(explained(error)[:1000])


def _end_with_parent() -> None:
    """An orphan would hold its cell's lock against the resumed study."""
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _exit_reason(code: int) -> str | None:
    if code == -getattr(signal, "SIGKILL", 9):
        return "Its process was killed, perhaps for want of memory; try fewer --workers."
    return f"Its process ended with the code {code}." if code else None
