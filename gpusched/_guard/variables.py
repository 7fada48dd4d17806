"""Which dtypes a module's variable may be viewed as."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._describe.errors import ArgumentError, ValidationCode
from .._describe.parameters import CType, Kind
from .dtypes import dtype_name, lane_dtype
from .elements import check_elements
from .views import device_view


def check_variable(name: str, element: CType | None, nbytes: int, dtype: np.dtype[Any]) -> None:
    """Take what a pointer to the variable's `element` would, and also its bytes."""
    if element is not None and dtype != np.uint8 and not _fits(element, nbytes, dtype):
        lane = np.dtype("uint64") if element.kind is Kind.POINTER else lane_dtype(element)
        right = "a dtype with the same fields" if lane is None else f'"{dtype_name(lane)}"'
        raise ArgumentError(
            f"{name} is `{element}`, which would be misread as {dtype_name(dtype)}. Ask for it as "
            f'{right}, or for its bytes as "uint8".',
            code=ValidationCode.ARRAY_DTYPE,
            requested=dtype_name(dtype),
            limit=element.name,
        )
    if nbytes % dtype.itemsize:
        raise ArgumentError(
            f"{name} has {nbytes} bytes, which is no whole number of {dtype_name(dtype)}. Give "
            "the dtype that it was declared with.",
            code=ValidationCode.ARRAY_DTYPE,
            requested=dtype.itemsize,
            limit=nbytes,
        )


def _fits(element: CType, nbytes: int, dtype: np.dtype[Any]) -> bool:
    pointer = CType(f"{element}*", Kind.POINTER, 8, 8, pointee=element)
    try:
        check_elements(device_view(0, (nbytes // dtype.itemsize,), dtype, None), pointer, "")
    except ArgumentError:
        return False
    return True
