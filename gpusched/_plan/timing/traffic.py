"""What the busy streams hold and wait for, and the queued jobs that wait for them."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

from ..dispatch.job import Job
from ..dispatch.streams import waits
from ..graph.graph import Graph
from ..lines import Line, remove_from
from .flights import WIDE, Flight, TimedStream
from .hardware import HardwareQueues
from .horizon import Horizon
from .ledger import Ledger
from .producers import BUSY_AFTER, Follow, Producers, key_of

LONG_LIVED: Final = 8
"""A tenant with a long kernel is expected back within so many times its length."""


class Traffic:
    def __init__(self, graph: Graph, ledger: Ledger, horizon: Horizon, queues: int) -> None:
        self._graph = graph
        self._ledger = ledger
        self._horizon = horizon
        self.hardware = HardwareQueues(queues)
        self.producers = Producers()
        self.busy: list[TimedStream] = []
        self._watched: list[TimedStream] = []  # those that have jobs parked
        self.progress_at = 0.0  # when anything last finished, or the device was last idle
        self.long_until = 0.0  # work that fills the device for long is about, until then
        self.long_owner = 0  # the id of its account, which may have been closed

    def add(self, job: Job, flight: Flight, awaited: TimedStream | None, has_events: bool) -> None:
        """Before the stream is occupied. `awaited` has an unfinished predecessor of `job`."""
        stream, ticket = flight.stream, flight.ticket
        if not stream.load:
            self.busy.append(stream)
        if job.producers:
            stream.producer = key_of(job.producers)
            stream.producers = job.producers
            stream.producer_ticket = ticket
        elif awaited is not None and awaited is not stream and awaited.producer is not None:
            stream.producer = awaited.producer
            stream.producers = awaited.producers
            stream.producer_ticket = ticket
        if not flight.estimate.is_brief and flight.is_known and flight.width >= WIDE:
            until = flight.handed_at + flight.high * LONG_LIVED
            if until > self.long_until:
                self.long_until, self.long_owner = until, id(job.account)
        stream.owner = job.account
        stream.tail_flight = None if flight.is_brief else flight
        waits_across = awaited is not None and bool(waits(job, stream))
        stream.tail_blocks = waits_across or flight.weight > 1 or flight.is_opaque or has_events
        flight.may_have_waited = waits_across or stream.producer is not None
        if not stream.is_blocked and (stream.load or stream.tail_blocks or flight.may_have_waited):
            self.hardware.take(stream)

    def remove(self, flight: Flight, now: float) -> None:
        """After the stream is vacated."""
        stream = flight.stream
        self.progress_at = now
        stream.has_moved = True
        if stream.producer is not None:
            if stream.is_stalled:
                self._ledger.unstall(stream, now)
            if flight.ticket >= stream.producer_ticket:
                stream.producer, stream.producers = None, ()
        if not stream.load:
            remove_from(self.busy, stream)
            stream.owner = stream.tail_flight = None
        if stream.load < 2:
            self.hardware.review(stream)

    def park_on(self, stream: TimedStream, is_far: bool) -> Line:
        """The line for a job that must wait until `stream` has moved on, or is near its end."""
        if stream not in self._watched:
            self._watched.append(stream)
            stream.has_moved = stream.was_far = False
        stream.was_far |= is_far
        return stream.parked

    def review(self, now: float) -> Sequence[Line]:
        """Returns the lines of parked jobs that should be looked at again."""
        if self.producers.open:
            self._find_stalls(now)
        if not self._watched:
            return ()
        lines: list[Line] = []
        watched, self._watched = self._watched, []
        for stream in watched:
            if stream.parked.first is None:
                continue
            if stream.has_moved or (stream.was_far and not self._horizon.is_far(stream, now)):
                lines.append(stream.parked)
            else:
                self._watched.append(stream)
        return lines

    # Frameworks' streams

    def doubt(self, now: float) -> None:
        """Find out whether the long work in flight is only waiting for frameworks' streams."""
        for stream in self.busy:
            if stream.flights and stream.producer is not None:
                self.follow(stream.producers, now)

    def follow(self, producers: Sequence[tuple[int, object]], now: float) -> Line:
        """The line for a job that waits on the host for these."""
        follow = self.producers.follow(producers, self.busy, self._graph.serial, now)
        if follow.since + BUSY_AFTER > now:
            self._horizon.wake_by(follow.since + BUSY_AFTER)
        return follow.parked

    def end_follow(self, follow: Follow, now: float) -> None:
        self.producers.end(follow)
        for stream, tail in follow.streams:
            if stream.is_stalled:
                self._ledger.unstall(stream, now)
            if stream.producer_ticket <= tail:
                stream.producer, stream.producers = None, ()
                self.hardware.review(stream)

    def _find_stalls(self, now: float) -> None:
        for follow in self.producers.open.values():
            if now < follow.since + BUSY_AFTER:
                self._horizon.wake_by(follow.since + BUSY_AFTER)
                continue
            for stream, tail in follow.streams:
                if stream.finished < stream.producer_ticket <= tail and not stream.is_stalled:
                    self._ledger.stall(stream)
