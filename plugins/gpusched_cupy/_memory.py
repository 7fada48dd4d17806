"""Device memory from CuPy's default pool, so that its limit and its figures cover ours too."""

from __future__ import annotations

import ctypes
import functools
from typing import Any

import cupy

_blocks: dict[int, Any] = {}
"""What has been handed out, by address. A block returns to the pool when it leaves this."""

# A block may outlive its backend. It must outlive the interpreter too: freed at exit, it would
# wait for every running kernel or, after a fault, print a traceback.
ctypes.pythonapi.Py_IncRef(ctypes.py_object(_blocks))


@functools.cache
def _arena(device: int) -> Any:
    """A stream that is never given any work.

    The pool offers a freed block again at once, but only under the stream that it was allocated
    under, whose queued work may still be using it. Under this one there are only our own blocks,
    and we free them when they are idle.
    """
    return cupy.cuda.Stream(non_blocking=True)


def allocate(device: int, nbytes: int) -> int:
    previous = cupy.cuda.get_current_stream()
    _arena(device).use()  # leaving a `with` block would undo the thread's own earlier `use()`
    try:
        block = cupy.get_default_memory_pool().malloc(nbytes)
    finally:
        previous.use()
    address: int = block.ptr
    _blocks[address] = block
    return address


def free(address: int) -> None:
    del _blocks[address]


def trim(device: int) -> None:
    """Give our spare blocks back to the driver, which waits for every running kernel."""
    arena = _arena(device)
    # An idle stream is not done only after a fault. Each free would then print its error.
    if arena.done:
        cupy.get_default_memory_pool().free_all_blocks(arena)
