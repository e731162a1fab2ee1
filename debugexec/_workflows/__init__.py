"""Whole jobs, each behind one command and, where it is public, one function."""
