"""Averages and percentiles of a dump. Nothing here needs TVM."""

from debugexec.report._profile.report import Report, summarize

__all__ = ["Report", "summarize"]
