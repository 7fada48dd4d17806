"""A PTX kernel to LLVM IR, in which each CUDA thread is a function that can pause and resume."""
