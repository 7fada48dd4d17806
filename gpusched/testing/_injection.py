"""Refusals, faults and stalls on demand: what the scripted and the faulty backend share."""

from __future__ import annotations

import threading
from collections import Counter, deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import anyio

from .._describe.errors import DeviceFault, ValidationError
from ..backend import Backend

PATIENCE = 30.0

METHODS = Backend.__abstractmethods__ | {"abort", "active_clusters", "elapsed", "is_capturing"}
ON_THE_LOOP = frozenset({"prepare", "pointer_info", "is_capturing"})


class Injection:
    """A backend calls `_enter` at the top of each method, and `_check_fault` in `query`."""

    def __init__(self) -> None:
        self.calls: Counter[str] = Counter()
        self._injection_lock = threading.Lock()
        self._errors: dict[str, deque[Exception]] = {}
        self._gates: dict[str, threading.Event] = {}
        self._fault: DeviceFault | None = None

    def fail_next(self, method: str, error: Exception) -> None:
        """Make the next call of a backend method, such as "launch" or "allocate", raise."""
        if not isinstance(error, Exception):
            raise ValidationError(
                f'fail_next takes an error such as OutOfMemory("no room"), not {error!r}.'
            )
        self._errors.setdefault(_checked(method), deque()).append(error)

    def fault(self, message: str = "an illegal memory access") -> None:
        """Break the device, as a bad kernel would. A scheduler notices when it has work there."""
        self._fault = DeviceFault(message)

    @contextmanager
    def stall(self, method: str) -> Iterator[None]:
        """Make calls of a backend method block until the end of the `with` block."""
        if _checked(method) in ON_THE_LOOP:
            raise ValidationError(
                f"{method} runs on the event loop's thread, so nothing could end its stall. "
                'Stall a method such as "launch".'
            )
        gate = self._gates[method] = threading.Event()
        try:
            yield
        finally:
            gate.set()

    async def until(self, condition: Callable[[], object]) -> None:
        """Wait for the pump's thread to get somewhere, as in `until(lambda: backend.issued)`."""
        with anyio.fail_after(PATIENCE):
            while not condition():  # noqa: ASYNC110  (any condition, so there is no event)
                await anyio.sleep(0.0005)

    def _enter(self, method: str) -> None:
        with self._injection_lock:
            self.calls[method] += 1
        if method in self._gates:
            self._gates[method].wait(PATIENCE)
        with self._injection_lock:
            if not self._errors.get(method):
                return
            error = self._errors[method].popleft()
        if isinstance(error, DeviceFault):
            self._fault = error
        raise error

    def _check_fault(self) -> None:
        if self._fault is not None:
            raise self._fault


def _checked(method: str) -> str:
    if not isinstance(method, str) or method not in METHODS:
        raise ValidationError(
            f"A backend has no method {method!r} to interfere with. Name one of: "
            f"{', '.join(sorted(METHODS))}."
        )
    return method
