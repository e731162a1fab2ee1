"""The most that a device can compute and move."""
