"""The pump for any backend: a Python thread that calls the backend's methods."""

from __future__ import annotations

import os
import select
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

from ..._describe.errors import DeviceFault, GpuSchedError, translated
from ...backend import Backend, Command
from .commands import execute
from .lookout import Flight, Lookout, Stopwatch

SPINNING_LINGER = 0.02
CLOSING_PATIENCE = 1.0
ISSUES_PER_SWEEP = 64


class Posted(NamedTuple):
    issue: Callable[[Posted], None]
    ticket: int
    target: int  # our stream, a framework's stream, or an event
    commands: Sequence[Command] = ()
    waits: Sequence[int] = ()
    producers: Sequence[int] = ()
    stopwatch: Stopwatch | None = None


class ThreadedPump:
    """The two threads share only deques, whose appends and pops are atomic, and a few flags."""

    name = "threaded"
    copies_rows = True

    def __init__(self, backend: Backend, *, timing: bool) -> None:
        self._backend = backend
        self.launches_graphs = backend.runs_calls
        self._timing = timing
        # There, work is timed unless it is known to be brief. An event costs a handoff of the GIL.
        self._shares_events = backend.runs_in_real_time and not timing
        self._last_ticket = self._reported = 0
        self._spins = False
        self._lookout = Lookout(backend)
        self._last_times: list[tuple[float, float, int]] = []

        self._jobs: deque[Posted] = deque()
        self._finished = self._lookout.finished
        self._failure: tuple[int, GpuSchedError] | None = None
        self._skip: set[int] = set()
        self._mail = threading.Event()
        self._stopping = False
        self._loop_asleep = True
        self._pipe_lock = threading.Lock()
        self._readable, self._writable = os.pipe()
        os.set_blocking(self._readable, False)

        # The thread's alone.
        self._events = self._lookout.plain_events
        self._producers: dict[int, tuple[int, int]] = {}  # stream -> event, last ticket it covers
        self._followed: dict[tuple[int, int], int] = {}  # (stream, producer) -> that ticket

        self._thread = threading.Thread(target=self._serve, name="gpusched-pump", daemon=True)
        self._thread.start()

    # The event loop's side

    def submit(
        self,
        stream: int,
        commands: Sequence[Command],
        waits: Sequence[int],
        producers: Sequence[tuple[int, object]],
    ) -> int:
        handles = [handle for handle, _ in producers]
        return self._post(
            Posted(self._run, self._last_ticket + 1, stream, commands, waits, handles)
        )

    def submit_timed(
        self,
        stream: int,
        commands: Sequence[Command],
        waits: Sequence[int],
        producers: Sequence[tuple[int, object]],
        forecast: float,
        spares_events: bool,
    ) -> int:
        ticket, handles = self._last_ticket + 1, [handle for handle, _ in producers]
        stopwatch = Stopwatch(forecast, self._timing and spares_events)
        return self._post(Posted(self._run, ticket, stream, commands, waits, handles, stopwatch))

    def watch_timed(self, event: int, stream: int, since: float, forecast: float) -> int:
        stopwatch = Stopwatch(forecast, self._timing)
        stopwatch.is_watch, stopwatch.earliest = True, since
        flight = Flight(self._last_ticket + 1, event, None, stopwatch)
        return self._post(
            Posted(lambda _: self._lookout.add_flight(stream, flight), flight.ticket, 0)
        )

    def follow(self, producers: Sequence[tuple[int, object]]) -> int:
        handles = [handle for handle, _ in producers]
        return self._post(Posted(self._follow, self._last_ticket + 1, 0, (), (), handles))

    def signal(self, stream: int, waits: Sequence[int]) -> int:
        return self._post(Posted(self._signal, self._last_ticket + 1, stream, (), waits))

    def watch(self, event: int) -> int:
        return self._post(Posted(self._watch, self._last_ticket + 1, event))

    def _post(self, job: Posted) -> int:
        self._last_ticket = job.ticket
        self._jobs.append(job)
        if not self._mail.is_set():
            self._mail.set()
        return job.ticket

    def poll(self) -> list[int]:
        tickets = [self._finished.popleft() for _ in range(len(self._finished))]
        self._reported += len(tickets)
        seen = self._lookout.seen
        self._last_times = [seen.pop(each) for each in tickets if each in seen] if seen else []
        return tickets

    def times(self) -> list[tuple[float, float, int]]:
        return self._last_times

    def spin(self) -> None:
        self._spins = True

    def device_time(self, ticket: int) -> tuple[float, float] | None:
        return self._lookout.timed.pop(ticket, None)

    def failure(self) -> tuple[int, GpuSchedError] | None:
        return self._failure

    def resume(self, skip: Collection[int]) -> None:
        self._skip.update(skip)
        with self._pipe_lock:
            if not self._is_faulted():
                self._failure = None
        self._mail.set()

    def fileno(self) -> int:
        return self._readable

    def rest(self) -> bool:
        if self._spins and self._reported < self._last_ticket:
            self._loop_asleep = False
            return False
        with suppress(BlockingIOError):
            os.read(self._readable, 64)
        # The thread adds news and then reads this flag. We do the opposite, so one sees the other.
        self._loop_asleep = True
        return not self._finished and self._failure is None

    def close(self) -> None:
        with self._pipe_lock:
            if self._stopping:
                return
            self._stopping = True
            os.close(self._readable)
            os.close(self._writable)
        self._mail.set()
        self._thread.join(CLOSING_PATIENCE)

    # The thread's side

    def _serve(self) -> None:
        try:
            with self._backend.attached():
                self._pump()
                self._destroy_events()
        except Exception as error:
            # Whatever this was, nobody can tell any longer when the device is done with anything.
            self._fail(0, translated(error, DeviceFault))
            self._wake_loop()

    def _pump(self) -> None:
        last_news = time.perf_counter()
        while True:
            self._mail.clear()
            if self._stopping:
                return
            issued = 0
            while self._jobs and self._failure is None and issued < ISSUES_PER_SWEEP:
                if self._stopping:
                    return
                job = self._jobs.popleft()
                job.issue(job)
                issued += 1
            self._lookout.mark_all()
            self._sweep()
            if self._finished or self._failure is not None:
                self._wake_loop()

            if issued or self._finished:
                last_news = time.perf_counter()
            if issued:
                continue
            nap = self._lookout.nap(last_news)
            if self._spins and (nap or time.perf_counter() - last_news < SPINNING_LINGER):
                if nap:
                    self._wake_loop()
                select.select((), (), (), 0)  # lets go of the GIL, and returns at once
            else:
                self._mail.wait(nap)

    def _run(self, job: Posted) -> None:
        start_event, stopwatch = None, job.stopwatch
        if stopwatch is not None:
            self._lookout.mark(job.target)
        self._wait_for_jobs(job)  # even a refused job keeps its place, so this may not fail
        try:
            if job.ticket not in self._skip:
                for producer in job.producers:
                    self._wait_for_producer(job, producer)
                if stopwatch is not None and (job.waits or job.producers):
                    stopwatch.gate = self._events.record(job.target)
                if self._timing and not (stopwatch and stopwatch.replaces_events):
                    start_event = self._lookout.timing_events.record(job.target)
                if stopwatch is not None:
                    stopwatch.earliest = time.perf_counter()
                for command in job.commands:
                    execute(self._backend, job.target, command)
        except DeviceFault:
            raise
        except Exception as error:
            self._fail(job.ticket, error)
        self._skip.discard(job.ticket)
        if stopwatch is not None:  # the driver may have stalled over it, or else this thread did
            stopwatch.latest = time.perf_counter()
            stopwatch.earliest = stopwatch.earliest or stopwatch.latest
        if stopwatch is None and self._shares_events:
            self._lookout.add_brief(job.target, job.ticket)
        else:
            self._lookout.add(job.target, job.ticket, start_event, stopwatch)

    def _signal(self, job: Posted) -> None:
        try:
            if job.ticket not in self._skip:
                self._check_not_capturing(job.target)
                self._wait_for_jobs(job)
        except DeviceFault:
            raise
        except Exception as error:
            self._fail(job.ticket, error)
        self._skip.discard(job.ticket)
        self._finished.append(job.ticket)

    def _watch(self, job: Posted) -> None:
        self._lookout.watch(job.ticket, [job.target], are_ours=False)

    def _follow(self, job: Posted) -> None:
        events = []
        try:
            for producer in job.producers:
                self._check_not_capturing(producer)
                events.append(self._events.record(producer))
        except DeviceFault:
            raise
        except Exception as error:
            self._fail(job.ticket, error)
        self._lookout.watch(job.ticket, events, are_ours=True)

    def _wait_for_jobs(self, job: Posted) -> None:
        if job.waits:
            self._lookout.mark_all()
        for ticket in job.waits:
            if (event := self._lookout.events.get(ticket)) is not None:
                self._backend.wait(job.target, event)

    def _wait_for_producer(self, job: Posted, producer: int) -> None:
        # One event serves every job submitted before it was recorded, and one wait each stream.
        if job.ticket <= self._followed.get((job.target, producer), 0):
            return
        if producer in self._producers and job.ticket > self._producers[producer][1]:
            self._events.spare.append(self._producers.pop(producer)[0])
        if producer not in self._producers:
            covers = self._last_ticket
            self._check_not_capturing(producer)
            self._producers[producer] = self._events.record(producer), covers
        event, covers = self._producers[producer]
        self._lookout.mark(job.target)
        self._backend.wait(job.target, event)
        self._followed[job.target, producer] = covers

    def _check_not_capturing(self, stream: int) -> None:
        if self._backend.is_capturing(stream):
            raise GpuSchedError(
                "a stream that it must be ordered with is being captured in a graph"
            )

    def _sweep(self) -> None:
        self._lookout.sweep()
        if not self._jobs:
            self._events.spare += [event for event, _ in self._producers.values()]
            self._producers.clear()
            self._followed.clear()

    def _destroy_events(self) -> None:
        for event in self._lookout.all_events() + [event for event, _ in self._producers.values()]:
            self._backend.destroy_event(event)

    def _is_faulted(self) -> bool:
        return self._failure is not None and isinstance(self._failure[1], DeviceFault)

    def _fail(self, ticket: int, error: Exception) -> None:
        with self._pipe_lock:
            self._failure = ticket, translated(error)

    def _wake_loop(self) -> None:
        with self._pipe_lock:  # so that `close` cannot close the pipe under us
            if self._loop_asleep and not self._stopping:
                self._loop_asleep = False
                os.write(self._writable, b"!")
