"""The two things that a pool needs of its event loop and anyio does not offer."""

from __future__ import annotations

import asyncio
import contextvars
from collections.abc import Callable, Coroutine
from contextlib import suppress
from typing import Any

import anyio
import anyio.lowlevel


class Background:
    def __init__(self) -> None:
        self._tasks: set[asyncio.Task[None]] = set()
        self._is_asyncio = anyio.get_cancelled_exc_class() is asyncio.CancelledError
        self._token: Any = anyio.lowlevel.current_token().native_token

    def spawn(self, routine: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Run a task that no caller's cancellation reaches."""
        if self._is_asyncio:
            task = asyncio.create_task(routine(), name="gpusched", context=contextvars.Context())
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)
        else:
            import trio

            trio.lowlevel.spawn_system_task(routine, name="gpusched")

    def call_from_anywhere(self, callback: Callable[[], object]) -> None:
        """It does not wait, and does nothing once the loop has ended."""
        with suppress(RuntimeError):
            if self._is_asyncio:
                self._token.call_soon_threadsafe(callback)
            else:
                self._token.run_sync_soon(callback)
