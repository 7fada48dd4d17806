"""What a kernel, a device and a launch are. Pure: no CUDA, threads or I/O."""
