"""Running a coroutine on an event loop for a thread that waits for it.

Waking a thread costs several launches, and one that wakes to find the GIL taken must be woken
again. So they take turns. The loop wakes only the first of the threads that it has answered, and
each wakes the next. The last wakes the loop, which takes all the requests that have gathered.
"""

from __future__ import annotations

import os
import threading
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any

from .._describe.errors import GpuSchedError, SchedulerClosed
from .._run.aio.loops import Loop
from .agents import Agents
from .request import Request

PULSE = 1.0
"""How often a waiting thread checks that the loop is still there to answer it, in seconds."""


class LoopEnded(SchedulerClosed):
    """Nothing is left to serve a request."""


class Bridge:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._process = os.getpid()
        self._agents = Agents(loop, self._answer)
        self._inbox: deque[Request] = deque()
        self._waking: deque[Request] = deque()  # answered, but their threads have not run since
        self._is_rung = False  # whether `_collect` is going to run
        self._is_closed = False

    # On the waiting thread

    def check_thread(self) -> None:
        """Refuse a thread that the loop could never answer."""
        if os.getpid() != self._process:
            raise GpuSchedError(
                "This scheduler was opened before a fork. Open a new one in each process."
            )
        if self._is_closed:
            raise _ended()
        if threading.current_thread() is self._loop.thread:
            self._call(self._collect)  # which raises if the loop has ended
            raise GpuSchedError(
                "A BlockingScheduler cannot be used on its scheduler's own event loop, which would "
                "then wait for itself. Await the Scheduler's method, or use another thread."
            )

    def run(self, request: Request) -> Any:
        """Return its value or raise its error. An interrupt, such as Ctrl-C, cancels it."""
        try:
            self._inbox.append(request)
            self._ring()
            self._wait(request)
        except LoopEnded:
            raise
        except BaseException:
            # Wait for the loop to agree: from then on, nothing is written to the caller's arrays.
            if self._loop.call_from_anywhere(partial(self._withdraw, request)):
                self._wait(request)
            raise
        finally:
            self._pass_turn(request)
        if request.error is not None:
            raise request.error
        return request.value

    def _pass_turn(self, request: Request) -> None:
        try:
            self._waking.remove(request)
        except ValueError:  # it has no answer, or `_recover` has woken everybody
            return
        if not self._wake_first() and self._inbox:
            with suppress(LoopEnded):  # its own answer stands
                self._ring()

    def _wake_first(self) -> bool:
        """On any thread. Waking one twice does no harm."""
        try:
            self._waking[0].wake()
        except IndexError:
            return False
        return True

    def _ring(self) -> None:
        if self._is_closed:
            raise _ended()
        if not (self._is_rung or self._waking):
            self._is_rung = True
            self._call(self._collect)

    def _wait(self, request: Request) -> None:
        while not request.wait(PULSE):
            if not self._loop.call_from_anywhere(self._recover) and not request.is_answered:
                raise _ended()

    def _call(self, callback: Callable[[], None]) -> None:
        if not self._loop.call_from_anywhere(callback):
            self._is_closed = True
            raise _ended()

    # On the loop

    async def close(self) -> None:
        """Refuse new requests, and wait until those under way have their answers."""
        self._is_closed = True
        self._collect()
        await self._agents.finish()

    def _collect(self) -> None:
        self._is_rung = False  # first, so that a request which comes too late for this rings again
        while self._inbox:
            request = self._inbox.popleft()
            if self._is_closed:
                request.error = _ended()
                self._answer(request)
            else:
                self._agents.serve(request)

    def _answer(self, request: Request) -> None:
        if not request.is_answered:
            self._waking.append(request)
            request.answer()
            if len(self._waking) == 1:
                self._wake_first()

    def _withdraw(self, request: Request) -> None:
        if not request.cancel():
            self._answer(request)
        self._recover()

    def _recover(self) -> None:
        """A thread that is interrupted may leave at any point, without passing on its turn."""
        with suppress(IndexError):
            while True:
                self._waking.popleft().wake()
        self._collect()
        self._agents.recover()


def _ended() -> LoopEnded:
    return LoopEnded("The scheduler is closed, and its event loop has ended.")
