"""A timeline of recent launches, in the Trace Event Format that Perfetto opens."""

from __future__ import annotations

import itertools
import json
import os
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from statistics import fmean
from time import perf_counter
from typing import Any, NamedTuple

from .._run import options
from .._run.scheduler import Scheduler
from ..backend import LaunchRecord, Observer
from ._layout import Run, lay_out
from ._support import as_text

Event = dict[str, Any]

DROPPED_TRACK = 1  # for launches that never left the queue
FIRST_STREAM_TRACK = 2
MOST_TRACKS = 1000  # a viewer may know a track by its id alone, so each scheduler has its own range


class _Process(NamedTuple):
    """A scheduler, as the trace shows it."""

    pid: int
    name: str


class _Finished(NamedTuple):
    process: _Process
    launch: LaunchRecord  # with its tenant as text, and less its error: a trace keeps nothing alive
    error: str | None
    turn: int  # its place in the order of hand-over
    follows: tuple[int, ...]


class ChromeTrace(Observer):
    """Remembers the last `max_launches` that finished, on every scheduler that it is given to.

    `events` and `write` may be called at any time, from any thread.
    """

    def __init__(self, *, max_launches: int = 10_000) -> None:
        limit = options.integer(max_launches, "max_launches", 1, 1 << 30)
        self._finished: deque[_Finished] = deque(maxlen=limit)
        self._processes: dict[Scheduler, _Process] = {}
        self._in_flight: dict[tuple[Scheduler, int], tuple[int, tuple[int, ...]]] = {}
        self._pids = itertools.count(MOST_TRACKS, MOST_TRACKS)
        self._turns = itertools.count()
        self._origin = perf_counter()

    def opened(self, scheduler: Scheduler) -> None:
        device = scheduler.device_info
        name = f"{device.name} ({scheduler.backend_name} device {device.index})"
        self._processes[scheduler] = _Process(next(self._pids), name)

    def handed_over(self, scheduler: Scheduler, launch: LaunchRecord) -> None:
        self._in_flight[scheduler, launch.id] = next(self._turns), launch.follows

    def finished(self, scheduler: Scheduler, launch: LaunchRecord) -> None:
        turn, follows = self._in_flight.pop((scheduler, launch.id), (0, ()))
        error = None
        if launch.error is not None:
            error = as_text(f"{type(launch.error).__name__}: {launch.error}")
            launch = replace(launch, error=None)
        if not isinstance(launch.tenant, str | None):
            launch = replace(launch, tenant=as_text(launch.tenant))
        if launch.row_tenants:
            launch = replace(launch, row_tenants=())
        self._finished.append(_Finished(self._processes[scheduler], launch, error, turn, follows))

    def closed(self, scheduler: Scheduler) -> None:
        del self._processes[scheduler]

    def events(self) -> list[dict[str, Any]]:
        """The trace's events. Times are in microseconds since this object was made."""
        by_process: defaultdict[_Process, list[_Finished]] = defaultdict(list)
        for finished in self._finished.copy():  # copying is atomic, and iterating is not
            by_process[finished.process].append(finished)

        arrow_ids = itertools.count(1)
        return [
            {**event, "pid": process.pid, "tid": process.pid + event.get("tid", 0)}
            for process, launches in by_process.items()
            for event in (
                *_names(process, launches),
                *self._slices(launches, arrow_ids),
                *self._dropped(launches),
                *self._queue_length(launches),
            )
        ]

    def write(self, path: str | os.PathLike[str]) -> None:
        """Write the trace as JSON. It blocks, so a service should call it on a worker thread."""
        trace = {"displayTimeUnit": "ns", "traceEvents": self.events()}
        with open(os.fspath(path), "w", encoding="ascii") as file:
            json.dump(trace, file)

    def _nanoseconds(self, moment: float | None) -> int:
        assert moment is not None
        return round((moment - self._origin) * 1e9)

    def _run(self, finished: _Finished) -> Run:
        launch, device_time = finished.launch, None
        ended_by = launch.finished_at
        if launch.device_start is not None and launch.device_time is not None:
            ended_by = launch.device_start + launch.device_time
            device_time = round(launch.device_time * 1e9)
        return Run(
            id=launch.id,
            stream=_track(launch),
            follows=finished.follows,
            handed_over_at=self._nanoseconds(launch.handed_over_at),
            ended_by=self._nanoseconds(ended_by),
            device_time=device_time,
            succeeded=finished.error is None,
        )

    def _slices(self, launches: Sequence[_Finished], arrow_ids: Iterator[int]) -> Iterator[Event]:
        ran = [each for each in launches if each.launch.handed_over_at is not None]
        ran.sort(key=lambda each: each.turn)
        slices = lay_out([self._run(each) for each in ran])

        # A viewer ties each end of an arrow to the slice that encloses its time.
        anchors: dict[int, Event] = {}
        for finished in ran:
            launch = finished.launch
            start, end = slices[launch.id]
            yield {**_describe(finished), "ph": "X", "ts": start / 1e3, "dur": (end - start) / 1e3}

            anchors[launch.id] = {"tid": _track(launch), "ts": (start + end) // 2 / 1e3}
            for earlier in finished.follows:
                if earlier in anchors:
                    arrow = {"name": "waits for", "cat": "dependency", "id": next(arrow_ids)}
                    yield {**arrow, **anchors[earlier], "ph": "s"}
                    yield {**arrow, **anchors[launch.id], "ph": "f", "bp": "e"}

    def _dropped(self, launches: Sequence[_Finished]) -> Iterator[Event]:
        for finished in launches:
            if finished.launch.handed_over_at is None:
                moment = self._nanoseconds(finished.launch.finished_at)
                yield {**_describe(finished), "ph": "i", "s": "t", "ts": moment / 1e3}

    def _queue_length(self, launches: Sequence[_Finished]) -> Iterator[Event]:
        changes: defaultdict[int, int] = defaultdict(int)
        for finished in launches:
            changes[self._nanoseconds(finished.launch.admitted_at)] += 1
            changes[self._nanoseconds(_left_queue_at(finished.launch))] -= 1

        length = 0
        for moment, change in sorted(changes.items()):
            if change:
                length += change
                yield {"name": "queue", "ph": "C", "ts": moment / 1e3, "args": {"length": length}}


def _names(process: _Process, launches: Sequence[_Finished]) -> Iterator[Event]:
    yield {"name": "process_name", "ph": "M", "args": {"name": process.name}}
    for track in sorted({_track(finished.launch) for finished in launches}):
        name = "never ran" if track == DROPPED_TRACK else f"stream {track - FIRST_STREAM_TRACK}"
        yield {"name": "thread_name", "ph": "M", "tid": track, "args": {"name": name}}


def _track(launch: LaunchRecord) -> int:
    return DROPPED_TRACK if launch.stream is None else FIRST_STREAM_TRACK + launch.stream


def _left_queue_at(launch: LaunchRecord) -> float:
    moment = launch.finished_at if launch.handed_over_at is None else launch.handed_over_at
    assert moment is not None
    return moment


def _describe(finished: _Finished) -> Event:
    launch = finished.launch
    facts = {
        "id": launch.id,
        "state": launch.state.value,
        "priority": launch.priority,
        "tenant": None if launch.tenant is None else as_text(launch.tenant),
        "queue_us": round((_left_queue_at(launch) - launch.admitted_at) * 1e6, 3),
        "timed": launch.device_time is not None,
        "error": finished.error,
    }
    if launch.row_waits:
        facts["rows"], facts["padding"] = len(launch.row_waits), launch.padding
        facts["longest_wait_us"] = round(max(launch.row_waits) * 1e6, 3)
        facts["mean_wait_us"] = round(fmean(launch.row_waits) * 1e6, 3)
    return {
        "name": as_text(launch.name),
        "cat": "launch",
        "tid": _track(launch),
        "args": {name: value for name, value in facts.items() if value is not None},
    }
