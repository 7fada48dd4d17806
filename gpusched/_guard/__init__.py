"""The checks that every submission passes. Pure: no CUDA, threads or I/O."""
