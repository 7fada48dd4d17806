"""A scheduler's pools, and the tidying that finalizers may not do themselves."""

from __future__ import annotations

import queue
import threading
from collections import deque
from contextlib import suppress

from .._describe.errors import GpuSchedError
from ..backend import Backend
from .loops import Loop
from .pool import Lease, Pool
from .workers import Workers


class EventLease:
    """An event for a launch attribute. It returns to its pool when no job holds it."""

    __slots__ = ("_spare", "handle")

    def __init__(self, handle: int, spare: deque[int]) -> None:
        self.handle = handle
        self._spare = spare

    def __del__(self) -> None:
        self._spare.append(self.handle)


class Memory:
    def __init__(self, backend: Backend, loop: Loop, workers: Workers, limit: int | None) -> None:
        self._backend = backend
        self._loop = loop
        self._workers = workers
        self._events: list[int] = []
        self._spare_events: deque[int] = deque()
        self._is_tidying = False
        self.device = Pool(backend, host=False, limit=limit)
        self.pinned = Pool(backend, host=True)
        self.device.on_return = self.pinned.on_return = self._ask_for_tidying

    async def allocate(self, nbytes: int) -> Lease:
        lease = self.device.take(nbytes)
        if lease is None:  # if the caller is cancelled, the lease is dropped, and so comes back
            lease = await self._workers.start(lambda: self.device.allocate(nbytes)).result()
        return lease

    def event(self, *, may_wait: bool) -> EventLease | None:
        with suppress(IndexError):
            return EventLease(self._spare_events.pop(), self._spare_events)
        if not may_wait:
            return None
        self._events.append(handle := self._backend.create_event())
        return EventLease(handle, self._spare_events)

    def _ask_for_tidying(self) -> None:
        if not self._is_tidying:
            self._is_tidying = True
            self._loop.call_from_anywhere(self._tidy)

    def _tidy(self, *_: object) -> None:
        self._is_tidying = False
        for pool in self.device, self.pinned:
            if pool.on_return == self._ask_for_tidying and pool.is_untidy():
                self._is_tidying = True
                self._workers.start(pool.tidy, self._tidy)
                return

    def stop_tidying(self) -> None:
        self.device.on_return = self.pinned.on_return = lambda: None

    def close(self) -> None:
        """Free all that no framework holds. Blocks."""
        for event in self._events:
            self._backend.destroy_event(event)
        self.pinned.close()

        returns: queue.SimpleQueue[None] = queue.SimpleQueue()  # its `put` is safe in a finalizer
        self.device.on_return = lambda: returns.put(None)
        if self.device.close():
            threading.Thread(
                target=self._outlive, args=(returns,), name="gpusched-exports", daemon=True
            ).start()

    def _outlive(self, returns: queue.SimpleQueue[None]) -> None:
        """Free exported memory as its holders drop it, after the scheduler has gone."""
        with suppress(GpuSchedError):
            while self.device.used:
                returns.get()
                with self._backend.attached():
                    self.device.tidy()
