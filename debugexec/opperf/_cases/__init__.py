"""The operators to run and the inputs to run them on. Nothing here imports TVM."""
