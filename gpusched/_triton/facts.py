"""What Triton's compiler may be told about an argument.

A fact is a Triton type, with `DIVISIBLE` after it if the number or the address is a multiple of
16, or else `ONE` or `NONE`. Code compiled for a fact is wrong for any argument without it, so facts
are read anew at every launch. They are strings because those are quick to hash.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from .._describe.access import Marked, Pointer
from .._describe.errors import ArgumentError, ValidationCode
from .._describe.triton_function import LaunchParameter
from .._describe.triton_types import BY_DTYPE_NAME
from .._guard.arrays import ArrayView, Place, SchedulerArray, dtype_name, find_view
from .._guard.imported import is_a

DIVISIBLE = ":16"
ONE = "1"
NONE = "None"

_UNTYPED = "*void"

_UNKNOWN, _NUMPY, _GPUSCHED, _CUPY, _TORCH = range(5)
_frameworks: dict[type, int] = {}
_facts_by_dtype: dict[object, tuple[str, str]] = {}  # for a misaligned array, and an aligned one


def quick_fact(argument: Any) -> str | None:
    """None leaves the argument to `full_fact`, which takes more kinds and can word a refusal."""
    kind = type(argument)
    if kind is int:
        return _integer_fact(argument)
    if kind is float:
        return "fp32"
    if kind is bool:
        return "u1"
    if kind is Marked:
        argument = argument.target
    if argument is None:
        return NONE

    framework = _frameworks.get(type(argument), _UNKNOWN)
    if framework == _UNKNOWN:
        return None
    try:
        if framework == _TORCH:
            address = argument.data_ptr() if argument.is_cuda else 1
        elif framework == _CUPY:
            address = argument.data.ptr
        else:
            address = argument._view.address if framework == _GPUSCHED else 1
        facts = _facts_by_dtype[argument.dtype]
        return facts[0] if address & 15 else facts[1]
    except Exception:
        return None


def full_fact(argument: Any, parameter: LaunchParameter, place: Place, what: str) -> str:
    """The fact of what `quick_fact` left. Raises `ArgumentError`, or `NeedsExport`."""
    if isinstance(argument, np.generic):
        argument = argument.item()
    if isinstance(argument, bool):
        return "u1"
    if isinstance(argument, int | float):
        return "fp32" if isinstance(argument, float) else _integer_fact(int(argument))

    target = argument.target if isinstance(argument, Marked) else argument
    view = find_view(target, place, what)
    if view is None:
        raise ArgumentError(
            f"{what} must be an array, a number or None, not {type(target).__name__}. For a "
            "constant, annotate the parameter as tl.constexpr. For a tuple or a TensorDescriptor, "
            "launch the function as usual inside `sched.call`.",
            code=ValidationCode.ARGUMENT_TYPE,
        )

    element = None if type(view.owner) is Pointer else BY_DTYPE_NAME.get(dtype_name(view.dtype))
    if element is None:
        if parameter.type is None:
            raise _no_element_type(view, what)
        return _pointer_facts(_UNTYPED)[_is_aligned(view)]

    facts = _pointer_facts(f"*{element}")
    _learn(target, facts)
    return facts[_is_aligned(view)]


def _no_element_type(view: ArrayView, what: str) -> ArgumentError:
    if type(view.owner) is Pointer:
        problem = "is an address with no element type. Give from_triton a signature that has it."
    else:
        problem = (
            f"holds {dtype_name(view.dtype)}, which Triton cannot point to. View or convert it as "
            f"one of: {', '.join(BY_DTYPE_NAME)}."
        )
    return ArgumentError(f"{what} {problem}", code=ValidationCode.ARRAY_DTYPE)


def _pointer_facts(pointer_type: str) -> tuple[str, str]:
    return pointer_type, pointer_type + DIVISIBLE


def _is_aligned(view: ArrayView) -> bool:
    # Where a host array will lie on the device is not known yet.
    return view.host is None and not view.address % 16


def _integer_fact(value: int) -> str:
    if value == 1:
        return ONE
    if -0x80000000 <= value <= 0x7FFFFFFF:
        return "i32" if value & 15 else "i32:16"
    return ("i64" if value < 2**63 else "u64") + ("" if value & 15 else DIVISIBLE)


def _learn(array: Any, facts: tuple[str, str]) -> None:
    """Let `quick_fact` know this type of array, and this dtype as its framework spells it."""
    if type(array) is np.ndarray:
        _frameworks[type(array)] = _NUMPY
    elif isinstance(array, SchedulerArray):
        _frameworks[type(array)] = _GPUSCHED
    elif is_a(array, "cupy", "ndarray"):
        _frameworks[type(array)] = _CUPY
    elif is_a(array, "torch", "Tensor"):
        _frameworks[type(array)] = _TORCH
    else:
        return
    _facts_by_dtype[array.dtype] = facts
