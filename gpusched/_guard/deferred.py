"""Preparing arguments for a `bind` that cannot happen at the call."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._describe.access import Marked, Pointer
from .._describe.errors import ArgumentError, ValidationCode
from .arrays import find_view
from .scalars import CTYPES_VALUES, could_be_a_value
from .views import NeedsExport, Place, SchedulerArray

# Nothing about these can change, or else it must be judged at `bind`, like a release.
_JUDGED_LATER = (int, float, bytes, Pointer, SchedulerArray)


def capture(args: Sequence[object], place: Place) -> tuple[Any, ...]:
    """Fix what could change while the caller is suspended: current streams and by-value data."""
    return tuple(_capture(arg, place, f"Argument {n}") for n, arg in enumerate(args, 1))


def copy_value(arg: Any) -> Any:
    """A copy of `arg` if it is mutable and can only be passed by value, and otherwise `arg`."""
    if isinstance(arg, (np.void, list)):  # a record taken from an array is a view of that array
        return arg.copy()
    if isinstance(arg, CTYPES_VALUES):
        return type(arg).from_buffer_copy(arg)
    return arg


def _capture(arg: Any, place: Place, what: str) -> object:
    if isinstance(arg, Marked):
        return arg.around(_capture(arg.target, place, what))
    arg = copy_value(arg)
    if isinstance(arg, _JUDGED_LATER):
        return arg

    try:
        view = find_view(arg, place, what)
    except NeedsExport:
        return arg
    except ArgumentError as error:
        if error.code is ValidationCode.STREAM:
            raise  # the capture may have ended by the time of `bind`
        return arg  # `bind` will refuse it, and can name the parameter
    if view is None:
        return arg
    if type(arg) is np.ndarray and could_be_a_value(arg):
        view.snapshot = arg.copy()
    return view


def export(args: Sequence[object], place: Place, stream: int) -> tuple[Any, ...]:
    """Read the arrays that raised `NeedsExport`, making `stream` wait for them. This can block."""
    return tuple(_export(arg, place, stream, f"Argument {n}") for n, arg in enumerate(args, 1))


def _export(arg: object, place: Place, stream: int, what: str) -> object:
    if isinstance(arg, Marked):
        return arg.around(_export(arg.target, place, stream, what))
    if not hasattr(arg, "__dlpack__") or isinstance(arg, _JUDGED_LATER):
        return arg

    # An array that needs no export is left alone: this thread's current streams are not its own.
    try:
        find_view(arg, place, what)
    except NeedsExport:
        return find_view(arg, place, what, stream)
    except ArgumentError:
        pass
    return arg
