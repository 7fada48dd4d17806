"""Counting outcomes, telling observers, and logging the failures that nobody hears of."""

from __future__ import annotations

import logging
from collections import Counter, deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .._describe.errors import LaunchCancelled, QueueTimeout
from ..backend import LaunchRecord, Observer
from .op import LaunchState, Op

if TYPE_CHECKING:
    from .scheduler import Scheduler
    from .session import Session

logger = logging.getLogger("gpusched")


@dataclass(frozen=True, kw_only=True, slots=True)
class Statistics:
    """A scheduler at one moment. A transfer or a whole batch counts as one launch."""

    waiting: int  # callers waiting for room in the queue
    queued: int
    in_flight: int
    done: int
    failed: int
    cancelled: int
    timed_out: int  # in the queue or before it
    turned_away: int  # with QueueFull
    device_bytes: int  # in DeviceArrays and staging buffers
    pinned_bytes: int
    spare_device_bytes: int  # pooled for reuse
    spare_pinned_bytes: int
    pump: str


class Reporter:
    def __init__(self, scheduler: Scheduler, observers: Sequence[Observer], timing: bool) -> None:
        self._scheduler = scheduler
        self._observers = list(observers)
        self.is_observed = bool(observers)
        self.timing = timing
        self._news: deque[tuple[str, LaunchRecord]] = deque()
        self._is_delivering = False
        self.counts: Counter[str] = Counter()

    def handed_over(self, op: Op, flights: Mapping[int, Op]) -> None:
        if op.is_counted:
            tickets = op.tickets_ahead()
            follows = tuple(flights[ticket].serial for ticket in tickets if ticket in flights)
            self._news.append(("handed_over", _record(op, follows)))

    def settled(self, op: Op) -> None:
        if op.failure is not None:
            timed_out = isinstance(op.failure.error, QueueTimeout)
            self.counts["timed_out" if timed_out else op.state()] += 1
            if not op.has_handle and (op.was_submitted or op.is_abandoned()):
                log_if_unheard(op)
        if self.is_observed:
            self._news.append(("finished", _record(op, ())))

    def statistics(self, session: Session) -> Statistics:
        engine, device, pinned = session.engine, session.memory.device, session.memory.pinned
        device.settle_accounts()
        pinned.settle_accounts()
        flights = engine.flights.copy().values()
        return Statistics(
            waiting=engine.door.waiting.count,
            queued=engine.door.queued,
            in_flight=sum(op.is_counted and not op.settled for op in flights),
            done=engine.done,
            failed=self.counts[LaunchState.FAILED],
            cancelled=self.counts[LaunchState.CANCELLED],
            timed_out=self.counts["timed_out"],
            turned_away=self.counts["turned_away"],
            device_bytes=device.used,
            pinned_bytes=pinned.used,
            spare_device_bytes=device.spare,
            spare_pinned_bytes=pinned.spare,
            pump=engine.pump.name,
        )

    def deliver(self) -> None:
        """Called when the engine is between steps, since an observer may submit or cancel."""
        if self._is_delivering:
            return
        self._is_delivering = True
        try:
            while self._news:
                self.tell(*self._news.popleft())
        finally:
            self._is_delivering = False

    def tell(self, method: str, *news: LaunchRecord) -> None:
        for observer in tuple(self._observers):
            try:
                getattr(observer, method)(self._scheduler, *news)
            except Exception:
                logger.exception("The observer %s failed, and is dropped.", type(observer).__name__)
                self._observers.remove(observer)


def _record(op: Op, follows: tuple[int, ...]) -> LaunchRecord:
    device_start, device_time = op.device_span or (None, None)
    return LaunchRecord(
        id=op.serial,
        name=op.name,
        state=op.state(),
        priority=op.priority,
        tenant=op.tenant,
        admitted_at=op.queued_at,
        handed_over_at=op.handed_at if op.ticket else None,
        finished_at=op.settled_at if op.settled else None,
        stream=op.stream.index if op.stream else None,
        follows=follows,
        device_start=device_start,
        device_time=device_time,
        error=op.failure.error if op.failure else None,
    )


def log_if_unheard(op: Op) -> None:
    """Nobody can await `op` any more."""
    failure = op.failure
    # Whoever cancelled it knows.
    if failure and not failure.is_told and not isinstance(failure.error, LaunchCancelled):
        logger.error("Nobody awaited a launch that failed. %s", failure.error)
