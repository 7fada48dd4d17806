"""What the `driver` and `cupy` backends both ask of the driver, where CuPy has no call for it."""
