"""All that imitates the classes of TVM 0.19."""
