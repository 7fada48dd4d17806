"""Element types as NumPy dtypes, including those that NumPy lacks."""

from __future__ import annotations

from functools import cache
from typing import Any

import numpy as np

from .._describe.parameters import CType, Kind

_LETTERS = {Kind.BOOL: "b", Kind.INT: "i", Kind.UINT: "u", Kind.FLOAT: "f", Kind.COMPLEX: "c"}


@cache
def stand_in(name: str, size: int) -> np.dtype[Any]:
    """A dtype for a type that NumPy lacks: a record whose one field has that type's name."""
    bits = f"u{size}" if size in (1, 2, 4, 8) else f"V{size}"
    return np.dtype([(name, bits)], metadata={"stands_for": name})


BFLOAT16 = stand_in("bfloat16", 2)

# In the order of DLPack's type codes.
FLOAT8_NAMES = tuple(
    f"float8_{form}"
    for form in ("e3m4", "e4m3", "e4m3b11fnuz", "e4m3fn", "e4m3fnuz", "e5m2", "e5m2fnuz", "e8m0fnu")
)


def dtype_name(dtype: np.dtype[Any]) -> str:
    """What people call this type. A stand-in has the same name as the ml_dtypes type."""
    return str(dtype.metadata.get("stands_for", dtype) if dtype.metadata else dtype)


def canonical(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """`dtype`, or the stand-in for a type of ml_dtypes, so that the two compare equal."""
    is_extension = dtype.type.__module__ == "ml_dtypes"
    return stand_in(dtype.type.__name__, dtype.itemsize) if is_extension else dtype


def lane_dtype(ctype: CType) -> np.dtype[Any] | None:
    """The dtype of a number, or of one lane of a vector, if there is just one that fits."""
    size = ctype.size // ctype.lanes
    if ctype.kind is Kind.BFLOAT:
        return BFLOAT16
    if ctype.kind not in _LETTERS or (size > 8 and ctype.kind is not Kind.COMPLEX):
        return None
    return np.dtype(f"{_LETTERS[ctype.kind]}{size}")


def is_record(dtype: np.dtype[Any]) -> bool:
    """Whether `dtype` has fields, other than the one that a stand-in is made of."""
    return dtype.names is not None and not (dtype.metadata and "stands_for" in dtype.metadata)


def leaves(dtype: np.dtype[Any]) -> set[np.dtype[Any]]:
    """The plain types inside a record, however deep. A plain type is its own one leaf."""
    dtype = canonical(dtype.base)
    if not is_record(dtype):
        return {dtype}
    return {leaf for name in dtype.names or () for leaf in leaves(dtype[name])}


def is_native(dtype: np.dtype[Any]) -> bool:
    """Whether every number in `dtype` has the device's byte order."""
    # NumPy's own `isnative` does not look inside a field that is an array.
    return all(leaf.isnative for leaf in leaves(dtype))
