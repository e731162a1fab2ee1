"""Timing the calls that the user's own VM makes, each exactly once."""
