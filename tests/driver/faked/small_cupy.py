"""Just enough of CuPy for a call to use: its current stream, and arrays that copy on that stream.

The rules of the current stream are CuPy 14's. `use()` does not touch the stack of `with` blocks,
and the end of a block goes back to the top of that stack.
"""

import math
import sys
import threading
from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import MagicMock

import numpy as np
from cuda.bindings import driver


class Stream:
    def __init__(self, ptr):
        self.ptr = ptr

    @classmethod
    def from_external(cls, stream):
        return cls(stream.__cuda_stream__()[1])

    def __cuda_stream__(self):
        return 0, self.ptr

    def use(self):
        thread.current = self

    def __enter__(self):
        thread.stack.append(self)
        self.use()

    def __exit__(self, *_):
        thread.stack.pop()
        thread.stack[-1].use()


class Thread(threading.local):
    def __init__(self):
        self.current = Stream(0)
        self.stack = [self.current]


thread = Thread()


class MemoryPointer:
    device_id = 0

    def __init__(self, ptr):
        self.ptr, self.mem = ptr, self

    def __add__(self, offset):
        return MemoryPointer(self.ptr + offset)


class Array:
    """Of one axis."""

    _c_contiguous = True

    def __init__(self, shape, dtype, data=None, strides=None):
        self.shape, self.dtype, self.size = shape, np.dtype(dtype), math.prod(shape)
        self.strides, self.nbytes = (self.dtype.itemsize,) * len(shape), self.size * dtype.itemsize
        self.data = data or sys.modules["cupy.cuda"].alloc(self.nbytes)

    def __getitem__(self, index):
        if isinstance(index, slice):
            return Array((len(range(self.size)[: index.stop]),), self.dtype, self.data)
        return Array((), self.dtype, self.data + index * self.dtype.itemsize)

    def copy(self):
        copy = Array(self.shape, self.dtype)
        (code,) = driver.cuMemcpyAsync(
            copy.data.ptr, self.data.ptr, self.nbytes, thread.current.ptr
        )
        assert not code
        return copy


def install(monkeypatch, memory):
    """Its arrays are cut from `memory`, a `DeviceArray`, and never reused."""
    addresses = iter(range(memory._view.start, memory._view.end, 512))
    cuda = SimpleNamespace(
        Stream=Stream,
        get_current_stream=lambda device=0: thread.current,
        MemoryPointer=MemoryPointer,
        MemoryPool=lambda: SimpleNamespace(total_bytes=int),
        alloc=lambda nbytes: MemoryPointer(next(addresses)),
        get_allocator=lambda: None,
        using_allocator=nullcontext,
    )
    fft = MagicMock()
    fft.config.get_plan_cache().get_curr_size.return_value = 0
    cupy = SimpleNamespace(cuda=cuda, ndarray=Array, fft=fft)
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setitem(sys.modules, "cupy.cuda", cuda)
    return cupy
