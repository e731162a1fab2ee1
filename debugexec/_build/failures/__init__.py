"""A compiler that fails: the pass that was running, the layer that it fails on, and a reproducer."""
