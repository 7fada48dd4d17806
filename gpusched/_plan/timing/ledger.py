"""Whose the device's time was.

Events show only when a job could have begun and when it ended, and most of that may have been a
wait for room. The device gives room by stream priority, and then in order of arrival. The ledger
plays that through: each job at the head of a stream takes its width, while there is any left. Every
second is then divided among the jobs that had room, so no second is charged twice.
"""

from __future__ import annotations

from array import array
from collections.abc import Sequence

from ..lines import remove_from
from .flights import FOR_EVER, WIDE, Flight, TimedStream


class Ledger:
    def __init__(self, sizes: Sequence[float]) -> None:
        """`sizes` has each part's share of the device."""
        self._sizes = array("d", sizes)
        self._room = array("d", sizes)  # what `_set_rates` has left of each part
        self.heads: list[Flight] = []  # in the order that they get room
        self.time = 0.0  # everything before this has been divided
        self.crowded_until = 0.0  # when a job last ended that may have left no room
        self._paid_until = 0.0
        self._are_rates_current = False

    def take_off(self, flight: Flight, now: float) -> None:
        flight.since = now
        flight.progress = flight.accrued = flight.rate = flight.cut = 0.0
        flight.was_stalled = False
        flight.stream.flights.append(flight)
        if len(flight.stream.flights) == 1:
            self._enter(flight)

    def land(self, flight: Flight, end: float) -> None:
        """Call this in the order of their ends. The flight keeps the rate that it ended at."""
        self._divide_until(end)
        if self.is_crowded(end):
            self.crowded_until = end
        flights = flight.stream.flights
        if flights[0] is not flight:
            remove_from(flights, flight)
            return
        del flights[0]
        remove_from(self.heads, flight)
        self._are_rates_current = False
        if flights:
            head = flights[0]
            head.since = max(head.since, end)
            self._enter(head)

    def stall(self, stream: TimedStream) -> None:
        """The stream turns out to be waiting for a framework's, so its work takes no room."""
        stream.is_stalled = True
        if stream.flights:
            stream.flights[0].was_stalled = True
        self._are_rates_current = False

    def unstall(self, stream: TimedStream, now: float) -> None:
        stream.is_stalled = False
        if stream.flights:
            head = stream.flights[0]
            head.since = now
            head.progress = head.accrued = 0.0
            remove_from(self.heads, head)
            self._enter(head)

    def progress(self, head: Flight, now: float) -> float:
        """How long a job at the head of its stream has probably run."""
        if not self._are_rates_current:
            self._set_rates(FOR_EVER)
            self._are_rates_current = True
        return head.progress + head.rate * max(now - max(self.time, head.since), 0.0)

    def is_crowded(self, now: float) -> bool:
        """Whether there may be no room for another job. One that is long overdue proves nothing."""
        width = 0.0
        for head in self.heads:
            is_overdue = head.is_known and now - head.since > 4 * head.high + 0.001
            if not head.stream.is_stalled and not is_overdue:
                width += head.width
        return width >= WIDE

    def has_gaps(self) -> bool:
        """Whether a running job is several kernels, between which any other may have got in."""
        return bool(
            [head for head in self.heads if head.rate and (head.weight > 1 or head.is_opaque)]
        )

    # The limit on all charges, those of brief jobs too

    def open(self, now: float) -> None:
        """The device has been idle until now."""
        self._paid_until = now

    def charge(self, seconds: float, now: float) -> float:
        """As much of `seconds` as the clock has left."""
        seconds = max(min(seconds, now - self._paid_until), 0.0)
        self._paid_until += seconds
        return seconds

    def _enter(self, flight: Flight) -> None:
        index = len(self.heads)
        while index:
            head = self.heads[index - 1]
            if head.rank < flight.rank or (head.rank == flight.rank and head.since <= flight.since):
                break
            index -= 1
        self.heads.insert(index, flight)
        self._are_rates_current = False

    def _divide_until(self, end: float) -> None:
        while self.time < end:
            until = end
            for head in self.heads:
                if self.time < head.since < until:
                    until = head.since
            self._set_rates(self.time)
            for head in self.heads:
                head.progress += head.rate * (until - self.time)
                head.accrued += head.cut * (until - self.time)
            self.time = until

    def _set_rates(self, time: float) -> None:
        self._are_rates_current = False
        for part in range(len(self._room)):
            self._room[part] = 1.0
        taken = 0.0
        for head in self.heads:
            width = 0.0
            if head.since <= time and not head.stream.is_stalled:
                width = min(head.width, self._room[head.part])
            self._room[head.part] -= width
            head.rate = width / head.width
            head.cut = width * self._sizes[head.part]
            taken += head.cut
        if taken:
            for head in self.heads:
                head.cut /= taken
