"""The call that this code is running in, if any."""

from __future__ import annotations

import threading
from contextvars import ContextVar
from typing import Any

CALL: ContextVar[Any] = ContextVar("gpusched call", default=None)
"""A `RunningCall`. Threads and tasks that its function starts inherit it, and may outlive it."""


def running_call() -> Any:
    """The `RunningCall` whose function this thread is in, or None."""
    call = CALL.get()
    return call if call is not None and call.thread_id == threading.get_ident() else None


def is_inside_call(place: object) -> bool:
    """Whether this thread or task acts for a function that the scheduler at `place` is running."""
    call = CALL.get()
    return call is not None and call.place is place and call.thread_id is not None
