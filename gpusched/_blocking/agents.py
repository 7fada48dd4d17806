"""The tasks that serve threads' requests.

An agent stays for the next request, since a new task and its cancel scope cost more than a launch.
Every request gets an agent at once, so one that waits holds up no other.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Callable

import anyio
import anyio.lowlevel

from .._describe.errors import SchedulerClosed
from .._guard.caller import ACTING_FOR
from .._run.aio.loops import Loop
from .._run.aio.waiters import Waiter
from .request import Request

LINGER = 0.05
"""Seconds after which an idle agent ends, so that an idle loop is left with no task of ours."""


class Agents:
    def __init__(self, loop: Loop, answer: Callable[[Request], None]) -> None:
        self._loop = loop
        self._answer = answer
        self._ready: deque[Request] = deque()
        self._busy = 0
        self._idle: list[Waiter] = []  # those that have waited longest come first
        self._unneeded = 0  # how many of them have been idle since the last dismissal
        self._is_dismissal_due = False

    def serve(self, request: Request) -> None:
        self._ready.append(request)
        while self._idle:
            waiter = self._idle.pop()
            self._unneeded = min(self._unneeded, len(self._idle))
            if not waiter.is_done:
                waiter.wake()
                return
        self._loop.spawn(self._work)

    def recover(self) -> None:
        """A shutdown that cancels every task may have taken an agent that was about to begin."""
        for _ in self._ready:
            self._loop.spawn(self._work)

    async def finish(self) -> None:
        """Wait for the requests under way. Call it only once none of them has to wait for long."""
        while self._ready or self._busy:
            await anyio.lowlevel.checkpoint()

    async def _work(self) -> None:
        """One agent. Cancelling its request ends it, since a scope is cancelled for good."""
        with anyio.CancelScope() as scope:
            while self._ready:
                await self._run(self._ready.popleft(), scope)
                if scope.cancel_called:
                    break
                await self._rest()

    async def _run(self, request: Request, scope: anyio.CancelScope) -> None:
        ACTING_FOR.set(request.caller)
        self._busy += 1
        try:
            if request.is_wanted:
                await request.run(scope)
        except anyio.get_cancelled_exc_class():
            request.error = SchedulerClosed("The event loop shut down while this call waited.")
            raise
        except BaseException as error:
            request.error = error
        finally:
            self._busy -= 1
            ACTING_FOR.set(None)
            self._answer(request)

    def _rest(self) -> Waiter:
        self._idle.append(waiter := self._loop.new_waiter())
        self._plan_dismissal()
        return waiter

    def _plan_dismissal(self) -> None:
        if self._idle and not self._is_dismissal_due:
            self._is_dismissal_due, self._unneeded = True, len(self._idle)
            self._loop.call_later(LINGER, self._dismiss)

    def _dismiss(self) -> None:
        """An agent that wakes to find no request returns."""
        for waiter in self._idle[: self._unneeded]:
            waiter.wake()
        del self._idle[: self._unneeded]
        self._is_dismissal_due = False
        self._plan_dismissal()
