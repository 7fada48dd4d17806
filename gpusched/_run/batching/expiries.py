"""The deadlines of one batcher's requests, on one timer."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from heapq import heapify, heappop, heappush
from time import perf_counter

from ..aio.loops import Callback, Loop
from .request import Request

FEW = 256


class Expiries:
    """Nearly every request is answered in time, so none is looked for then: all are swept."""

    def __init__(self, loop: Loop, expire: Callable[[Request], None]) -> None:
        self._loop = loop
        self._expire = expire
        self._heap: list[tuple[float, int, Request]] = []
        self._serials = itertools.count()
        self._sweep_at = FEW
        self._set_for = 0.0
        self._cancel_timer: Callback | None = None

    def add(self, request: Request) -> None:
        if len(self._heap) >= self._sweep_at:
            self._heap = [entry for entry in self._heap if not entry[2].is_over]
            heapify(self._heap)
            self._sweep_at = 2 * len(self._heap) + FEW
        heappush(self._heap, (request.expires_at, next(self._serials), request))
        self._set_timer()

    def clear(self) -> None:
        self._heap.clear()
        self._stop_timer()

    def _stop_timer(self) -> None:
        if self._cancel_timer is not None:
            self._cancel_timer()
            self._cancel_timer = None

    def _set_timer(self) -> None:
        if self._heap and (self._cancel_timer is None or self._heap[0][0] < self._set_for):
            self._stop_timer()
            self._set_for = self._heap[0][0]
            self._cancel_timer = self._loop.call_later(self._set_for - perf_counter(), self._ring)

    def _ring(self) -> None:
        self._cancel_timer = None
        now = max(perf_counter(), self._set_for)  # the loop's clock may run ahead of ours
        while self._heap and (self._heap[0][0] <= now or self._heap[0][2].is_over):
            request = heappop(self._heap)[2]
            if not request.is_over:
                self._expire(request)
        self._set_timer()
