"""Counting outcomes, telling observers, and logging the failures that nobody hears of."""

from __future__ import annotations

import logging
from collections import Counter
from collections.abc import Sequence

from ..._describe.errors import LaunchCancelled, QueueTimeout
from ..._plan.dispatch.streams import Stream
from ...backend import LaunchRecord, Observer
from .op import FORGOTTEN, INTERNAL, Op
from .records import record_of

logger = logging.getLogger("gpusched")

IGNORING = Observer.handed_over


class Reporter:
    def __init__(self, scheduler: object, observers: Sequence[Observer], timing: bool) -> None:
        self._scheduler = scheduler
        self._observers = tuple(observers)
        self.is_observed = bool(observers)
        self.timing = timing
        self.news: list[tuple[str, LaunchRecord]] = []  # yet to be delivered
        self._is_delivering = False
        self.counts: Counter[str] = Counter()

    def count(self, outcome: str) -> None:
        self.counts[outcome] += 1

    def handed_over(self, op: Op, stream: Stream | None, flights: dict[int, Op]) -> None:
        if op.audience != INTERNAL and self._wants_hand_overs():
            follows = [flights[ticket].serial for ticket in op.tickets_ahead() if ticket in flights]
            self.news.append(("handed_over", record_of(op, stream, tuple(follows))))

    def _wants_hand_overs(self) -> bool:
        for observer in self._observers:
            if getattr(getattr(observer, "handed_over", None), "__func__", None) is not IGNORING:
                return True
        return False

    def settled(self, op: Op) -> None:
        if op.failure is not None:
            self.count("timed_out" if isinstance(op.failure.error, QueueTimeout) else op.state)
            if op.audience == FORGOTTEN or op.is_abandoned():
                log_if_unheard(op)
        if self.is_observed:
            stream = op.stream or (op.own_stream if op.handed_at else None)
            self.news.append(("finished", record_of(op, stream, ())))

    def deliver(self) -> None:
        """Called when the engine is between steps, since an observer may submit or cancel."""
        if self._is_delivering or not self.news:
            return
        self._is_delivering, told = True, 0
        try:
            while told < len(self.news):
                method, record = self.news[told]
                told += 1
                self.tell(method, record)
        finally:
            self._is_delivering = False
            del self.news[:told]

    def tell(self, method: str, record: LaunchRecord | None = None) -> None:
        for observer in self._observers:
            try:
                if record is None:
                    getattr(observer, method)(self._scheduler)
                else:
                    getattr(observer, method)(self._scheduler, record)
            except (KeyboardInterrupt, SystemExit):
                raise
            except BaseException:  # such as the CancelledError of a future that it asked
                logger.exception("The observer %s failed, and is dropped.", type(observer).__name__)
                self._observers = tuple([each for each in self._observers if each is not observer])


def log_if_unheard(op: Op) -> None:
    """Nobody can await `op` any more."""
    failure = op.failure
    # Whoever cancelled it knows.
    if failure and not failure.is_told and not isinstance(failure.error, LaunchCancelled):
        logger.error("Nobody awaited a launch that failed. %s", failure.error)
