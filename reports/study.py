"""The report of a study or a comparison, and its tables for other programs."""

from pathlib import Path

from toughen.core.evaluation.display.style import styled
from toughen.core.runs.folder import exclusively
from toughen.core.runtime.files import write_text
from toughen.core.studies.comparison import Comparison
from toughen.core.studies.folder import StudyFolder

from . import overlays, tables
from .rendering import render

PAGE, MARKER = "report.html", ".comparison"


def write_study_report(study: str | Path) -> Path:
    """Write a study folder's `report.html` and tables from its finished cells. Returns the page."""
    folder = StudyFolder(study)
    files = _files(Comparison.of(folder), folder.path)
    with folder.locked():
        for name, text in files.items():
            write_text(folder.path / name, text)
    return folder.report_file


def write_comparison(comparison: Comparison, folder: Path) -> Path:
    """Likewise for runs that are set side by side. It replaces only an earlier comparison."""
    with exclusively(folder, folder / MARKER, "comparison"):
        for name, text in {MARKER: "", **_files(comparison, folder)}.items():
            write_text(folder / name, text)
    return folder / PAGE


def _files(comparison: Comparison, folder: Path) -> dict[str, str]:
    with styled():
        page = render(
            "study.html",
            name=folder.resolve().name,
            comparison=comparison,
            tables=tables,
            figures={recipe: overlays.figures(rows) for recipe, rows in comparison.recipes.items()},
        )
    return {
        "cells.csv": tables.cells_as_csv(comparison),
        "summary.csv": tables.as_numbers(comparison),
        "summary.md": tables.as_markdown(comparison),
        "summary.tex": tables.as_latex(comparison),
        PAGE: page,
    }
