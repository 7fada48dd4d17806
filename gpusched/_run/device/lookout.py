"""The threaded pump's watch over issued work: what has finished, and when it ran.

Times come from looking, as a timing event behind a running kernel would take a hardware queue.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from math import inf
from time import perf_counter
from typing import NamedTuple

from ...backend import Backend

SHORTEST_NAP = 0.00005
LONGEST_NAP = 0.001
OVERRUN = 0.001
SHADE = 15 / 16
"""Of a forecast. One that is too long would otherwise never be contradicted."""


class Events:
    def __init__(self, backend: Backend, *, timing: bool) -> None:
        self._backend = backend
        self._timing = timing
        self.spare: list[int] = []

    def record(self, stream: int) -> int:
        if not self.spare:
            self.spare.append(self._backend.create_event(timing=self._timing))
        self._backend.record(stream, self.spare[-1])
        # CuPy holds the GIL while it creates an event, and not while it records one. So the next
        # is made now, when a stall of the driver has just been waited out.
        if len(self.spare) == 1:
            self.spare.insert(0, self._backend.create_event(timing=self._timing))
        return self.spare.pop()


class Stopwatch:
    """A timed job began between `earliest` and `latest`."""

    __slots__ = ("earliest", "forecast", "gate", "is_watch", "latest", "replaces_events")

    def __init__(self, forecast: float, replaces_events: bool) -> None:
        self.forecast = forecast
        self.replaces_events = replaces_events
        self.is_watch = False  # its flight's event is someone else's
        self.gate: int | None = None  # an event behind its waits, until it is seen complete
        self.earliest = self.latest = 0.0


class Flight(NamedTuple):
    ticket: int
    event: int
    start_event: int | None
    stopwatch: Stopwatch | None
    earlier: Sequence[int] = ()  # the tickets of brief jobs that share its event


class Track:
    """One stream's flights, oldest first."""

    __slots__ = ("ended_after", "ended_before", "flights", "seen_running")

    def __init__(self) -> None:
        self.flights: deque[Flight] = deque()
        self.ended_after = self.ended_before = 0.0  # the flight before the first
        self.seen_running = 0.0


