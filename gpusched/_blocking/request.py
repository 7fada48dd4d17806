"""What one thread has asked the event loop to do, and what came of it."""

from __future__ import annotations

from collections.abc import Callable, Coroutine
from queue import Empty, SimpleQueue
from typing import Any

import anyio

from .._guard.caller import Caller

Routine = Callable[[], Any]
"""It is called on the loop. If it returns a coroutine, that is awaited."""


class Request:
    """Its thread reads `value` and `error` only once it is answered."""

    __slots__ = ("_gate", "_routine", "_scope", "caller", "error", "is_answered", "value")

    def __init__(self, routine: Routine) -> None:
        self._routine: Routine | None = routine
        self._scope: anyio.CancelScope | None = None
        self.caller: Caller | None = None
        self.value: Any = None
        self.error: BaseException | None = None
        self.is_answered = False
        self._gate: SimpleQueue[None] = SimpleQueue()

    # On the loop

    @property
    def is_wanted(self) -> bool:
        return self._routine is not None and not self.is_answered

    async def run(self, scope: anyio.CancelScope) -> None:
        """Call it inside `scope`. No frame here holds the arguments, so no traceback does."""
        self._scope = scope
        value = self._take_routine()()
        self.value = await value if isinstance(value, Coroutine) else value

    def _take_routine(self) -> Routine:
        routine, self._routine = self._routine, None
        assert routine is not None
        return routine

    def cancel(self) -> bool:
        """Cancel it if it is running, and return whether it was."""
        if self._scope is None:
            return False
        self._scope.cancel()
        return True

    def answer(self) -> None:
        self._scope = None
        self.is_answered = True

    # On any thread

    def wake(self) -> None:
        self._gate.put(None)

    # On its own thread

    def wait(self, seconds: float) -> bool:
        """Sleep until it is woken, or for `seconds`. Return whether it has been answered."""
        try:
            if not self.is_answered:
                self._gate.get(True, seconds)
        except Empty:
            pass
        return self.is_answered

    def forget(self) -> None:
        """Hold nothing any more: an error's traceback holds the request."""
        self._routine = self.caller = self.value = self.error = None
