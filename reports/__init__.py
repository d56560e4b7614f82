"""Figures, tables and pages, made from a run's files."""

from .page import write_report

__all__ = ["write_report"]
