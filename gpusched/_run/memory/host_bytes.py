"""A host array as plain bytes, so that a copy converts nothing and keeps any padding."""

from __future__ import annotations

import ctypes
from array import array
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final

import numpy as np
from numpy.typing import NDArray

from ..._guard.views import ArrayView, as_ndarray

if TYPE_CHECKING:  # the compiled module has these from its .pxd
    copy_in_c: Callable[[int, int, int], None]
    copy_parts_in_c: Callable[[int, int, bytearray], None]

IS_COMPILED: Final = not __file__.endswith(".py")

Bytes = NDArray[np.uint8]

BYTE = np.dtype(np.uint8)
INLINE_BYTES = 256 << 10
"""Up to here a copy takes less of the loop's time than a hop to a thread would."""


def copy_bytes(destination: int, source: int, nbytes: int) -> None:
    """For a few bytes, since it may keep the GIL."""
    if IS_COMPILED:
        copy_in_c(destination, source, nbytes)  # noqa: F821
    else:
        ctypes.memmove(destination, source, nbytes)


def copy_parts(parts: array[int], may_go_on: bytearray) -> None:
    """Copy each destination, source and size in turn, for as long as the flag is set.

    Compiled, it lets go of the GIL once for all of them. Each time that a thread takes the GIL
    back from a busy event loop, it waits for up to 5 ms.
    """
    if IS_COMPILED:
        copy_parts_in_c(parts.buffer_info()[0], len(parts), may_go_on)  # noqa: F821
        return
    for index in range(0, len(parts), 3):
        if may_go_on[0]:
            ctypes.memmove(parts[index], parts[index + 1], parts[index + 2])


def bytes_at(start: int, end: int, owner: object = None) -> Bytes:
    """This range of host memory."""
    return as_ndarray(ArrayView(start, (end - start,), BYTE, owner), "|u1")


def range_of(view: ArrayView) -> Bytes:
    """All the memory from the view's first byte to its last, with any gaps."""
    return bytes_at(view.start, view.end, view.owner)


def elements_in(data: NDArray[Any], view: ArrayView) -> NDArray[Any]:
    """The view's elements, where `data` stands for its range."""
    offset = view.address - view.start
    return np.ndarray(view.shape, f"V{view.dtype.itemsize}", data, offset, view.strides)


def packed_in(data: Bytes, view: ArrayView) -> NDArray[Any]:
    """The view's elements, where `data` holds them in C order with no gaps."""
    return np.ndarray(view.shape, f"V{view.dtype.itemsize}", data)


def without_repeats(view: ArrayView) -> ArrayView:
    """The same host memory, with each broadcast axis cut to one element."""
    if view.strides is None or 0 not in view.strides:
        return view
    assert view.host is not None
    host = view.host[tuple([slice(None if step else 1) for step in view.strides])]
    return ArrayView(
        view.address, host.shape, view.dtype, view.owner, strides=view.strides, host=host
    )


def layout_of(view: ArrayView) -> tuple[object, ...]:
    """Equal for views of the same bytes in the same order."""
    if view.contiguous:
        return view.address, view.nbytes
    return view.address, view.nbytes, view.shape, view.strides
