"""Arguments passed by value: numbers, vectors and structs, as the bytes that a kernel reads."""

from __future__ import annotations

import ctypes
import enum
import math
import struct
from collections.abc import Coroutine
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._describe.access import Marked, Pointer
from .._describe.errors import ArgumentError, ValidationCode
from .._describe.parameters import CType, Kind
from .dtypes import canonical, is_native, lane_dtype, leaves
from .members import misread_value
from .views import ArrayView, SchedulerArray

FLOAT_CODES = {2: "e", 4: "f", 8: "d"}
CTYPES_RECORDS = (ctypes.Structure, ctypes.Union, ctypes.Array)
CTYPES_VALUES = (*CTYPES_RECORDS, ctypes._SimpleCData)

_INTEGERS = (Kind.INT, Kind.UINT, Kind.CHAR, Kind.BOOL, Kind.INTEGER_BITS)
_LARGEST = {2: 65504.0, 4: 3.4028234663852886e38, 8: 1.7976931348623157e308}
_LARGEST_BFLOAT16 = 3.3895313892515355e38
_MAX_LANES = 4


def could_be_a_value(array: NDArray[Any]) -> bool:
    """Whether some parameter would take this array by value: as a number, a vector or a record."""
    return array.size == 1 or (array.ndim == 1 and array.size <= _MAX_LANES)


def encode(value: object, ctype: CType, what: str) -> bytes:
    """The bytes of `value` as a `ctype`. Nothing is wrapped, truncated or read from a device."""
    if type(value) is ArrayView and value.snapshot is not None:
        value = value.snapshot
    if type(value) is np.ndarray and value.size == 1 and (value.dtype.names or not value.ndim):
        value = value.reshape(())[()]
    if isinstance(value, enum.Enum):
        value = value.value

    if ctype.is_function_pointer:
        return _function(value, ctype, what)
    if ctype.kind is Kind.STRUCT:
        return _struct(value, ctype, what)
    if ctype.kind is Kind.BITS:
        return _untyped(value, ctype, what)
    if ctype.lanes > 1:
        return _vector(value, ctype, what)
    return _number(value, ctype, what)


def _function(value: object, ctype: CType, what: str) -> bytes:
    """A device function is in no memory that the driver knows, so its address is believed."""
    if type(value) is Pointer:
        value = value.address
    elif value is None:
        value = 0
    if isinstance(value, bool) or not isinstance(value, (int, np.integer)):
        raise wrong_type(value, ctype, what)
    return _integer(int(value), replace(ctype, kind=Kind.UINT), what)


def _struct(value: Any, ctype: CType, what: str) -> bytes:
    data, dtype = _record(value, ctype, what), _dtype_of_record(value)
    if dtype is None or dtype.itemsize != len(data):  # NumPy leaves out a ctypes base's fields
        return data
    if problem := misread_value(data, dtype, ctype):
        raise ArgumentError(
            f"{what} is `{ctype}`, which {problem}. Match the struct's members, or pass bytes if "
            "the kernel should reinterpret them.",
            code=ValidationCode.ARGUMENT_TYPE,
        )
    return data


