"""What schedulers share because they share a process: faults, forks and its exit."""

from __future__ import annotations

import atexit
import ctypes
import os
import threading
from collections.abc import Hashable
from typing import TYPE_CHECKING

from .._describe.errors import DeviceFault

if TYPE_CHECKING:
    from .session import Session

_lock = threading.Lock()
_sessions: set[Session] = set()
_faults: dict[Hashable, DeviceFault] = {}


def register(session: Session) -> None:
    with _lock:
        _sessions.add(session)


def forget(session: Session) -> None:
    with _lock:
        _sessions.discard(session)


def fault_in(domain: Hashable) -> DeviceFault | None:
    return _faults.get(domain)


def sessions_in(domain: Hashable) -> list[Session]:
    with _lock:
        return [session for session in _sessions if session.backend.fault_domain == domain]


def record_fault(domain: Hashable, fault: DeviceFault) -> DeviceFault:
    """Return the domain's first fault, which is the one that explains the others."""
    return _faults.setdefault(domain, fault)


def leak(held: object) -> None:
    """Keep `held` for ever. Unlike a global, it is not even freed as the interpreter exits."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(held))


def _at_exit() -> None:
    for session in list(_sessions):
        session.close_at_exit()


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    for session in _sessions:
        session.intake.is_forked = True
        leak(session)  # its memory and threads are the parent's
    _sessions.clear()


atexit.register(_at_exit)
os.register_at_fork(after_in_child=_after_fork)
