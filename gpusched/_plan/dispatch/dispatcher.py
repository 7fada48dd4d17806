"""What the engine asks of a device's queue, window and streams."""

from __future__ import annotations

from operator import attrgetter
from typing import Final

from ..fairness.accounts import Account
from ..graph.graph import Graph
from .job import Job
from .streams import Stream
from .window import Window

UNTIMED: Final = -1.0


class Dispatcher:
    """Tell it what happens to each job, and ask it for the `next`. It tells the graph in turn."""

    def __init__(self, graph: Graph, max_in_flight: int) -> None:
        self._graph = graph
        self.window = Window(max_in_flight)
        self.count = 0  # of queued jobs
        self.late: list[Job] = []  # those that cannot meet their `finish_by`, to be killed

        # Set by `choose_stream`
        self.steps = 0  # how many of the job's commands are to go now
        self.forecast = UNTIMED  # if the pump is to time them: the seconds that they should take
        self.spares_events = False  # even with timing on, as no hardware queue can be spared

    def admit(self, job: Job, now: float) -> bool:
        """Put `job` last in the order. True means: hand it over now, as it was not queued."""
        raise NotImplementedError

    def enqueue(self, job: Job) -> None:
        """Queue a job after all, although `admit` let it through."""
        raise NotImplementedError

    def next(self, now: float) -> Job | None:
        """The queued job to hand over now, if there is one and there is room for it."""
        raise NotImplementedError

    def choose_stream(self, job: Job, now: float) -> Stream:
        """For the job that `admit` or `next` has just let through."""
        raise NotImplementedError

    def hand_over(self, job: Job, stream: Stream | None, ticket: int, now: float) -> None:
        """The pump has taken `job`."""
        raise NotImplementedError

    # A call is taken from the queue when its function starts, and handed over when that returns.

    def own_stream(self, handle: int, priority: int, index: int) -> Stream:
        """A stream that is used only by the jobs that have it as their `own_stream`."""
        raise NotImplementedError

    def start(self, job: Job, now: float) -> None:
        """The job that was just let through leaves the queue, and takes no room yet."""
        raise NotImplementedError

    def complete(self, job: Job, now: float) -> None:
        """The pump has reported `job` finished."""
        raise NotImplementedError

    def charge_function(self, job: Job, began: float, ended: float, working: float) -> None:
        """A started job's function has returned. Its thread was `working` for so many seconds."""

    def complete_on_host(self, job: Job, now: float) -> None:
        """A job that has had its `start` is over, and never reached the pump."""
        self._graph.complete(job)

    def end_visit(self, finished_weight: int) -> None:
        """So much has completed since the event loop last looked."""
        if self.count:
            self.window.adapt(finished_weight)

    def review(self, now: float) -> None:
        """Something has changed, if only the time. Call `next` afterwards."""

    def is_late(self, job: Job, now: float) -> bool:
        """Whether a queued job is known to be unable to meet its `finish_by`."""
        return now >= job.finish_by

    def last_start(self, job: Job) -> float:
        """When to ask `is_late`, at the latest."""
        return job.finish_by

    def kill(self, job: Job) -> None:
        """A queued job will never run."""
        raise NotImplementedError

    def clear(self) -> None:
        raise NotImplementedError

    # One job may do the work of several tenants, who are all in one part of the device.

    def first_in_turn(self, accounts: list[Account], priority: int) -> Account:
        """The tenant under whose name such a job would go soonest."""
        return min(accounts, key=attrgetter("queued"))

    def move_charge(self, payer: Account, user: Account, priority: int, seconds: float) -> None:
        """So many of the seconds that `payer` was charged for it were really `user`'s."""
