"""Compares benchmark runs: intervals, paired tests, tables and the page."""

from convsearch_env.report.comparison import Comparison
from convsearch_env.report.saving import FORMATS, formatted, save_report

__all__ = ["FORMATS", "Comparison", "formatted", "save_report"]
