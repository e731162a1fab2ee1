"""From each kernel call back to the source layers that were compiled into it."""
