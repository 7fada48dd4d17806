"""Finding out whether a framework's stream is holding work up.

Nearly every launch on a framework's arrays follows its stream, and nearly always that stream is
idle. So jobs wait for it on the device, unchecked, until it matters. Then the pump is asked to
follow the stream from the host, once for every job that has been admitted.
"""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Final

from ..dispatch.job import Job
from ..lines import Line
from .flights import TimedStream

BUSY_AFTER: Final = 0.001
"""A stream that the pump has followed for this many seconds really has work."""
MOST_REMEMBERED: Final = 256


def key_of(producers: Sequence[tuple[int, object]]) -> Hashable:
    if not producers:
        return None
    if len(producers) == 1:
        return producers[0][0]
    return frozenset([producer[0] for producer in producers])


class Follow:
    """One question to the pump. It answers for the jobs and streams that came before it."""

    __slots__ = ("key", "parked", "producers", "serial", "since", "streams", "was_refused")

    def __init__(self, producers: Sequence[tuple[int, object]], serial: int, now: float) -> None:
        self.producers = producers
        self.key = key_of(producers)
        self.serial = serial
        self.since = now
        self.was_refused = False
        self.streams: list[tuple[TimedStream, int]] = []  # each with its tail at the time
        self.parked = Line()  # queued jobs


class Producers:
    def __init__(self) -> None:
        self.due: list[Follow] = []  # for the engine to give to the pump
        self.open: dict[Hashable, Follow] = {}
        self._passed: dict[Hashable, int] = {}  # the last job that need not wait for each
        self._refused: dict[Hashable, int] = {}  # the last that must find that out for itself

    def check(self, job: Job) -> Hashable:
        """What `job` has still to follow. Takes from it what is known to be over."""
        key = key_of(job.producers)
        if key is not None and self._passed and job.serial <= self._passed.get(key, 0):
            job.producers = ()
            return None
        return key

    def can_follow(self, job: Job, key: Hashable) -> bool:
        return job.serial > self._refused.get(key, 0)

    def follow(
        self,
        producers: Sequence[tuple[int, object]],
        busy: list[TimedStream],
        serial: int,
        now: float,
    ) -> Follow:
        follow = self.open.get(key_of(producers))
        if follow is None:
            follow = Follow(producers, serial, now)
            follow.streams = [(each, each.tail) for each in busy if each.producer == follow.key]
            self.open[follow.key] = follow
            self.due.append(follow)
        return follow

    def end(self, follow: Follow) -> None:
        del self.open[follow.key]
        marks = self._refused if follow.was_refused else self._passed
        if len(marks) == MOST_REMEMBERED:
            marks.clear()
        marks[follow.key] = follow.serial

    def clear(self) -> None:
        self.due.clear()
        self.open.clear()
