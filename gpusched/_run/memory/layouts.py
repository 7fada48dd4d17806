"""The same device memory under another shape or dtype. NumPy's reshape might read it to copy it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from ..._describe.errors import ArgumentError, ValidationCode, shown
from ..._guard.arrays import BFLOAT16, ArrayView, as_ndarray, dtype_name
from .. import options

MOST_AXES = 32
_MOST_WORK = 10_000  # for NumPy's exact test of overlap, which can otherwise take exponential time


def as_shape(shape: Any, least: int = 0) -> tuple[int, ...]:
    sizes = shape if isinstance(shape, tuple | list) else (shape,)
    check_axes(sizes)
    return tuple(options.integer(size, "Each size in shape", least) for size in sizes)


def check_axes(shape: Sequence[object]) -> None:
    if len(shape) > MOST_AXES:
        options.integer(len(shape), "The number of axes", 0, MOST_AXES)


def as_dtype(dtype: Any) -> np.dtype[Any]:
    try:
        element: np.dtype[Any] = np.dtype(dtype)
    except Exception as error:
        if isinstance(dtype, str) and dtype == "bfloat16":  # NumPy knows it only with ml_dtypes
            return BFLOAT16
        raise _no_element_type(dtype) from error
    is_numeric = element.kind in "biufcV" and not element.hasobject
    if dtype is None or not is_numeric or not element.itemsize or element.shape:
        raise _no_element_type(dtype)
    return element


def _no_element_type(dtype: object) -> ArgumentError:
    return ArgumentError(
        f"{shown(dtype)} is not an element type that a device can hold. Give a numeric or record "
        'NumPy dtype, such as "float32", or "bfloat16".',
        code=ValidationCode.ARRAY_DTYPE,
    )


def reshaped(view: ArrayView, wanted: Any) -> ArrayView:
    shape = _resolved(as_shape(wanted, least=-1), view.shape)
    strides = None if view.strides is None else _strides_for(shape, view)
    return ArrayView(view.address, shape, view.dtype, view.owner, strides=strides)


def _resolved(shape: tuple[int, ...], old: tuple[int, ...]) -> tuple[int, ...]:
    size, known = math.prod(old), math.prod(length for length in shape if length != -1)
    full = tuple(size // known if length == -1 and known else length for length in shape)
    if shape.count(-1) > 1 or -1 in full or math.prod(full) != size:
        raise ArgumentError(
            f"An array of shape {old} cannot be reshaped to {shape}. Give sizes whose product is "
            f"{size}. One of them may be -1, for whatever is left.",
            code=ValidationCode.ARRAY_EXTENT,
            limit=size,
        )
    return full


def _strides_for(shape: tuple[int, ...], view: ArrayView) -> tuple[int, ...]:
    """Each new axis must lie within one run of evenly spaced elements."""
    runs = merged_axes(view.shape, [strides_of(view)])
    left, step, strides = 1, view.dtype.itemsize, []
    for length in reversed(shape):
        if left == 1 and length > 1:
            left, step = runs.pop()
        if left % length:
            raise ArgumentError(
                f"An array of shape {view.shape} and strides {view.strides} cannot be reshaped to "
                f"{shape} without a copy. Make one with `await sched.to_device(x)`.",
                code=ValidationCode.ARRAY_LAYOUT,
            )
        strides.append(step)
        left, step = left // length, step * length
    return tuple(reversed(strides))


def reinterpreted(view: ArrayView, wanted: Any) -> ArrayView:
    dtype = as_dtype(wanted)
    try:
        opaque = as_ndarray(view).view(f"V{dtype.itemsize}")
    except ValueError as error:
        raise ArgumentError(
            f"An array of {dtype_name(view.dtype)} with shape {view.shape} cannot be viewed as "
            f"{dtype_name(dtype)}. For another element size, its last axis must be contiguous and "
            "divide into the new elements.",
            code=ValidationCode.ARRAY_LAYOUT,
        ) from error
    return ArrayView(view.address, opaque.shape, dtype, view.owner, strides=opaque.strides)


def may_share(first: ArrayView, second: ArrayView) -> bool:
    """Whether they have a byte in common. If that is very hard to tell, they may."""
    if first.start >= second.end or second.start >= first.end:
        return False
    return np.may_share_memory(as_ndarray(first), as_ndarray(second), _MOST_WORK)  # type: ignore[arg-type]


def strides_of(view: ArrayView) -> tuple[int, ...]:
    return view.strides or packed_strides(view)


def packed_strides(view: ArrayView) -> tuple[int, ...]:
    """The strides that the view would have in C order with no gaps."""
    shape = view.shape
    return tuple(math.prod(shape[axis + 1 :]) * view.dtype.itemsize for axis in range(len(shape)))


def merged_axes(shape: Sequence[int], strides: Sequence[Sequence[int]]) -> list[tuple[int, ...]]:
    """The fewest axes that walk arrays of one shape in C order: a length, and each one's step."""
    axes: list[tuple[int, ...]] = []
    for length, *steps in zip(shape, *strides, strict=True):
        if length == 1:
            continue
        if axes and axes[-1][1:] == tuple(length * step for step in steps):
            length *= axes.pop()[0]
        axes.append((length, *steps))
    return axes
