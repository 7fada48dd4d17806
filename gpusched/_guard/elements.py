"""Which arrays a pointer may point to."""

from __future__ import annotations

from itertools import accumulate
from operator import mul
from typing import Any

import numpy as np

from .._describe.errors import ArgumentError, ValidationCode
from .._describe.parameters import CType, Kind
from .advice import how_to_fit
from .dtypes import canonical, dtype_name, is_native, is_record, lane_dtype, leaves
from .members import misread_member
from .views import ArrayView


def check_elements(view: ArrayView, ctype: CType, what: str) -> int:
    """Refuse an array whose elements `ctype` would misread. Return how many make one pointee."""
    pointee = ctype.pointee
    if pointee is not None and pointee.kind is Kind.VOID:
        return 1
    if not is_native(view.dtype):
        raise ArgumentError(
            f"{what} is `{ctype}` but the array holds {view.dtype}, whose byte order is not the "
            'device\'s. Convert it with .astype(x.dtype.newbyteorder("=")).',
            code=ValidationCode.ARRAY_DTYPE,
            requested=str(view.dtype),
        )
    if pointee is None:  # an image that does not say what it points to
        return 1

    count = _elements_per_pointee(canonical(view.dtype), pointee)
    if count is None:
        raise _wrong_dtype(view, ctype, pointee, what)
    if pointee.members and (problem := misread_member(view.dtype, pointee)):
        raise ArgumentError(
            f"{what} is `{ctype}`, whose element {problem}. {how_to_fit(view, pointee)}",
            code=ValidationCode.ARRAY_DTYPE,
            requested=dtype_name(view.dtype),
            limit=pointee.name,
        )
    if count > 1 and view.nbytes and not _groups_evenly(view, count, pointee):
        raise ArgumentError(
            f"{what} is `{ctype}`, which takes {dtype_name(view.dtype)} in groups of {count}, but "
            f"the array has the shape {view.shape}"
            + (f" and the strides {view.strides}" if view.strides else "")
            + f". Give it a contiguous last axis whose length is a multiple of {count}.",
            code=ValidationCode.ARRAY_DTYPE,
            requested=view.shape,
            limit=count,
        )
    return count


def _elements_per_pointee(dtype: np.dtype[Any], pointee: CType) -> int | None:
    if pointee.kind is Kind.POINTER:
        return 1 if dtype in (np.uint64, np.int64) else None
    if pointee.kind is Kind.CHAR:
        return 1 if dtype.kind == "S" or dtype in (np.uint8, np.int8) else None

    lane = lane_dtype(pointee)
    if lane is None:  # a struct, of which only the size is known
        if not dtype.itemsize or pointee.size % dtype.itemsize:
            return None
        if pointee.kind in (Kind.INT, Kind.UINT) and dtype.kind in "fc":  # or a 128-bit integer
            return None
        count = pointee.size // dtype.itemsize
        return None if is_record(dtype) and count > 1 else count

    # A complex number and a pair of floats are the same thing to CUDA.
    spellings = {lane}
    if lane.kind == "c":
        spellings.add(np.dtype(f"f{lane.itemsize // 2}"))
    elif lane.kind == "f" and lane.itemsize > 2 and pointee.lanes % 2 == 0:
        spellings.add(np.dtype(f"c{lane.itemsize * 2}"))

    if is_record(dtype):
        return 1 if dtype.itemsize == pointee.size and leaves(dtype) <= spellings else None
    return pointee.size // dtype.itemsize if dtype in spellings else None


def _groups_evenly(view: ArrayView, count: int, pointee: CType) -> bool:
    """Whether no pointee would straddle two rows: `uint8[h, w, 3]` is never `uchar4`."""
    if not view.shape:
        return False
    if view.shape[-1] % count == 0:
        return view.strides is None or view.strides[-1] == view.dtype.itemsize
    # A struct may cover several whole axes, as a 3 by 3 matrix does.
    is_struct = pointee.kind is Kind.STRUCT
    return is_struct and view.contiguous and count in accumulate(reversed(view.shape), mul)


def _wrong_dtype(view: ArrayView, ctype: CType, pointee: CType, what: str) -> ArgumentError:
    held, lane = dtype_name(view.dtype), lane_dtype(pointee)
    return ArgumentError(
        f"{what} is `{ctype}` but the array holds {held}. {how_to_fit(view, pointee)}",
        code=ValidationCode.ARRAY_DTYPE,
        requested=held,
        limit=pointee.name if lane is None else dtype_name(lane),
    )
