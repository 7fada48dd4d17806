"""Which worker takes a call, and who goes next when all of them are full."""

from __future__ import annotations

import itertools
from dataclasses import dataclass, field
from typing import Generic, TypeVar

import anyio
from sortedcontainers import SortedDict

from .. import GpuSchedError
from ._errors import renewed

W = TypeVar("W")


@dataclass(slots=True)
class _Waiter(Generic[W]):
    woken: anyio.Event = field(default_factory=anyio.Event)
    worker: W | None = None
    refusal: GpuSchedError | None = None


class Balancer(Generic[W]):
    def __init__(self, places_per_worker: int) -> None:
        self._places = places_per_worker
        self._serials = itertools.count()
        self._line: SortedDict[tuple[int, int], _Waiter[W]] = SortedDict()
        self.loads: dict[W, int] = {}  # the one that was chosen longest ago comes first
        self.refusal: GpuSchedError | None = None

    @property
    def waiting(self) -> int:
        return len(self._line)

    def add(self, worker: W) -> None:
        self.loads[worker] = 0
        self._serve_line()

    def remove(self, worker: W) -> None:
        self.loads.pop(worker, None)

    def refuse(self, error: GpuSchedError) -> None:
        """Turn away those who wait, and all who come until `refusal` is cleared."""
        self.refusal = error
        while self._line:
            _, waiter = self._line.popitem(0)
            waiter.refusal = error
            waiter.woken.set()

    async def acquire(self, priority: int) -> W:
        """Take a place on the least-loaded worker. It suspends only if there is none."""
        rank = (-priority, next(self._serials))
        while self.refusal is None:
            worker = self._take() or await self._wait(rank)
            if worker in self.loads:  # it may have failed before this task was resumed
                return worker
        raise renewed(self.refusal)

    def release(self, worker: W) -> None:
        if worker in self.loads:
            self.loads[worker] -= 1
            self._serve_line()

    async def _wait(self, rank: tuple[int, int]) -> W:
        waiter: _Waiter[W] = _Waiter()
        self._line[rank] = waiter
        try:
            await waiter.woken.wait()
        except BaseException:
            self._line.pop(rank, None)
            if waiter.worker is not None:
                self.release(waiter.worker)
            raise
        if waiter.worker is None:
            assert waiter.refusal is not None
            raise renewed(waiter.refusal)
        return waiter.worker

    def _take(self) -> W | None:
        worker = min(self.loads, key=self.loads.__getitem__, default=None)
        if worker is None or self.loads[worker] >= self._places:
            return None
        self.loads[worker] = self.loads.pop(worker) + 1
        return worker

    def _serve_line(self) -> None:
        while self._line and (worker := self._take()) is not None:
            _, waiter = self._line.popitem(0)
            waiter.worker = worker
            waiter.woken.set()
