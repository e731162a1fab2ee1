"""Where one run's time and memory go, and what to do about it."""
