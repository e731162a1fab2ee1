"""Hooks in machine code, which TVM's own LLVM compiles on first use."""