class Lookout:
    """The pump's thread calls its methods. The loop's takes from `finished` and the two times."""

    def __init__(self, backend: Backend) -> None:
        self._backend = backend
        self.plain_events = Events(backend, timing=False)
        self.timing_events = Events(backend, timing=True)
        self.events: dict[int, int] = {}  # of unfinished jobs, by ticket
        self._unmarked: dict[int, list[int]] = {}  # by stream: brief jobs with no event behind them
        self._tracks: dict[int, Track] = {}  # the busy ones
        self._watches: dict[int, tuple[list[int], bool]] = {}  # events, and whether they are ours
        self.finished: deque[int] = deque()
        self.seen: dict[int, tuple[float, float, int]] = {}
        self.timed: dict[int, tuple[float, float]] = {}

    def add(
        self, stream: int, ticket: int, start_event: int | None, stopwatch: Stopwatch | None
    ) -> None:
        pool = self.plain_events if start_event is None else self.timing_events
        self.add_flight(stream, Flight(ticket, pool.record(stream), start_event, stopwatch))

    def add_brief(self, stream: int, ticket: int) -> None:
        """It is not watched until `mark`, which must come before anything slow on its stream."""
        if stream in self._unmarked:
            self._unmarked[stream].append(ticket)
        else:
            self._unmarked[stream] = [ticket]

    def mark(self, stream: int) -> None:
        """Record one event for all the brief jobs at the end of a stream."""
        if stream in self._unmarked:
            event = self.plain_events.record(stream)
            *earlier, last = self._unmarked.pop(stream)
            self.events.update(dict.fromkeys(earlier, event))
            self.add_flight(stream, Flight(last, event, None, None, earlier))

    def mark_all(self) -> None:
        for stream in list(self._unmarked):
            self.mark(stream)

    def add_flight(self, stream: int, flight: Flight) -> None:
        self.events[flight.ticket], stopwatch = flight.event, flight.stopwatch
        track = self._tracks.get(stream)
        if track is None:
            track = self._tracks[stream] = Track()
            began = perf_counter() if stopwatch is None else stopwatch.earliest
            track.ended_after = track.ended_before = began
        track.flights.append(flight)

    def watch(self, ticket: int, events: list[int], *, are_ours: bool) -> None:
        self._watches[ticket] = events, are_ours
        if not are_ours:
            self.events[ticket] = events[0]

    def sweep(self) -> None:
        query = self._backend.query
        for stream, track in list(self._tracks.items()):
            flights = track.flights
            # A query may cost a handoff of the GIL, and the last event speaks for the whole stream.
            all_done = len(flights) > 2 and query(flights[-1].event)
            while flights:
                now = perf_counter()
                if not (all_done or query(flights[0].event)):
                    track.seen_running = now
                    self._look_at_gate(flights[0].stopwatch, now)
                    break
                self._land(track, perf_counter())
            if not flights:
                del self._tracks[stream]
        for ticket, (events, are_ours) in list(self._watches.items()):
            while events and query(events[-1]):
                event = events.pop()
                if are_ours:
                    self.plain_events.spare.append(event)
            if not events:
                del self._watches[ticket]
                self.events.pop(ticket, None)
                self.finished.append(ticket)

    def nap(self, last_news: float) -> float | None:
        """How long to sleep before looking again, or None if there is nothing to look at."""
        if not self._tracks and not self._watches:
            return None
        now, until_due = perf_counter(), inf
        for track in self._tracks.values():
            if (stopwatch := track.flights[0].stopwatch) is not None:
                due = max(stopwatch.earliest, track.ended_after) + stopwatch.forecast
                if stopwatch.replaces_events:
                    until_due = 0.0
                elif due > now:
                    until_due = min(until_due, due - now)
                elif stopwatch.gate is None:
                    last_news = max(last_news, due)
        return max(min((now - last_news) / 4, until_due, LONGEST_NAP), SHORTEST_NAP)

    def all_events(self) -> list[int]:
        events = self.plain_events.spare + self.timing_events.spare
        for track in self._tracks.values():
            for _, event, start_event, stopwatch, _ in track.flights:
                gate = stopwatch.gate if stopwatch else None
                own = None if stopwatch and stopwatch.is_watch else event
                events += [each for each in (own, start_event, gate) if each is not None]
        for watched, are_ours in self._watches.values():
            events += watched if are_ours else []
        return events

    def _look_at_gate(self, stopwatch: Stopwatch | None, now: float) -> None:
        if stopwatch is None or stopwatch.gate is None:
            return
        if not self._backend.query(stopwatch.gate):
            stopwatch.earliest, stopwatch.latest = now, inf
            return
        if stopwatch.latest == inf:
            stopwatch.latest = perf_counter()
        self.plain_events.spare.append(stopwatch.gate)
        stopwatch.gate = None

    def _land(self, track: Track, now: float) -> None:
        ticket, event, start_event, stopwatch, earlier = track.flights.popleft()
        tickets = *earlier, ticket
        if stopwatch is not None:
            self._measure(ticket, stopwatch, track, now)
        else:
            if track.seen_running - track.ended_before > OVERRUN:
                for each in tickets:
                    self.seen[each] = track.seen_running, track.ended_before, each
            track.ended_after = max(track.ended_after, track.seen_running)
            track.ended_before = now
        if start_event is not None:
            seconds = self._backend.elapsed(start_event, event)
            self.timed[ticket] = now - seconds, seconds
            self.timing_events.spare += start_event, event
        elif not (stopwatch and stopwatch.is_watch):
            self.plain_events.spare.append(event)
        for each in tickets:
            del self.events[each]
        self.finished.extend(tickets)

    def _measure(self, ticket: int, stopwatch: Stopwatch, track: Track, now: float) -> None:
        """The forecast stands unless a look contradicts it, so a late look makes no job long."""
        forecast = stopwatch.forecast * SHADE
        earliest = max(stopwatch.earliest, track.ended_after)
        latest = max(earliest, min(stopwatch.latest, now), track.ended_before)
        end = min(max(earliest + forecast, track.seen_running), now)
        start = min(max(end - forecast, earliest), latest, end)
        self.seen[ticket] = end, start, ticket
        track.ended_after = track.ended_before = end
        if stopwatch.replaces_events:
            self.timed[ticket] = start, end - start
        if stopwatch.gate is not None:
            self.plain_events.spare.append(stopwatch.gate)
