"""Figures, tables and pages, made from the files of a run or a study."""

from .page import write_report
from .study import write_study_report

__all__ = ["write_report", "write_study_report"]
