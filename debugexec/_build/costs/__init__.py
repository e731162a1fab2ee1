"""The FLOPs and bytes of kernels, read from their TIR."""
