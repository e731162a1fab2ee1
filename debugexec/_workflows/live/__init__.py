"""`attach` and `debugexec run`: profiling a loop that the user runs."""
