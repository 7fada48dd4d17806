"""NumPy's arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Final

import numpy as np
from numpy import ndarray
from numpy.typing import NDArray

from ..._describe.access import READ
from ..accepted import AcceptedDtypes
from ..imported import is_a
from ..lifetimes import watch, watch_wrapper
from ..pinned import PinnedRanges
from ..views import ArrayView, Place, contiguous_view, masked, use_in_place
from .base import Adapter

if TYPE_CHECKING:  # the compiled module has this from its .pxd
    address_in_c: Callable[[object], int]

IS_COMPILED: Final = not __file__.endswith(".py")


def numpy_address(array: NDArray[Any]) -> int:
    """That of the first element. Python has no way to it that takes less than a microsecond."""
    return address_in_c(array) if IS_COMPILED else array.ctypes.data  # noqa: F821


def numpy_view(array: NDArray[Any]) -> ArrayView:
    flags = array.flags
    address, shape, dtype = numpy_address(array), array.shape, array.dtype
    if flags.c_contiguous:
        view = contiguous_view(address, shape, dtype, array, array.nbytes)
    else:
        view = ArrayView(address, shape, dtype, array, strides=array.strides)
    view.writable = flags.writeable
    view.host = array[...] if type(array) is ndarray else np.asarray(array)  # with its own shape
    return view


def quick_view(
    array: NDArray[Any], dtypes: AcceptedDtypes, access: int, pinned: PinnedRanges
) -> ArrayView | None:
    """None leaves the array to the full reader."""
    view = numpy_view(array)
    if not (view.contiguous and (view.writable or access == READ)):
        return None
    if pinned.cover(view.start, view.end):
        use_in_place(view)
    return view if dtypes.tune_to(view.dtype, view) else None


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
