"""Runs a study, and tells how it stands."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

import torch

from toughen.core.errors import ToughenError
from toughen.core.evaluation.display import wording
from toughen.core.runs import tracking
from toughen.core.runtime import distributed
from toughen.core.studies.comparison import Comparison
from toughen.core.studies.folder import StudyFolder
from toughen.core.studies.grid import StudyGrid
from toughen.core.studies.pending import Pending, PendingRun
from toughen.core.studies.workers import CellWorkers
from toughen.reports import write_report, write_study_report

from .check import PASSES
from .compare import show_rows
from .display import Display, console, number_table, printable


def run_study(
    study: str,
    overrides: Sequence[str],
    out: Path | None,
    count: int | None,
    only_estimate: bool,
    trust: bool,
    trackers: Sequence[str],
) -> bool:
    """Returns whether no cell failed, or is bound to."""
    if distributed.state().num_processes > 1:
        raise ToughenError("A study starts its own processes; run it without a launcher.")
    tracking.check(trackers)
    grid = StudyGrid.read(study, overrides, trust)
    folder = StudyFolder(out or Path("runs") / Path(study).stem)
    workers = CellWorkers.available(count, write_report, trust=trust, trackers=trackers)
    with Display() as display:
        torch.set_num_threads(workers.threads)
        try:
            pending = Pending.of(grid, folder, display)
        finally:
            torch.set_num_threads(workers.cores)
            torch.cuda.empty_cache()
    most = count or workers.fitting(pending.tasks)
    _show_costs(pending, most)
    if only_estimate:
        return not any(isinstance(task.estimate, str) for task in pending.tasks)
    failures: dict[Path, str] = {}
    with folder.locked(), Display() as display, closing(workers.run(pending.tasks, most)) as ended:
        folder.write_index(grid, pending.places, failures)
        display.start("Running the cells", len(pending.tasks))
        for task, failure in ended:
            if failure is not None:
                failures[task.path] = failure
                folder.write_index(grid, pending.places, failures)
            display.say(f"{task.cell}: {'done' if failure is None else f'failed. {failure}'}")
            display.advance(1)
    _show_results(folder, len(failures))
    return not failures


def _show_costs(pending: Pending, workers: int) -> None:
    table = number_table(["recipe", "method"], ["to run", "training, each", "suite fast, each ε"])
    groups: dict[tuple[str, str], list[PendingRun]] = {}
    for task in pending.tasks:
        groups.setdefault(task.cell[:2], []).append(task)
    seconds, failing = [], []
    for labels, tasks in groups.items():
        if isinstance(estimate := tasks[0].estimate, str):
            failing.append(f"{', '.join(labels)} fails in its first steps: {estimate}")
            continue
        seconds += [estimate.training_seconds] * len(tasks)
        attack = " to ".join(wording.duration(n * estimate.gradient_seconds) for n in PASSES)
        times = wording.duration(estimate.training_seconds), attack
        table.add_row(*map(printable, labels), str(len(tasks)), *times)
    runs = len(set(pending.places.values()))
    summary = f"{runs - len(pending.tasks)} of {runs} runs are finished."
    if seconds:
        console().print(table)
        least = wording.duration(max(sum(seconds) / workers, *seconds))
        summary += f" With {workers} at a time, those in the table take about {least} to train."
    print(printable("\n".join([summary, *failing])), flush=True)


def _show_results(folder: StudyFolder, failed: int) -> None:
    page = write_study_report(folder.path)
    show_rows(Comparison.of(folder))
    if failed:
        print(f"Runs that failed: {failed}. Repeat the command to try them again.")
    print(printable(f"Report: {page}"))