def _number(value: Any, ctype: CType, what: str) -> bytes:
    if isinstance(value, ctypes._SimpleCData) and not _is_ctypes_string(value):
        value = value.value
    if isinstance(value, np.generic):
        lane = lane_dtype(ctype)
        if lane is not None and canonical(value.dtype) == lane:
            return value.tobytes()  # the only way to keep a NaN's every bit
        value = _python_number(value)

    if ctype.kind is Kind.CHAR and isinstance(value, bytes) and len(value) == 1:
        return value
    if ctype.kind in _INTEGERS and isinstance(value, int):
        return _integer(value, ctype, what)
    if ctype.kind in (Kind.FLOAT, Kind.BFLOAT) and isinstance(value, (int, float)):
        return _real(value, ctype, what)
    if ctype.kind is Kind.COMPLEX and isinstance(value, (int, float, complex)):
        part = replace(ctype, kind=Kind.FLOAT, size=ctype.size // 2)
        return _real(value.real, part, what) + _real(value.imag, part, what)
    raise wrong_type(value, ctype, what)


def _is_ctypes_string(value: object) -> bool:
    return isinstance(value, (ctypes.c_char_p, ctypes.c_wchar_p))


def _python_number(value: Any) -> object:
    kind = value.dtype.kind
    if kind == "c":
        return complex(value)
    if kind == "f" or "float" in type(value).__name__:  # the types of ml_dtypes have kind "V"
        return float(value)
    return value.item() if kind in "biuS" else value


def _integer(value: int, ctype: CType, what: str) -> bytes:
    half = 1 << (8 * ctype.size - 1)
    low = 0 if ctype.kind in (Kind.UINT, Kind.BOOL) else -half
    high = {Kind.INT: half - 1, Kind.BOOL: 1}.get(ctype.kind, 2 * half - 1)
    if not low <= value <= high:
        raise _out_of_range(value, low, high, ctype, what)
    return value.to_bytes(ctype.size, "little", signed=value < 0)


def _real(value: float, ctype: CType, what: str) -> bytes:
    try:
        if ctype.kind is Kind.BFLOAT:
            return struct.pack("<f", _round_to_bfloat16(float(value)))[2:]
        return struct.pack("<" + FLOAT_CODES[ctype.size], float(value))
    except OverflowError:
        largest = _LARGEST_BFLOAT16 if ctype.kind is Kind.BFLOAT else _LARGEST[ctype.size]
        raise _out_of_range(value, -largest, largest, ctype, what) from None


def _round_to_bfloat16(value: float) -> float:
    """To the nearest, ties to even, in one step: rounding to float32 first can land on a tie."""
    if not math.isfinite(value):
        return value
    step = max(math.frexp(value)[1] - 8, -133)  # 8 significant bits, or fewer if subnormal
    return math.copysign(math.ldexp(round(math.ldexp(value, -step)), step), value)


def _vector(value: Any, ctype: CType, what: str) -> bytes:
    lane = replace(ctype, size=ctype.size // ctype.lanes, lanes=1)
    if ctype.kind is Kind.FLOAT and isinstance(value, (complex, np.complexfloating)):
        value = (value.real, value.imag)  # `cuComplex` is another name for `float2`

    is_row = type(value) is np.ndarray and value.ndim == 1 and could_be_a_value(value)
    if is_row or isinstance(value, (tuple, list, ctypes.Array)):
        if len(value) != ctype.lanes:
            raise wrong_type(value, ctype, what)
        return b"".join(_number(item, lane, what) for item in value)

    data = _record(value, ctype, what)
    dtype = _dtype_of_record(value)
    if dtype is not None and dtype.names and leaves(dtype) != {lane_dtype(ctype)}:
        raise ArgumentError(
            f"{what} is `{ctype}` but the record's fields are {dtype}. "
            f"Pass a tuple of {ctype.lanes} numbers.",
            code=ValidationCode.ARGUMENT_TYPE,
        )
    return data


def _record(value: Any, ctype: CType, what: str) -> bytes:
    if not isinstance(value, (bytes, np.generic, *CTYPES_VALUES)) or _is_ctypes_string(value):
        raise wrong_type(value, ctype, what)
    dtype = _dtype_of_record(value)
    if dtype is not None and (dtype.hasobject or not is_native(dtype)):
        raise ArgumentError(
            f"{what} is `{ctype}` but the record's fields are {dtype}. "
            "Use only numbers, in the machine's own byte order.",
            code=ValidationCode.ARGUMENT_TYPE,
        )

    data = value.tobytes() if isinstance(value, np.generic) else bytes(value)
    if len(data) != ctype.size:
        raise ArgumentError(
            f"{what} is `{ctype}`, of {ctype.size} bytes, but the {type(value).__name__} given "
            f"has {len(data)}. Match the kernel's type; a NumPy record needs align=True for C's "
            "padding.",
            code=ValidationCode.ARGUMENT_TYPE,
            requested=len(data),
            limit=ctype.size,
        )
    return data


def _dtype_of_record(value: Any) -> np.dtype[Any] | None:
    if isinstance(value, np.generic):
        return value.dtype
    if not isinstance(value, CTYPES_RECORDS):
        return None
    try:
        dtype: np.dtype[Any] = np.dtype(type(value))
    except (TypeError, ValueError, NotImplementedError):  # NumPy has no bit fields or pointers
        return None
    return dtype


def _untyped(value: object, ctype: CType, what: str) -> bytes:
    """Only the size is known, so the value's own type has to be believed."""
    if not isinstance(value, np.generic):
        if isinstance(value, int) and ctype.size in (1, 2, 4, 8):
            return _integer(value, ctype, what)
        if isinstance(value, float) and ctype.size in FLOAT_CODES:
            return _real(value, ctype, what)
        if isinstance(value, complex) and ctype.size in (8, 16):
            return _number(value, replace(ctype, kind=Kind.COMPLEX), what)
    return _record(value, ctype, what)


def wrong_type(value: object, ctype: CType, what: str) -> ArgumentError:
    """The refusal of a value that is not the right sort of thing at all."""
    return ArgumentError(
        f"{what} is `{ctype}` but was given {_described(value)}. {_advice(value, ctype)}",
        code=ValidationCode.ARGUMENT_TYPE,
        requested=type(value).__name__,
        limit=ctype.name,
    )


def _is_array(value: object) -> bool:
    protocols = ("__dlpack__", "__cuda_array_interface__")
    return isinstance(value, (ArrayView, SchedulerArray, Pointer)) or any(
        hasattr(type(value), protocol) for protocol in protocols
    )


def _described(value: object) -> str:
    if value is None:
        return "None"
    if isinstance(value, Marked):
        return repr(value)
    if _is_array(value):
        return "a pointer" if isinstance(value, Pointer) else "an array"
    if isinstance(value, (int, float, complex)):
        return f"the {type(value).__name__} {shown(value)}"
    if isinstance(value, (tuple, list)):
        return f"a {type(value).__name__} of {len(value)}"
    return f"a value of type {type(value).__name__}"


def _advice(value: object, ctype: CType) -> str:
    if isinstance(value, Coroutine):
        return "An `await` is missing before it."
    if ctype.is_function_pointer:
        return (
            "Store the function in a __device__ variable, read that with "
            'sched.symbol(module, name, "uint64") and sched.to_host(), and pass pointer(address).'
        )
    if ctype.kind is Kind.POINTER:
        return "Pass an array, None, or pointer(address), and check the order of the arguments."
    if isinstance(value, Marked):
        return "Only a pointer takes read(), write() and their kin: pass the value alone."
    if ctype.kind is Kind.STRUCT:
        return f"Pass a NumPy record, a ctypes structure or bytes, of {ctype.size} bytes."
    if ctype.kind is Kind.BITS:
        return f"Pass a NumPy scalar or record of {ctype.size} bytes, or give a signature=."
    if ctype.lanes > 1:
        return f"Pass a tuple of {ctype.lanes} numbers."
    if _is_array(value):
        return "Check the order of the arguments, or pass x.item() for an array of one number."
    if ctype.kind in _INTEGERS:
        return "Pass an integer."
    return "Pass a number." if ctype.kind is Kind.COMPLEX else "Pass a real number."


def _out_of_range(value: float, low: float, high: float, ctype: CType, what: str) -> ArgumentError:
    return ArgumentError(
        f"{what} is `{ctype}`, which holds {low} to {high}, but was given {shown(value)}. "
        "Pass a value in that range, or widen the parameter.",
        code=ValidationCode.ARGUMENT_RANGE,
        requested=value,
        limit=(low, high),
    )


def shown(number: complex) -> str:
    """A number for a message. Python refuses to print an integer of thousands of digits."""
    if isinstance(number, int) and number.bit_length() > 256:
        return f"about {'-' if number < 0 else ''}2**{number.bit_length()}"
    return str(number)
