"""A thread with an event loop, which keeps one scheduler open."""

from __future__ import annotations

import asyncio
import threading
from concurrent.futures import Future, InvalidStateError
from contextlib import suppress

from .._run.scheduler import Scheduler
from .connection import Connection


class LoopThread:
    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler = scheduler
        self._opened: Future[Connection] = Future()
        self._stopped: Future[None] = Future()
        # A daemon, or a program that never closes its scheduler could never exit.
        self._thread = threading.Thread(target=self._run, name="gpusched-loop", daemon=True)

    def open(self) -> Connection:
        try:
            self._thread.start()
            return self._opened.result()
        except BaseException:
            self._stop()  # after Ctrl-C, the thread closes whatever it goes on to open
            raise

    def close(self) -> None:
        """Close the scheduler with no grace, if it is still open, and end the thread."""
        self._stop()
        self._thread.join()

    def _stop(self) -> None:
        with suppress(InvalidStateError):  # another thread was first
            self._stopped.set_result(None)

    def _run(self) -> None:
        asyncio.run(self._keep_open())

    async def _keep_open(self) -> None:
        try:
            await self._scheduler.__aenter__()
        except BaseException as error:
            self._opened.set_exception(error)
            return
        self._opened.set_result(connection := Connection(self._scheduler))
        await asyncio.wrap_future(self._stopped)
        await self._scheduler.aclose(grace=0)
        await connection.bridge.close()
