"""Capturing a program's tensors and timing its calls."""
