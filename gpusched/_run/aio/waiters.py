"""One task's one wait, on asyncio and on trio.

Both kinds know of their task's cancellation before that task runs again, which is what lets the
engine hold back work whose caller has only just been cancelled.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Generator
from contextvars import Context
from typing import Any


class Waiter:
    __slots__ = ("is_cancelled", "is_done")

    def __init__(self) -> None:
        self.is_done = False
        self.is_cancelled = False

    def wake(self) -> None:
        raise NotImplementedError

    def __await__(self) -> Generator[Any, None, None]:
        raise NotImplementedError


class Resumer:
    """Resumes many tasks from one callback, where asyncio's futures would schedule one each."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.is_due = False  # whether `resume_all` is going to be called
        self._woken: list[AsyncioWaiter] = []
        # A task asks what woke it for its result, and has a far quicker way to ask a real future.
        self.success: asyncio.Future[None] = asyncio.Future(loop=loop)
        self.success.set_result(None)

    def new_waiter(self) -> Waiter:
        """It is passed around as a value, which a compiled method of a final class cannot be."""
        return self._new_waiter()

    def _new_waiter(self) -> Waiter:
        waiter = AsyncioWaiter.__new__(AsyncioWaiter)
        waiter.is_done = waiter.is_cancelled = waiter._asyncio_future_blocking = False
        waiter._resumer = self
        waiter._callback = waiter._context = waiter._message = None
        return waiter

    def add(self, waiter: AsyncioWaiter) -> None:
        self._woken.append(waiter)
        if not self.is_due:
            self._schedule()

    def resume_all(self) -> None:
        """Call it only from a callback of the loop: no task can be stepped inside another."""
        resumed = 0
        try:
            for _ in range(len(self._woken)):
                waiter = self._woken[resumed]
                resumed += 1
                waiter.resume()
        finally:  # a task may have woken others, or raised KeyboardInterrupt
            del self._woken[:resumed]
            self.is_due = False
            if self._woken:
                self._schedule()

    def _schedule(self) -> None:
        self.is_due = True
        self.loop.call_soon(self.resume_all)


class AsyncioWaiter(Waiter):
    """Future-like, as `asyncio.isfuture` defines it, as far as a task that awaits it can tell."""

    __slots__ = ("_asyncio_future_blocking", "_callback", "_context", "_message", "_resumer")

    _asyncio_future_blocking: bool
    _resumer: Resumer
    _callback: Any
    _context: Any
    _message: object

    def wake(self) -> None:
        if not self.is_done:
            self.is_done = True
            if self._callback is not None:
                self._resumer.add(self)

    def resume(self) -> None:
        callback, context = self._callback, self._context
        self._callback = self._context = None
        context.run(callback, self if self.is_cancelled else self._resumer.success)

    # What a task calls

    def __await__(self) -> Any:
        return self

    def __iter__(self) -> AsyncioWaiter:
        return self

    def __next__(self) -> AsyncioWaiter:
        if self.is_done:
            raise StopIteration
        self._asyncio_future_blocking = True
        return self

    def get_loop(self) -> asyncio.AbstractEventLoop:
        return self._resumer.loop

    def add_done_callback(self, callback: Callable[[Any], object], *, context: Context) -> None:
        self._callback = callback
        self._context = context

    def cancel(self, msg: object = None) -> bool:
        if self.is_done:
            return False
        self.is_cancelled = True
        self._message = msg
        self.wake()
        return True

    def done(self) -> bool:
        return self.is_done

    def cancelled(self) -> bool:
        return self.is_cancelled

    def result(self) -> None:
        if self.is_cancelled:
            raise asyncio.CancelledError(*([] if self._message is None else [self._message]))


class TrioWaiter(Waiter):
    __slots__ = ("_lowlevel", "_task")

    def __init__(self, lowlevel: Any) -> None:
        Waiter.__init__(self)
        self._lowlevel = lowlevel
        self._task = None

    def wake(self) -> None:
        if not self.is_done:
            self.is_done = True
            if self._task is not None:
                self._lowlevel.reschedule(self._task)

    def __await__(self) -> Generator[Any, None, None]:
        if not self.is_done:
            self._task = self._lowlevel.current_task()
            yield from self._lowlevel.wait_task_rescheduled(self._abort).__await__()

    def _abort(self, _: object) -> Any:
        self.is_done = self.is_cancelled = True
        return self._lowlevel.Abort.SUCCEEDED
