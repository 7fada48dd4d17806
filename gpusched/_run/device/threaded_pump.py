"""The pump for any backend: a Python thread that calls the backend's methods."""

from __future__ import annotations

import os
import threading
import time
from collections import deque
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from typing import NamedTuple

from ..._describe.errors import DeviceFault, GpuSchedError, translated
from ...backend import Backend, Command, Opcode

SHORTEST_NAP = 0.00005
LONGEST_NAP = 0.001
CLOSING_PATIENCE = 1.0
ISSUES_PER_SWEEP = 64


class Posted(NamedTuple):
    issue: Callable[[Posted], None]
    ticket: int
    target: int  # our stream, a framework's stream, or an event
    commands: Sequence[Command] = ()
    waits: Sequence[int] = ()
    producers: Sequence[int] = ()


class Flight(NamedTuple):
    ticket: int
    event: int
    start_event: int | None


class ThreadedPump:
    """The two threads share only deques, whose appends and pops are atomic, and a few flags."""

    name = "threaded"

    def __init__(self, backend: Backend, *, timing: bool) -> None:
        self._backend = backend
        self._timing = timing
        self._last_ticket = 0

        self._jobs: deque[Posted] = deque()
        self._finished: deque[int] = deque()
        self._times: dict[int, tuple[float, float]] = {}
        self._failure: tuple[int, GpuSchedError] | None = None
        self._skip: set[int] = set()
        self._mail = threading.Event()
        self._stopping = False
        self._loop_asleep = True
        self._pipe_lock = threading.Lock()
        self._readable, self._writable = os.pipe()
        os.set_blocking(self._readable, False)

        # The thread's alone.
        self._by_stream: dict[int, deque[Flight]] = {}
        self._watches: dict[int, int] = {}
        self._events: dict[int, int] = {}
        self._spare_events: list[int] = []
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
        return [self._finished.popleft() for _ in range(len(self._finished))]

    def device_time(self, ticket: int) -> tuple[float, float] | None:
        return self._times.pop(ticket, None)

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
            self._sweep()
            if self._finished or self._failure is not None:
                self._wake_loop()

            if issued or self._finished:
                last_news = time.perf_counter()
            if issued:
                continue
            nap = min(max((time.perf_counter() - last_news) / 4, SHORTEST_NAP), LONGEST_NAP)
            self._mail.wait(nap if self._events or self._watches else None)

    def _run(self, job: Posted) -> None:
        start_event = None
        self._wait_for_jobs(job)  # even a refused job keeps its place, so this may not fail
        try:
            if job.ticket not in self._skip:
                for producer in job.producers:
                    self._wait_for_producer(job, producer)
                start_event = self._record(job.target) if self._timing else None
                for command in job.commands:
                    self._execute(job.target, command)
        except DeviceFault:
            raise
        except Exception as error:
            self._fail(job.ticket, error)
        self._skip.discard(job.ticket)

        event = self._events[job.ticket] = self._record(job.target)
        self._by_stream.setdefault(job.target, deque()).append(
            Flight(job.ticket, event, start_event)
        )

    def _execute(self, stream: int, command: Command) -> None:
        if command[0] == Opcode.LAUNCH:
            self._backend.launch(stream, *command[1:])
        elif command[0] == Opcode.COPY:
            self._backend.copy(stream, *command[1:])
        else:
            self._backend.zero(stream, *command[1:])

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
        self._watches[job.ticket] = job.target

    def _wait_for_jobs(self, job: Posted) -> None:
        for ticket in job.waits:
            if ticket in self._events:
                self._backend.wait(job.target, self._events[ticket])

    def _wait_for_producer(self, job: Posted, producer: int) -> None:
        # One event serves every job submitted before it was recorded, and one wait each stream.
        if job.ticket <= self._followed.get((job.target, producer), 0):
            return
        if producer in self._producers and job.ticket > self._producers[producer][1]:
            self._spare_events.append(self._producers.pop(producer)[0])
        if producer not in self._producers:
            covers = self._last_ticket
            self._check_not_capturing(producer)
            self._producers[producer] = self._record(producer), covers
        event, covers = self._producers[producer]
        self._backend.wait(job.target, event)
        self._followed[job.target, producer] = covers

    def _check_not_capturing(self, stream: int) -> None:
        if self._backend.is_capturing(stream):
            raise GpuSchedError(
                "a stream that it must be ordered with is being captured in a graph"
            )

    def _record(self, stream: int) -> int:
        if not self._spare_events:
            self._spare_events.append(self._backend.create_event(timing=self._timing))
        self._backend.record(stream, self._spare_events[-1])
        return self._spare_events.pop()

    def _sweep(self) -> None:
        for flights in self._by_stream.values():
            # A query may cost a handoff of the GIL, and the last event speaks for the whole stream.
            all_done = len(flights) > 2 and self._backend.query(flights[-1].event)
            while flights and (all_done or self._backend.query(flights[0].event)):
                self._land(flights.popleft())
        for ticket, event in list(self._watches.items()):
            if self._backend.query(event):
                del self._watches[ticket]
                self._finished.append(ticket)
        if not self._jobs:
            self._spare_events += [event for event, _ in self._producers.values()]
            self._producers.clear()
            self._followed.clear()

    def _land(self, flight: Flight) -> None:
        if flight.start_event is not None:
            seconds = self._backend.elapsed(flight.start_event, flight.event)
            self._times[flight.ticket] = time.perf_counter() - seconds, seconds
            self._spare_events.append(flight.start_event)
        self._spare_events.append(self._events.pop(flight.ticket))
        self._finished.append(flight.ticket)

    def _destroy_events(self) -> None:
        events = self._spare_events + [event for event, _ in self._producers.values()]
        for flights in self._by_stream.values():
            events += [event for flight in flights for event in flight[1:] if event is not None]
        for event in events:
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
