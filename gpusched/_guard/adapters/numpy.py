"""NumPy's arrays."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..imported import is_a
from ..lifetimes import watch, watch_wrapper
from ..views import ArrayView, Place, masked
from .base import Adapter


def numpy_view(array: NDArray[Any]) -> ArrayView:
    return ArrayView(
        array.ctypes.data,
        array.shape,
        array.dtype,
        array,
        strides=None if array.flags.c_contiguous else array.strides,
        writable=array.flags.writeable,
        host=np.asarray(array).view(),  # whose shape its owner cannot change
    )


class NumpyAdapter(Adapter):
    def accepts(self, obj: object) -> bool:
        return isinstance(obj, np.ndarray)

    def view(self, array: Any, place: Place, what: str, stream: int | None) -> ArrayView:
        if type(array) is not np.ndarray and is_a(array, "numpy.ma", "MaskedArray"):
            raise masked(what)
        return numpy_view(array)

    def behind(self, array: Any, hold: Any) -> object:
        if array.flags.owndata:
            return watch(array)
        if array.base is None:
            return watch_wrapper(array, array.ctypes.data, array.nbytes)
        return array.base
