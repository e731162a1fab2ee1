"""Benchmarks of single operators. docs/opperf.md is the manual."""

from debugexec.opperf._api import run_performance_test

__all__ = ["run_performance_test"]
