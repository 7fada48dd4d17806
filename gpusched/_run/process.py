"""What schedulers share because they share a process: faults, forks and its exit."""

from __future__ import annotations

import atexit
import ctypes
import os
import threading
from collections.abc import Hashable
from typing import Protocol

from .._describe.errors import DeviceFault


class Member(Protocol):
    """An open scheduler."""

    @property
    def fault_domain(self) -> Hashable: ...

    def names_in_flight(self) -> list[str]: ...

    def break_soon(self, fault: DeviceFault) -> None: ...

    def close_at_exit(self) -> None: ...

    def note_fork(self) -> None: ...


_lock = threading.Lock()
_members: set[Member] = set()
_faults: dict[Hashable, DeviceFault] = {}


def register(member: Member) -> None:
    with _lock:
        _members.add(member)


def forget(member: Member) -> None:
    with _lock:
        _members.discard(member)


def fault_in(domain: Hashable) -> DeviceFault | None:
    return _faults.get(domain)


def fault_beside(domain: Hashable) -> DeviceFault | None:
    """A fault in `domain` or, since CUDA then calls the whole process unfit, on another GPU."""
    on_gpus = (fault for other, fault in list(_faults.items()) if _is_cuda(other))
    return fault_in(domain) or (next(on_gpus, None) if _is_cuda(domain) else None)


def _is_cuda(domain: Hashable) -> bool:
    return isinstance(domain, tuple) and domain[:1] == ("cuda",)


def members_of(domain: Hashable) -> list[Member]:
    with _lock:
        return [member for member in _members if member.fault_domain == domain]


def record_fault(domain: Hashable, fault: DeviceFault) -> DeviceFault:
    """Return the domain's first fault, which is the one that explains the others."""
    return _faults.setdefault(domain, fault)


def leak(held: object) -> None:
    """Keep `held` for ever. Unlike a global, it is not even freed as the interpreter exits."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(held))


def _at_exit() -> None:
    for member in list(_members):
        member.close_at_exit()


def _after_fork() -> None:
    global _lock
    _lock = threading.Lock()
    for member in _members:
        member.note_fork()
        leak(member)  # its memory and threads are the parent's
    _members.clear()


atexit.register(_at_exit)
os.register_at_fork(after_in_child=_after_fork)
