"""What to do with an array of the wrong dtype: convert its values, or reinterpret its bytes."""

from __future__ import annotations

from typing import Any

import numpy as np

from .._describe.parameters import CType, Kind
from .adapters.registry import adapter_of
from .dtypes import canonical, dtype_name, is_record, lane_dtype
from .views import ArrayView


def how_to_convert(view: ArrayView, dtype: np.dtype[Any]) -> str:
    """An expression in the words of the array's own framework."""
    return adapter_of(view).how_to_convert(dtype_name(dtype))


def how_to_fit(view: ArrayView, pointee: CType) -> str:
    """Converting packed data would destroy it, so each way is offered only if it may be meant."""
    adapter, held = adapter_of(view), canonical(view.dtype)
    as_bytes = adapter.how_to_reinterpret("uint8")
    if pointee.kind is Kind.POINTER:
        return "Pass the addresses as uint64, and list their arrays in touches=."
    if pointee.kind is Kind.CHAR:
        return f"Pass its bytes with {as_bytes}."

    wanted = _element(pointee)
    if wanted is None or (is_record(held) and pointee.kind is Kind.STRUCT):
        sizes = f"Its elements have {held.itemsize} bytes and the kernel's have {pointee.size}. "
        return (
            f"{sizes if held.itemsize != pointee.size else ''}Use a dtype with the same fields, "
            f"and align=True for C's padding. If the kernel should reinterpret it, pass {as_bytes}."
        )

    reinterpret = adapter.how_to_reinterpret(wanted)
    if pointee.kind is Kind.STRUCT:
        reinterpret = as_bytes
    elif _is_packed(held, pointee):
        return f"It looks packed: pass the same bytes with {reinterpret}."
    if held.kind == "c" and wanted in ("float32", "float64"):  # a cast would drop half of it
        pairs = adapter.how_to_convert("complex64" if wanted == "float32" else "complex128")
        return f"Convert it with {pairs}{reinterpret}{_copy_warning(pointee)}."

    advice = f"Convert it with {adapter.how_to_convert(wanted)}{_copy_warning(pointee)}."
    if _may_be_bits(held, pointee):
        advice += f" If it holds packed data or raw bits, pass {reinterpret} instead."
    return advice


def _copy_warning(pointee: CType) -> str:
    return "" if pointee.const else ", and keep that copy if the kernel writes to it"


def _element(pointee: CType) -> str | None:
    """The one dtype that all of a pointee is made of."""
    if pointee.kind is Kind.STRUCT:
        elements = {_element(member.type) for member in pointee.members}
        return elements.pop() if len(elements) == 1 else None
    if pointee.kind is Kind.NARROW_FLOAT:
        return pointee.name
    lane = lane_dtype(pointee)
    return None if lane is None else dtype_name(lane)


def _is_packed(held: np.dtype[Any], pointee: CType) -> bool:
    """Whether each element is just what the kernel would take apart, or holds no number at all."""
    size = pointee.size // pointee.lanes
    if is_record(held) or held.kind == "S" or dtype_name(held).startswith("|V"):
        return True
    if held.kind == "c":
        return pointee.kind is Kind.FLOAT and held.itemsize == 2 * size
    if "float" in dtype_name(held):
        return held.itemsize == 1 and pointee.kind is Kind.UINT
    return held.kind == "u" and pointee.lanes > 1 and held.itemsize == pointee.size and size <= 2


def _may_be_bits(held: np.dtype[Any], pointee: CType) -> bool:
    """Only between two kinds of float, or from a signed integer to one, are values surely meant."""
    if pointee.kind in (Kind.INT, Kind.UINT, Kind.STRUCT):
        return True
    return held.kind == "u" or (held.kind == "i" and held.itemsize <= min(pointee.size, 4))
