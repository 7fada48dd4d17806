"""Tensor maps: the hardware's rules for one, and its bytes."""

from __future__ import annotations

import copy
from typing import Any, NoReturn

from ..._describe.access import READWRITE
from ..._describe.errors import ArgumentError, UnsupportedFeature, ValidationCode
from ..._describe.tensor_map import (
    DATA_TYPES,
    INTERLEAVES,
    L2_PROMOTIONS,
    OOB_FILLS,
    SWIZZLES,
    TensorMap,
)
from ..dtypes import dtype_name
from ..views import ArrayView, Handle, NeedsExport, Place
from .base import Adapter, Reader

# The hardware only moves bits, so these stand for the types that it has no name for.
_BY_SIZE = {1: "uint8", 2: "uint16", 4: "uint32", 8: "uint64"}


class TensorMapAdapter(Adapter):
    def __init__(self, read_array: Reader) -> None:
        self._read_array = read_array

    def accepts(self, obj: object) -> bool:
        return type(obj) is TensorMap

    def view(self, array: Any, place: Place, what: str, stream: int | None) -> ArrayView:
        if place.encode_tensor_map is None or not place.is_gpu:
            raise UnsupportedFeature(
                f"{what} is a tensor map, which the {place.backend_name} backend cannot use. It "
                "needs a GPU of compute capability 9.0 or later."
            )
        try:
            found = self._read_array(array.array, place, what, None)
        except NeedsExport:
            found = None
        if found is None or found.host is not None or found.handle is not None:
            raise ArgumentError(
                f"{what} is a tensor map of a {type(array.array).__name__}, and needs an array "
                "that is ready on the device. Move it there with sched.to_device().",
                code=ValidationCode.ARRAY_MEMORY,
            )
        view = copy.copy(found)  # a DeviceArray's is its own
        data = place.encode_tensor_map(*_driver_arguments(array, view, what))
        view.handle = Handle("a tensor map", data, READWRITE)
        return view

    def behind(self, array: Any, hold: Any) -> object:
        return array.array


def _driver_arguments(described: TensorMap, view: ArrayView, what: str) -> tuple[Any, ...]:
    """Those of `cuTensorMapEncodeTiled`, which counts axes from the innermost."""
    data_type = _data_type(described, view, what)
    strides = _outer_strides(described, view, what)
    _check_box(described, view, what)
    return (
        DATA_TYPES.index(data_type),
        view.address,
        view.shape[::-1],
        strides[::-1],
        described.box[::-1],
        described.element_strides[::-1],
        INTERLEAVES.index(described.interleave),
        SWIZZLES.index(described.swizzle),
        L2_PROMOTIONS.index(described.l2_promotion),
        OOB_FILLS.index(described.oob_fill),
    )


def _data_type(described: TensorMap, view: ArrayView, what: str) -> str:
    held, size = dtype_name(view.dtype), view.dtype.itemsize
    if size not in _BY_SIZE or not view.dtype.isnative:
        problem = f"its {held} is no native type of 1, 2, 4 or 8 bytes. Pass a view that is one."
        _refuse(what, ValidationCode.ARRAY_DTYPE, problem)
    data_type = described.data_type or (held if held in DATA_TYPES else _BY_SIZE[size])
    if not data_type.removesuffix("_ftz").endswith(str(8 * size)):
        problem = f"data_type={data_type!r} has not the size of the array's {held}. Leave it out."
        _refuse(what, ValidationCode.ARRAY_DTYPE, problem)
    if described.oob_fill != "none" and "float" not in data_type:
        _refuse(what, ValidationCode.ARRAY_DTYPE, f"{data_type} has no NaN. Leave out oob_fill.")
    return data_type


def _outer_strides(described: TensorMap, view: ArrayView, what: str) -> tuple[int, ...]:
    shape, size = view.shape, view.dtype.itemsize
    if len(shape) != len(described.box) or not all(0 < length <= 1 << 32 for length in shape):
        problem = (
            f"the box {described.box} does not suit the shape {shape}. Give the box a length for "
            "each axis, and the array from 1 to 2**32 elements along each."
        )
        _refuse(what, ValidationCode.ARRAY_EXTENT, problem)

    unit = 32 if described.interleave == "32B" else 16
    if view.address % unit:
        problem = f"it must start at a multiple of {unit} bytes. Slice it at one, or pass a copy."
        _refuse(what, ValidationCode.ARRAY_ALIGNMENT, problem)
    if view.strides is not None and shape[-1] > 1 and view.strides[-1] != size:
        _refuse(what, ValidationCode.ARRAY_LAYOUT, "its last axis must be contiguous. Pass a copy.")

    strides, step = [], size * shape[-1]
    for axis in reversed(range(len(shape) - 1)):
        if shape[axis] == 1:  # no step is ever taken, so any stride will do
            step += -step % unit
        elif view.strides is not None:
            step = view.strides[axis]
        if step % unit or not 0 <= step < 1 << 40:
            problem = (
                f"axis {axis} has a stride of {step} bytes, and needs a positive multiple of "
                f"{unit}. Allocate wider rows, and pass a slice such as x[..., :{shape[-1]}]."
            )
            _refuse(what, ValidationCode.ARRAY_LAYOUT, problem)
        strides.append(step)
        step *= shape[axis]
    return tuple(reversed(strides))


def _check_box(described: TensorMap, view: ArrayView, what: str) -> None:
    size, swizzle = view.dtype.itemsize, described.swizzle
    row, span = described.box[-1] * size, swizzle.partition("B")[0]
    if described.interleave != "none":
        if len(view.shape) >= 3 and (described.interleave != "32B" or swizzle == "32B"):
            return
        problem = "interleave needs at least 3 axes, and at 32B it needs swizzle='32B'."
    elif row % 16:
        problem = f"a row of the box has {row} bytes. Make it a multiple of {16 // size} elements."
    elif swizzle != "none" and row > int(span):
        problem = (
            f"a row of the box has {row} bytes, and swizzle={swizzle!r} allows {span}. Make it "
            f"{int(span) // size} elements or fewer."
        )
    else:
        return
    _refuse(what, ValidationCode.ARGUMENT_RANGE, problem)


def _refuse(what: str, code: ValidationCode, problem: str) -> NoReturn:
    raise ArgumentError(f"{what} is a tensor map, but {problem}", code=code)
