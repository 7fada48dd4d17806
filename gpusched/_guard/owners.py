"""From the wrapper that a launch was given to whatever owns its memory."""

from __future__ import annotations

import ctypes
from contextlib import suppress
from typing import Any

from .._describe.access import Pointer
from .adapters.dlpack import held_view
from .adapters.registry import adapter_for, read_array
from .lifetimes import UNKNOWN, Lifetime, watch, watch_export, watch_wrapper
from .views import ArrayView, Borrowed, SchedulerArray, anywhere

_MOST_WRAPPERS = 64  # and so no loop


def lifetime_of(owner: object) -> Lifetime:
    """Like a weak reference to the memory that a span's `owner` keeps alive.

    It may keep a wrapper whose owner cannot be found, so ask only about memory that is spoiled.
    """
    view: ArrayView | None = None  # of the last wrapper, which says where the memory is
    with suppress(Exception):  # another library's attributes may raise anything
        for _ in range(_MOST_WRAPPERS):
            if isinstance(owner, Lifetime):
                return owner
            array, hold = (owner.array, owner.hold) if type(owner) is Borrowed else (owner, None)
            if (adapter := adapter_for(array)) is not None:
                view = None if type(array) is Pointer else _view_of(array) or view
                owner = adapter.behind(array, hold)
            elif type(owner) is Borrowed:
                owner = _behind_unknown(array, view := held_view(owner), hold)
            elif view := view or _view_of(array):
                owner = _behind_unknown(array, view, None if view.host is None else array)
            else:
                return watch(owner)  # an allocation of ours, or the stated owner of a pointer
    return UNKNOWN


def _behind_unknown(wrapper: Any, view: ArrayView, hold: object) -> object:
    """A wrapper of no known type may have the array that it borrows from as an attribute.

    If not, `hold` is kept: a capsule or a buffer. A device array itself is never kept, since it may
    well be the owner, and a launch that has ended holds none of its arrays.
    """
    if isinstance(wrapper, (ctypes.Array, ctypes.Structure)) and wrapper._b_needsfree_:
        return watch(wrapper)
    for value in getattr(wrapper, "__dict__", {}).values():
        held = _view_of(value) if adapter_for(value) else None
        if held is not None and held.start <= view.address < held.end:
            return value
    if hold is None:
        return watch_export(view.address) or UNKNOWN
    return watch_wrapper(hold, view.address, view.nbytes)


def _view_of(array: Any) -> ArrayView | None:
    """None if it is no array, or cannot be read at once."""
    if isinstance(array, SchedulerArray):
        return array._view
    with suppress(Exception):
        adapter = adapter_for(array)
        return read_array(array, anywhere(adapter.device(array) if adapter else 0), "", None)
    return None
