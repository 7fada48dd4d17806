"""The deadlines of one batcher's requests, on one timer."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from heapq import heapify, heappop, heappush
from time import perf_counter

from ..._describe.errors import QueueTimeout
from ..aio.loops import Callback, Loop
from .groups import Group
from .request import Request

FEW = 256
MARGIN = 1.125
"""Under overload every request goes at its last moment, and estimates err."""
TIMER_SLACK = 0.002
"""An event loop's timer may be so many seconds late."""


class Expiries:
    """Nearly every request is answered in time, so none is looked for then: all are swept."""

    def __init__(
        self,
        name: str,
        max_size: int,
        max_wait: float,
        loop: Loop,
        drop: Callable[[Request, BaseException, str], None],
    ) -> None:
        self._name = name
        self._max_size = max_size
        self._max_wait = max_wait
        self._loop = loop
        self._drop = drop
        self._heap: list[tuple[float, int, Request]] = []
        self._serials = itertools.count()
        self._sweep_at = FEW
        self._set_for = 0.0
        self._cancel_timer: Callback | None = None

    def watch(self, request: Request, group: Group) -> bool:
        """Set when a waiting request is to be given up. False if that is now."""
        submission, now = request.submission, perf_counter()
        assert submission.deadline is not None
        request.expires_at = submission.deadline
        if submission.finish_by and group.lane.flights:
            if group.earliest_end(submission.account, self._max_size, now) > submission.finish_by:
                self.time_out(request)
                return False
            last_start = max(submission.finish_by - group.seconds * MARGIN, now)
            request.expires_at = min(request.expires_at, last_start)

        due_at = group.due_at if group.cancel_timer else now + self._max_wait
        if submission.deadline < due_at + group.seconds * MARGIN + TIMER_SLACK:
            group.is_due = True  # it cannot afford to wait for company
        self.add(request)
        return True

    def is_late(self, request: Request, is_joining: bool, now: float) -> bool:
        """For a request whose batch is being made."""
        group, finish_by = request.group, request.submission.finish_by
        ends_at = max(group.lane.free_at, now) + group.seconds * MARGIN
        has_expired = 0 < finish_by < now if is_joining else now > request.expires_at
        return has_expired or bool(group.lane.flights and 0 < finish_by < ends_at)

    def _expire(self, request: Request) -> None:
        batch, deadline = request.batch, request.submission.deadline
        assert deadline is not None
        if batch is not None and (batch.started_at or (batch.op and batch.op.handed_at)):
            return
        if batch is not None and request.expires_at < deadline:  # the scheduler judges it now
            request.expires_at = deadline
            self.add(request)
        else:
            self.time_out(request)

    def time_out(self, request: Request) -> None:
        self._drop(request, self.timeout_of(request), "timed_out")

    def timeout_of(self, request: Request) -> QueueTimeout:
        submission, waited = request.submission, perf_counter() - request.arrived_at
        problem = (
            "could not meet its finish_within"
            if submission.deadline == submission.finish_by
            else "was still queued at its queue_timeout"
        )
        message = f"A request to {self._name} {problem}, after {waited:.3g} s, and did not run."
        return QueueTimeout(message)

    # The timer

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
            if request.expires_at and not request.is_over:
                self._expire(request)
        self._set_timer()
