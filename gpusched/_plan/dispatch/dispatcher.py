"""One device's queue, window and streams, fed from the graph."""

from __future__ import annotations

from collections.abc import Sequence

from ..graph.graph import Graph
from .job import Job
from .queue import Queue
from .streams import Stream, Streams
from .window import Window


class Dispatcher:
    """Tell it what happens to each job, and ask it for the `next`. It tells the graph in turn."""

    def __init__(self, graph: Graph, streams: Sequence[Sequence[int]], max_in_flight: int) -> None:
        self._graph = graph
        self.queue = Queue()
        self.streams = Streams(streams)
        self.window = Window(max_in_flight)

    def admit(self, job: Job) -> bool:
        """Put `job` last in the order. True means: hand it over now, as it was not queued."""
        self._graph.add(job)
        job.urgency = job.priority
        if not job.unreleased and not self._graph.is_doomed(job) and self._may_skip_queue(job):
            return True
        self.queue.add(job)
        return False

    def next(self, now: float) -> Job | None:
        """The queued job to hand over now, if there is one and there is room for it."""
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
        job = queue.best(now, window)
        if job is None or not (window.has_room(job.urgency) or self._finds_idle_stream(job)):
            return None
        # A refusal may have doomed it since it became ready.
        return None if self._graph.is_doomed(job) else job

    def choose_stream(self, job: Job, now: float) -> Stream:
        return self.streams.choose(job, now)

    def hand_over(self, job: Job, stream: Stream | None, ticket: int, now: float) -> None:
        """The pump has taken `job`."""
        if job.age is not None:
            self.queue.remove(job, True)
        self.window.take(job.urgency, job.weight)
        if stream is not None:
            self.streams.occupy(stream, ticket, now)
        self._graph.hand_over(job, stream, ticket)

    def complete(self, job: Job, now: float) -> None:
        """The pump has reported `job` finished."""
        self.window.give_back(job.urgency, job.weight)
        if job.stream is not None:
            self.streams.vacate(job.stream, job.ticket, now)
        self._graph.complete(job)

    def end_visit(self, finished_weight: int) -> None:
        """So much has completed since the event loop last looked."""
        if self.queue.count:
            self.window.adapt(finished_weight)

    def kill(self, job: Job) -> None:
        """A queued job will never run."""
        self.queue.remove(job, False)
        self._graph.kill(job)

    def clear(self) -> None:
        self.queue.clear()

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
