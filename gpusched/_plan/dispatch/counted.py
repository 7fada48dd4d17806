"""The dispatcher for a pump that gives no times: its window counts commands."""

from __future__ import annotations

from collections.abc import Sequence

from ..fairness.turns import Order
from ..graph.graph import Graph
from .dispatcher import Dispatcher
from .job import Job
from .queue import Queue
from .streams import Level, Stream, Streams


class CountedDispatcher(Dispatcher):
    def __init__(
        self, graph: Graph, turns: Order, streams: Sequence[Sequence[int]], max_in_flight: int
    ) -> None:
        Dispatcher.__init__(self, graph, max_in_flight)
        self.queue = Queue(turns)
        self.streams = Streams(streams, Stream, 0)

    def admit(self, job: Job, now: float) -> bool:
        self._graph.add(job)
        job.urgency = job.priority
        is_ready = not job.unreleased and not self._graph.is_doomed(job)
        if is_ready and self._may_skip_queue(job) and not self._gives_up(job, now):
            return True
        self.enqueue(job)
        return False

    def enqueue(self, job: Job) -> None:
        self.queue.add(job)
        self.count += 1

    def next(self, now: float) -> Job | None:
        window, queue, ready = self.window, self.queue, self._graph.ready
        if ready:
            for node in ready:
                assert isinstance(node, Job)
                queue.wake(node)
            del ready[:]
        if not queue.count:
            return None
        if window.used >= window.largest and not window.has_room(queue.top_urgency()):
            return None
        job = queue.overdue(now)
        if job is None or not window.has_room(job.urgency):
            job = queue.first()
        if job is None or not (window.has_room(job.urgency) or self._finds_idle_stream(job)):
            return None
        # A refusal may have doomed it since it became ready.
        return None if self._graph.is_doomed(job) or self._gives_up(job, now) else job

    def choose_stream(self, job: Job, now: float) -> Stream:
        self.steps = job.weight
        stream: Stream | None = job.own_stream
        return self.streams.choose(job, now) if stream is None else stream

    def hand_over(self, job: Job, stream: Stream | None, ticket: int, now: float) -> None:
        self.start(job, now)
        self.window.take(job.urgency, job.weight)
        if stream is not None:
            self.streams.occupy(stream, ticket, now)
        self._graph.hand_over(job, stream, ticket)

    def own_stream(self, handle: int, priority: int, index: int) -> Stream:
        return Level(priority, [handle], Stream, index).streams[0]

    def start(self, job: Job, now: float) -> None:
        if job.age is not None:
            self.queue.remove(job, True)
            self.count -= 1
        self._graph.start(job)

    def complete(self, job: Job, now: float) -> None:
        self.window.give_back(job.urgency, job.weight)
        if job.stream is not None:
            self.streams.vacate(job.stream, job.ticket, now)
        self._graph.complete(job)

    def kill(self, job: Job) -> None:
        self.queue.remove(job, False)
        self.count -= 1
        self._graph.kill(job)

    def clear(self) -> None:
        self.queue.clear()
        self.count = 0
        self.late.clear()

    def _gives_up(self, job: Job, now: float) -> bool:
        if job.finish_by and self.is_late(job, now):
            self.late.append(job)
            return True
        return False

    def _may_skip_queue(self, job: Job) -> bool:
        if not self.queue.count and self.window.used < self.window.size:
            return True
        return self._finds_idle_stream(job)

    def _finds_idle_stream(self, job: Job) -> bool:
        """A long chain on one stream can fill the window, and should not leave the rest unused."""
        return (
            not job.unfinished
            and not job.is_cooperative
            and self.window.used < self.window.largest
            and bool(self.streams.level(job.urgency).idle)
        )
