"""Python's own buffers."""

from __future__ import annotations

import array
import mmap
from typing import Any

import numpy as np

from ..lifetimes import watch
from ..views import ArrayView, Place, borrow
from .base import ProtocolAdapter
from .numpy import numpy_view

_BUFFERS = (bytes, bytearray, memoryview, array.array, mmap.mmap)


class BufferAdapter(ProtocolAdapter):
    def __init__(self) -> None:
        super().__init__("np", "np.asarray(memoryview(x))")

    def accepts(self, obj: object) -> bool:
        return isinstance(obj, _BUFFERS)

    def view(self, array: Any, place: Place, what: str, stream: int | None) -> ArrayView:
        view = numpy_view(np.asarray(memoryview(array)))
        view.owner = borrow(array, view.owner)  # whose export stops the buffer from moving
        return view

    def behind(self, array: Any, hold: Any) -> object:
        if hold is not None:
            return hold
        return array.obj if isinstance(array, memoryview) else watch(array, _address)


def _address(buffer: Any) -> int | None:
    """A buffer moves when it is resized, and has no memory once it is closed."""
    if isinstance(buffer, mmap.mmap) and buffer.closed:
        return None
    return int(np.asarray(memoryview(buffer)).ctypes.data)
