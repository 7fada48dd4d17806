"""Views of a view, by NumPy's basic indexing."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from .._describe.errors import ArgumentError, ValidationCode
from .views import ArrayView, as_ndarray


def indexed(view: ArrayView, key: Any) -> ArrayView:
    """A request often cuts rows from a larger array, so those are worked out with no NumPy."""
    if view.contiguous and view.nbytes and view.shape:
        length = view.shape[0]
        if type(key) is int and -length <= key < length:
            return view.rows(key + length if key < 0 else key, 1, view.shape[1:])
        if type(key) is slice and key.step is None:
            start, stop, _ = key.indices(length)
            if start < stop:
                return view.rows(start, stop - start, (stop - start,) + view.shape[1:])  # noqa: RUF005
    return _by_numpy(view, key)


def _by_numpy(view: ArrayView, key: Any) -> ArrayView:
    parts = [_basic_index(part) for part in (key if isinstance(key, tuple) else (key,))]
    if ... not in parts:
        parts.append(...)  # or NumPy would read a lone element
    part = as_ndarray(view)[tuple(parts)]
    address = part.__array_interface__["data"][0]
    return ArrayView(address, part.shape, view.dtype, view.owner, strides=part.strides)


def _basic_index(part: Any) -> Any:
    if part is None or part is ... or isinstance(part, slice):
        return part
    if isinstance(part, int | np.integer) and not isinstance(part, bool):
        return operator.index(part)
    raise ArgumentError(
        f"A DeviceArray takes integers and slices as indices, not {type(part).__name__}. "
        "Gather with a kernel, or give the array to CuPy or PyTorch.",
        code=ValidationCode.ARGUMENT_TYPE,
    )
