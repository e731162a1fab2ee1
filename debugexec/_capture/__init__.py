"""Timing and tensor capture, and the child process that survives a kernel's crash for them."""
