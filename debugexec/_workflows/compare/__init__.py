"""`compare`: two builds timed in pairs of processes."""
