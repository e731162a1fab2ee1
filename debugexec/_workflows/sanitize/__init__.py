"""Finding kernels that misuse memory, by running each call again on guarded copies of its arguments."""
