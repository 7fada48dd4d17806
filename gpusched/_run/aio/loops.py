"""The few things that anyio does not offer, or not cheaply enough for every launch.

The scheduler's background work is done by callbacks. So it has no asyncio task that a shutdown
could cancel, can be closed from any task, and wraps no error in an exception group.
"""

from __future__ import annotations

import asyncio
import contextvars
import inspect
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

import anyio
import anyio.lowlevel

from .cancellation import AsyncioScopeReader, ScopeReader
from .waiters import Resumer, TrioWaiter, Waiter

Callback = Callable[[], object]
Routine = Callable[[], Coroutine[Any, Any, None]]


class Loop(ABC):
    new_waiter: Callable[[], Waiter]
    running: Callable[[], object]
    """Something that stands for the loop running on this thread, or None."""

    def __init__(self) -> None:
        # Looked up once, since anyio's own function finds the running library on every call.
        library = anyio.lowlevel.current_token().backend_class
        self.raise_if_cancelled = library.checkpoint_if_cancelled
        self.scopes = ScopeReader()
        self.thread = threading.current_thread()

    @abstractmethod
    def spawn(self, routine: Routine) -> None:
        """Run a task that no caller's cancellation reaches."""

    @abstractmethod
    def call_soon(self, callback: Callback) -> None:
        """Call it once the tasks that are ready have had their turn."""

    @abstractmethod
    def call_later(self, delay: float, callback: Callback) -> Callback:
        """Return the function that cancels the call."""

    @abstractmethod
    def call_from_anywhere(self, callback: Callback) -> bool:
        """Safe on any thread and in a finalizer. False means that the loop has ended."""

    @abstractmethod
    def watch(self, descriptor: int, visit: Callable[[], bool]) -> Callback:
        """Call `visit` when the descriptor is readable, and on each turn until it returns True.

        Return the function that ends this.
        """


def current_loop() -> Loop:
    is_asyncio = anyio.get_cancelled_exc_class() is asyncio.CancelledError
    return AsyncioLoop() if is_asyncio else TrioLoop()


class AsyncioLoop(Loop):
    def __init__(self) -> None:
        super().__init__()
        self._loop = asyncio.get_running_loop()
        backend = inspect.getmodule(self.raise_if_cancelled)
        self.scopes = AsyncioScopeReader(backend, self._loop)
        self._tasks: set[asyncio.Task[None]] = set()
        self._resumer = Resumer(self._loop)
        self.new_waiter = self._resumer.new_waiter
        self.running = asyncio._get_running_loop  # exported, and `None` rather than an error

    def spawn(self, routine: Routine) -> None:
        task = self._loop.create_task(routine(), name="gpusched", context=contextvars.Context())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def call_soon(self, callback: Callback) -> None:
        self._loop.call_soon(callback, context=contextvars.Context())

    def call_later(self, delay: float, callback: Callback) -> Callback:
        return self._loop.call_later(delay, callback, context=contextvars.Context()).cancel

    def call_from_anywhere(self, callback: Callback) -> bool:
        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(callback, context=contextvars.Context())
            return True
        return False

    def watch(self, descriptor: int, visit: Callable[[], bool]) -> Callback:
        loop, resumer, context = self._loop, self._resumer, contextvars.Context()
        polling = stopped = False

        def poll() -> None:
            nonlocal polling
            polling = False
            resumer.is_due = True  # right here, which saves the tasks a turn of the loop
            try:
                if not stopped and not visit():
                    polling = True
                    loop.call_soon(poll, context=context)
            finally:
                resumer.resume_all()

        def on_readable() -> None:
            if not polling:
                poll()

        def stop() -> None:
            nonlocal stopped
            if not stopped:
                stopped = True
                loop.remove_reader(descriptor)

        loop.add_reader(descriptor, on_readable)
        return stop


class TrioLoop(Loop):
    def __init__(self) -> None:
        import trio

        super().__init__()
        self._trio = trio
        self._token = trio.lowlevel.current_trio_token()
        self.new_waiter = lambda: TrioWaiter(trio.lowlevel)
        self.running = self._running_token

    def _running_token(self) -> object:
        try:
            return self._trio.lowlevel.current_trio_token()
        except RuntimeError:
            return None

    def spawn(self, routine: Routine) -> None:
        self._trio.lowlevel.spawn_system_task(routine, name="gpusched")

    def call_soon(self, callback: Callback) -> None:
        self._token.run_sync_soon(callback)

    def call_later(self, delay: float, callback: Callback) -> Callback:
        scope, deadline = self._trio.CancelScope(), self._trio.current_time() + delay

        async def sleep_and_call() -> None:
            with scope:
                await self._trio.sleep_until(deadline)
                if not scope.cancel_called:
                    callback()

        self.spawn(sleep_and_call)
        return scope.cancel

    def call_from_anywhere(self, callback: Callback) -> bool:
        with suppress(self._trio.RunFinishedError):
            self._token.run_sync_soon(callback)
            return True
        return False

    def watch(self, descriptor: int, visit: Callable[[], bool]) -> Callback:
        scope, lowlevel = self._trio.CancelScope(), self._trio.lowlevel

        async def keep_watch() -> None:
            with scope, suppress(self._trio.ClosedResourceError):
                await lowlevel.checkpoint()
                while not scope.cancel_called:
                    if visit():
                        await lowlevel.wait_readable(descriptor)
                    else:
                        await lowlevel.checkpoint()

        def stop() -> None:
            if not scope.cancel_called:
                scope.cancel()
                lowlevel.notify_closing(descriptor)

        self.spawn(keep_watch)
        return stop
