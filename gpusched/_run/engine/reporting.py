"""Counting outcomes, telling observers, and logging the failures that nobody hears of."""

from __future__ import annotations

import logging
from collections import Counter, deque
from collections.abc import Mapping, Sequence

from ..._describe.errors import LaunchCancelled, QueueTimeout
from ..._plan.dispatch.streams import Stream
from ...backend import LaunchRecord, Observer
from .op import FORGOTTEN, INTERNAL, Op

logger = logging.getLogger("gpusched")


class Reporter:
    def __init__(self, scheduler: object, observers: Sequence[Observer], timing: bool) -> None:
        self._scheduler = scheduler
        self._observers = list(observers)
        self.is_observed = bool(observers)
        self.timing = timing
        self._news: deque[tuple[str, LaunchRecord]] = deque()
        self._is_delivering = False
        self.counts: Counter[str] = Counter()

    def count(self, outcome: str) -> None:
        self.counts[outcome] += 1

    def handed_over(self, op: Op, stream: Stream | None, flights: Mapping[int, Op]) -> None:
        if op.audience != INTERNAL:
            tickets = op.tickets_ahead()
            follows = tuple(flights[ticket].serial for ticket in tickets if ticket in flights)
            self._news.append(("handed_over", _record(op, stream, follows)))

    def settled(self, op: Op) -> None:
        if op.failure is not None:
            self.count("timed_out" if isinstance(op.failure.error, QueueTimeout) else op.state)
            if op.audience == FORGOTTEN or op.is_abandoned():
                log_if_unheard(op)
        if self.is_observed:
            self._news.append(
                (
                    "finished",
                    _record(op, op.stream or (op.own_stream if op.handed_at else None), ()),
                )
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
            except (KeyboardInterrupt, SystemExit):
                raise
            except BaseException:  # such as the CancelledError of a future that it asked
                logger.exception("The observer %s failed, and is dropped.", type(observer).__name__)
                self._observers.remove(observer)


def _record(op: Op, stream: Stream | None, follows: tuple[int, ...]) -> LaunchRecord:
    device_start, device_time = op.device_span or (None, None)
    row_tenants, row_waits, padding = op.merged or ((), (), 0)
    return LaunchRecord(
        id=op.serial,
        name=op.name,
        state=op.state,
        priority=op.priority,
        tenant=op.tenant,
        admitted_at=op.queued_at,
        handed_over_at=op.handed_at or None,
        finished_at=op.settled_at or None,
        stream=stream.index if stream else None,
        follows=follows,
        device_start=device_start,
        device_time=device_time,
        device_wait=op.device_wait if op.device_wait >= 0 else None,
        row_tenants=row_tenants,
        row_waits=row_waits,
        padding=padding,
        charged_time=op.charged if op.charged >= 0 else None,
        error=op.failure.error if op.failure else None,
    )


def log_if_unheard(op: Op) -> None:
    """Nobody can await `op` any more."""
    failure = op.failure
    # Whoever cancelled it knows.
    if failure and not failure.is_told and not isinstance(failure.error, LaunchCancelled):
        logger.error("Nobody awaited a launch that failed. %s", failure.error)
