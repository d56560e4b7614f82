"""A study's report, and its tables for other programs."""

from pathlib import Path

from toughen.core.runtime.files import write_text
from toughen.core.studies.comparison import Comparison
from toughen.core.studies.folder import StudyFolder

from . import overlays, tables
from .drawing import styled
from .rendering import render


def write_study_report(study: str | Path) -> Path:
    """Write a study folder's `report.html` and tables from its finished cells. Returns the page."""
    folder = StudyFolder(study)
    comparison = Comparison.of(folder)
    with styled():
        page = render(
            "study.html",
            name=folder.path.resolve().name,
            comparison=comparison,
            tables=tables,
            figures={recipe: overlays.figures(rows) for recipe, rows in comparison.recipes.items()},
        )
    files = {
        "cells.csv": tables.cells_as_csv(comparison),
        "summary.csv": tables.as_numbers(comparison),
        "summary.md": tables.as_markdown(comparison),
        "summary.tex": tables.as_latex(comparison),
        folder.report_file.name: page,
    }
    with folder.locked():
        for name, text in files.items():
            write_text(folder.path / name, text)
    return folder.report_file
