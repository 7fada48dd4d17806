"""The window in time: work is handed over only if it can begin within the horizon."""

from __future__ import annotations

from typing import Final

from ..dispatch.estimates import Estimate
from .flights import FOR_EVER, WIDE, Flight, TimedStream
from .ledger import Ledger

NEAREST: Final = 0.002
"""Seconds. An event loop's timer may ring a millisecond late, and still leave one to spare."""
FARTHEST: Final = 0.006
WIDENING: Final = 0.001
NARROWING: Final = 0.00002
LONGEST_GUESS: Final = 0.02
SOONEST: Final = 0.0005
"""A timer is not set for less than this: something will have finished by then."""


class Horizon:
    """Each answer of "not yet" brings `wake_at` forward to when that answer may change."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.seconds = NEAREST
        self.wake_at = FOR_EVER

    def adapt(self, ran_dry: bool) -> None:
        """Look further ahead if the event loop came back too late to keep the device fed."""
        change = WIDENING if ran_dry else -NARROWING
        self.seconds = min(max(self.seconds + change, NEAREST), FARTHEST)

    def wake_by(self, time: float) -> None:
        self.wake_at = min(self.wake_at, time)

    def remaining(self, stream: TimedStream, now: float) -> float:
        """For how long the stream's work will keep it busy, once it has room.

        The running job counts at its shortest, so that the device never waits for the next. The
        others count at their longest, so that few are committed. A job that has outrun its
        estimate may well take as long again.
        """
        seconds, is_head = 0.0, True
        for flight in stream.flights:
            if not flight.is_known:
                return FOR_EVER
            if is_head:
                progress = self._ledger.progress(flight, now)
                seconds = max(flight.low - progress, progress - flight.high, 0.0)
                is_head = False
            else:
                seconds += flight.high
        return seconds

    def is_far(self, stream: TimedStream, now: float) -> bool:
        if not stream.flights:
            return False
        excess = self.remaining(stream, now) - self.seconds
        if excess > 0:
            self._wake_after(stream.flights[0], excess, now)
        return excess > 0

    def is_full(self, estimate: Estimate, urgency: int, now: float) -> bool:
        """Whether work of this urgency or more will leave no room for this within the horizon.

        Library code is only guessed to fill the device. That guess holds back no narrow kernel, and
        no wide one for long.
        """
        index, work = estimate.footprint.part, 0.0
        for head in self._ledger.heads:
            if not _is_rival(head, index, urgency):
                continue
            seconds = self.remaining(head.stream, now)
            is_a_guess = head.is_opaque and not estimate.footprint.is_opaque
            if not is_a_guess or (estimate.width >= WIDE and seconds < LONGEST_GUESS):
                work += _width(head.stream) * min(seconds, self.seconds)
        if work < self.seconds * 0.999:  # widths that add up to 1 may not quite, as floats
            return False
        for head in self._ledger.heads:
            if _is_rival(head, index, urgency):
                self._wake_after(head, self.remaining(head.stream, now) - self.seconds, now)
        return True

    def expected(self, stream: TimedStream, now: float) -> float:
        """The likeliest time that the stream's measured work has left."""
        if not stream.flights:
            return 0.0
        head = stream.flights[0]
        seconds = -min(self._ledger.progress(head, now), head.expected)
        for flight in stream.flights:
            seconds += flight.expected
        return seconds

    def backlog(self, part: int, urgency: int, sees_opaque: bool, now: float) -> float:
        """For how long measured work of this urgency or more will keep all of `part`."""
        seconds = 0.0
        for head in self._ledger.heads:
            if _is_rival(head, part, urgency) and _fills(head, sees_opaque):
                seconds += self.expected(head.stream, now)
        return seconds

    def next_gap(self, part: int, urgency: int, now: float) -> float:
        """How long until the job that has all of `part` ends, and lets a short one in."""
        for head in self._ledger.heads:
            if _is_rival(head, part, urgency) and _fills(head, False):
                return max(head.low - self._ledger.progress(head, now), 0.0)
        return 0.0

    def has_other_flights(self) -> bool:
        """Besides the one that has just been handed over."""
        heads = self._ledger.heads
        return len(heads) > 1 or len(heads[0].stream.flights) > 1

    def longest(self, now: float) -> float:
        """How long it would take to wait for everything."""
        seconds = 0.0
        for head in self._ledger.heads:
            seconds = max(seconds, self.remaining(head.stream, now))
        return seconds

    def _wake_after(self, head: Flight, seconds: float, now: float) -> None:
        # If the head will have ended by then, or is late already, its end is the time to look.
        if seconds < head.low - self._ledger.progress(head, now) and head.rate:
            self.wake_by(now + max(seconds, SOONEST))


def _is_rival(head: Flight, part: int, urgency: int) -> bool:
    if head.part != part or head.stream.is_stalled:
        return False
    last: Flight = head.stream.flights[-1]
    return last.urgency >= urgency


def _fills(head: Flight, sees_opaque: bool) -> bool:
    return head.width >= WIDE and (sees_opaque or not head.is_opaque)


def _width(stream: TimedStream) -> float:
    """That of the job that holds the stream longest, which is nearly always the last."""
    head: Flight = stream.flights[0]
    last: Flight = stream.flights[-1]
    return head.width if head.high > last.high else last.width
