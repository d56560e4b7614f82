"""`toughen compare`, and the table that it shares with a study."""

import hashlib
from collections.abc import Sequence
from pathlib import Path

from toughen.core.errors import ToughenError
from toughen.core.runs.folder import RunFolder
from toughen.core.studies.comparison import Comparison
from toughen.reports import tables
from toughen.reports.study import write_comparison

from .display import console, number_table, printable


def compare_runs(runs: Sequence[Path], out: Path | None) -> None:
    if len(runs) < 2:
        raise ToughenError("Give two run folders or more; each is set against the first.")
    folders = [RunFolder(run) for run in runs]
    key = hashlib.sha256(ascii([folder.path.resolve() for folder in folders]).encode()).hexdigest()
    place = RunFolder(out or Path("runs") / f"compare-{key[:6]}").path
    comparison = Comparison.of_runs(folders, place)
    page = write_comparison(comparison, place)
    show_rows(comparison)
    print(printable(f"Report: {page}"))


def show_rows(comparison: Comparison) -> None:
    shown = [0, 1, 2, 3, 4, 6, 7, 9] if comparison.is_study else [1, 3, 4, 5, 6, 9]
    headings = [tables.HEADINGS[column] for column in shown]
    table = number_table(headings if comparison.is_study else ["run", *headings[1:]], [])
    for row, cells in zip(comparison.rows, tables.in_words(comparison), strict=True):
        cells[shown[0]] += f" ({tables.terms(row).headline})" if row.task else ""
        table.add_row(*(printable(cells[column]) for column in shown))
    console().print(table)
    for recipe in comparison.recipes:
        if unequal := comparison.inequalities(recipe):
            print(printable(f"{recipe}: {unequal}" if recipe else unequal))
