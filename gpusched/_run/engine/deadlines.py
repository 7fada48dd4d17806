"""The queue timeouts of all ops, on one timer. An op that leaves the queue leaves nothing here."""

from __future__ import annotations

from collections.abc import Callable
from time import perf_counter

from sortedcontainers import SortedList

from ..aio.loops import Callback, Loop
from .op import Op


class Deadlines:
    def __init__(self, loop: Loop, expire: Callable[[Op, float], None]) -> None:
        self._loop = loop
        self._expire = expire
        self._ops: SortedList[tuple[float, int, Op]] = SortedList()
        self._set_for = 0.0
        self._cancel_timer: Callback | None = None

    def add(self, op: Op, deadline: float) -> None:
        op.deadline = deadline
        self._ops.add((deadline, op.serial, op))
        self._set_timer()

    def remove(self, op: Op) -> None:
        assert op.deadline is not None
        self._ops.remove((op.deadline, op.serial, op))
        op.deadline = None

    def stop(self) -> None:
        if self._cancel_timer is not None:
            self._cancel_timer()
            self._cancel_timer = None

    def _set_timer(self) -> None:
        if self._ops and (self._cancel_timer is None or self._ops[0][0] < self._set_for):
            self.stop()
            self._set_for = self._ops[0][0]
            self._cancel_timer = self._loop.call_later(self._set_for - perf_counter(), self._ring)

    def _ring(self) -> None:
        self._cancel_timer = None
        now = max(perf_counter(), self._set_for)  # the loop's clock may run ahead of ours
        while self._ops and self._ops[0][0] <= now:
            due, _, op = self._ops[0]
            self.remove(op)
            self._expire(op, due)
        self._set_timer()
