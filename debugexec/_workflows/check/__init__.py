"""The steps of `check`: compare, rerun the suspects, tell rounding from a fault, and narrow the fault."""
