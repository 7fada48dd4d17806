"""Python's own buffers."""

from __future__ import annotations

import array
import mmap
from typing import Any

import numpy as np

from ..lifetimes import watch
from ..views import ArrayView, Place
from .base import Adapter
from .numpy import numpy_view

_BUFFERS = (bytes, bytearray, memoryview, array.array, mmap.mmap)


class BufferAdapter(Adapter):
    def accepts(self, obj: object) -> bool:
        return isinstance(obj, _BUFFERS)

    def view(self, array: Any, place: Place, what: str, stream: int | None) -> ArrayView:
        return numpy_view(np.asarray(memoryview(array)))

    def behind(self, array: Any, hold: Any) -> object:
        return array.obj if isinstance(array, memoryview) else watch(array, _address)


def _address(buffer: Any) -> int | None:
    """A buffer moves when it is resized, and has no memory once it is closed."""
    if isinstance(buffer, mmap.mmap) and buffer.closed:
        return None
    return int(np.asarray(memoryview(buffer)).ctypes.data)
