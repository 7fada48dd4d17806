"""Which stream a job runs on."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final

from ..graph.node import Node
from ..lines import remove_from
from .job import Job

PRIORITIES: Final = (-1, 0, 1, 2, 3)
"""Each has its own streams. A priority beyond these uses the nearest."""

STUCK_AFTER: Final = 0.001
"""A busy stream that finishes nothing for this many seconds is running something long."""
STUCK_LOAD: Final = 1_000_000


def cuda_priority(priority: int) -> int:
    """CUDA counts downwards from 0, the frameworks' own, and has nothing less urgent than that."""
    return min(0, -priority)


class Stream:
    __slots__ = ("finished", "handle", "index", "level", "load", "progress_at", "tail")

    def __init__(self, handle: int, index: int, level: Level) -> None:
        self.handle = handle
        self.index = index
        self.level = level
        self.load = 0  # unfinished jobs
        self.tail = 0  # the ticket of the last job handed over
        self.finished = 0  # and of the last to finish
        self.progress_at = 0.0

    def has_followers(self) -> bool:
        """Whether queued jobs are waiting to go behind its last."""
        return False


class Level:
    """The streams of one priority."""

    __slots__ = ("idle", "rank", "streams")

    def __init__(self, priority: int, handles: Sequence[int], kind: Any, first_index: int) -> None:
        self.rank = cuda_priority(priority)
        self.streams: list[Stream] = [kind(h, i, self) for i, h in enumerate(handles, first_index)]
        self.idle = self.streams[::-1]

    def choose(self, now: float) -> Stream:
        if self.idle:
            return self.idle[-1]
        best, lightest = self.streams[0], -1
        for stream in self.streams:
            load = stream.load + (STUCK_LOAD if now - stream.progress_at > STUCK_AFTER else 0)
            if load < lightest or lightest < 0:
                best, lightest = stream, load
        return best


class Streams:
    def __init__(self, handles: Sequence[Sequence[int]], kind: Any, first_index: int) -> None:
        """`handles` has the streams for each of `PRIORITIES`, and `kind` is their class."""
        self._levels = [
            Level(PRIORITIES[i], group, kind, first_index + i * len(group))
            for i, group in enumerate(handles)
        ]
        self._lowest = PRIORITIES[0]
        self._highest = PRIORITIES[-1]

    def level(self, priority: int) -> Level:
        return self._levels[min(max(priority, self._lowest), self._highest) - self._lowest]

    def choose(self, job: Job, now: float) -> Stream:
        if job.is_cooperative:  # two grids that each need the whole device must not interleave
            return self.level(0).streams[0]
        level = self.level(job.urgency)
        wait = job.frontier
        while wait is not None:
            stream: Stream = wait.stream
            # Right behind its producer it needs no event, and waits for nothing else.
            if stream.tail == wait.ticket and stream.load and stream.level is level:
                return stream
            wait = wait.next
        return level.choose(now)

    def occupy(self, stream: Stream, ticket: int, now: float) -> None:
        if not stream.load:
            remove_from(stream.level.idle, stream)
            stream.progress_at = now
        stream.load += 1
        stream.tail = ticket

    def vacate(self, stream: Stream, ticket: int, now: float) -> None:
        stream.load -= 1
        stream.finished = ticket
        stream.progress_at = now
        if not stream.load:
            stream.level.idle.append(stream)


def waits(node: Node, stream: Stream | None) -> Sequence[int]:
    """The tickets that a node on `stream` must wait for."""
    tickets: tuple[int, ...] = ()
    wait = node.frontier
    while wait is not None:
        other: Stream = wait.stream
        if other is not stream and wait.ticket > other.finished:
            tickets = (wait.ticket, *tickets)
        wait = wait.next
    return tickets


def follows_only_the_tail(node: Node, stream: Stream) -> bool:
    """Whether the node's one unfinished predecessor is the last job that `stream` has or awaits."""
    is_last = stream.tail in node.tickets_ahead() and not stream.has_followers()
    return is_last and node.unfinished == 1 and not waits(node, stream)
