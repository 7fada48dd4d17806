"""Plays the engine, the pump and a service's tasks, for the timed dispatcher on a virtual clock."""

import heapq
import itertools
import math
from collections import deque

from plan.device import Device, Entry, Kernel
from plan.driver import READWRITE, Accounts, Job, graphs, never_freed, new_span, streams
from plan.pure import load

estimates, parts = load("_plan.dispatch.estimates"), load("_plan.timing.parts")
TimedDispatcher = load("_plan.timing.dispatcher").TimedDispatcher
Follow = load("_plan.timing.producers").Follow

US, MS = 1e-6, 1e-3
NOTICE = 50 * US  # from a job's end until the event loop hears of it
TIMER = MS  # an event loop's timers ring on whole milliseconds


class Work:
    """A kernel at one size, whose length is its argument. Or so many of them, as a batch."""

    def __init__(self, seconds, width=1.0, *, steps=1, block=40 * US, copying=0.0):
        self.seconds, self.width, self.steps, self.block = seconds, width, steps, block
        self.copying = copying
        self._estimates = {}

    def estimate(self, part, argument):
        if part not in self._estimates:
            footprint = estimates.Footprint(part, self.width, copying=self.copying)
            self._estimates[part] = estimates.Estimates(footprint, estimates.Estimate(footprint))
        return self._estimates[part].find(argument)


class Request(Job):
    """`outcome` is None until it is "done", "late" or "cancelled"."""

    @property
    def latency(self):
        return self.settled_at - self.queued_at


class Simulation:
    def __init__(self, *, queues=8, weights=None, partitions=(), notice=NOTICE):
        self.graph, self.accounts, self.device = graphs.Graph(), Accounts(), Device(queues)
        for tenant, weight in (weights or {}).items():
            self.accounts.name(tenant, weight, parts.SHARED)
        for part, tenant in enumerate(partitions, parts.FIRST_PARTITION):
            self.accounts.name(tenant, 1, part)
        layouts = [
            parts.Layout(
                1.0,
                [
                    [(part, streams.cuda_priority(p), (p, i)) for i in range(10)]
                    for p in streams.PRIORITIES
                ],
                spare=2,
            )
            for part in range(parts.FIRST_PARTITION + len(partitions))
        ]
        self.dispatcher = TimedDispatcher(self.graph, self.accounts, layouts, 256, queues, False)
        self.notice = notice
        self.busy_until = {}  # by a framework's stream
        self.flights = {}  # by ticket: a request, a piece of one, or a follow
        self._tickets, self._order = itertools.count(1), itertools.count()
        self._events, self._followed = [], []
        self._visit_at = self._timer_at = math.inf

    @property
    def now(self):
        return self.device.now

    # The service

    def submit(self, work, *, seconds=None, hidden=None, array=None, stream=None, **options):
        """`seconds` is an argument of the kernel, and `hidden` a length set by its data."""
        job = Request.__new__(Request)
        spans = [] if array is None else [new_span(array, array + 1, READWRITE, never_freed)]
        account = self.accounts.open(options.get("tenant"))
        job.init_job(spans, options.get("priority", 0), account, self.now)
        job.estimate = work.estimate(account.part, seconds)
        job.weight, job.is_divisible = work.steps, True
        job.own_stream = options.get("own_stream")
        job.producers = () if stream is None else [(stream, None)]
        job.not_before = self.busy_until.get(stream, 0)
        length = hidden or seconds or work.seconds
        job.kernels = [
            Kernel(length, work.width, work.block, account.tenant) for _ in range(work.steps)
        ]
        job.unissued, job.outcome, job.then = deque(job.kernels), None, options.get("then")
        if (within := options.get("finish_within")) is not None:
            job.finish_by = self.now + within
            self.at(job.finish_by, lambda: self._drop(job, "late"))
        if self.dispatcher.admit(job, self.now):
            self._hand_over(job)
        self._advance()
        return job

    def cancel(self, job):
        self._drop(job, "cancelled")

    def crowd(self, tasks, work, **options):
        """Each task submits again once it is answered. A callable option is asked each time."""
        answered = []

        def again(task, job=None):
            answered.extend([job] if job else [])
            chosen = {
                name: value(task) if callable(value) else value for name, value in options.items()
            }
            self.submit(work, then=lambda job: again(task, job), **chosen)

        for task in range(tasks):
            again(task)
        return answered

    def every(self, interval, work, **options):
        requests = []

        def arrive():
            requests.append(self.submit(work, **options))
            self.at(self.now + interval, arrive)

        self.at(self.now + interval, arrive)
        return requests

    def measure(self, *works, **options):
        for work in works:
            for _ in range(2):
                self.submit(work, **options)
                self.run()

    # Time

    def at(self, time, action):
        heapq.heappush(self._events, (time, next(self._order), action))

    def run(self, seconds=math.inf):
        """For so long, or by default until nothing is left to happen."""
        end = self.now + seconds
        while True:
            event_at = self._events[0][0] if self._events else math.inf
            time = min(self.device.next_change(), event_at, self._visit_at, self._timer_at, end)
            if time == math.inf:
                assert not self.graph.count, "work is left, and nothing will wake it"
                return
            self.device.run_until(max(time, self.now))
            if self.device.finished:
                self._visit_at = min(self._visit_at, self.now + self.notice)
            if time == end:
                return
            if time == event_at:
                heapq.heappop(self._events)[2]()
            elif time in (self._visit_at, self._timer_at):
                self.visit()

    # The engine

    def visit(self):
        dispatcher, used = self.dispatcher, self.dispatcher.window.used
        self._visit_at = self._timer_at = math.inf
        finished, self.device.finished = self.device.finished, []
        for end, start, ticket in finished:
            flight = getattr(self.flights[ticket], "flight", self.flights[ticket])
            if flight.is_timed or end - start > MS:
                dispatcher.meter.measure(flight, start, end)
        done = []
        for ticket in [ticket for _, _, ticket in finished] + self._followed:
            item = self.flights.pop(ticket)
            if isinstance(item, Request):
                dispatcher.complete(item, self.now)
                done.append(item)
            elif isinstance(item, Follow):
                dispatcher.end_follow(item, self.now)
            else:
                dispatcher.land(item, self.now)
        self._followed = []
        dispatcher.end_visit(max(used - dispatcher.window.used, 0))
        for job in done:
            self._settle(job, "done")
        dispatcher.review(self.now)
        self._advance()

    def _advance(self):
        dispatcher = self.dispatcher
        while True:
            self.graph.finished.clear()
            if dispatcher.late:
                job = dispatcher.late.pop()
                dispatcher.kill(job)
                self._settle(job, "late")
            elif (job := dispatcher.next(self.now)) is not None:
                self._hand_over(job)
            elif not dispatcher.late:
                break
        while dispatcher.traffic.producers.due:
            self._follow(dispatcher.traffic.producers.due.pop())
        wake_at = dispatcher.horizon.wake_at
        if wake_at < self.now + 300 * US:  # the engine polls for this long
            self._timer_at = min(self._timer_at, max(wake_at, self.now + 10 * US))
        elif wake_at < 1e8:
            self._timer_at = min(self._timer_at, math.ceil(wake_at / TIMER) * TIMER)

    def _hand_over(self, job):
        dispatcher, ticket = self.dispatcher, next(self._tickets)
        stream = dispatcher.choose_stream(job, self.now)
        kernels = deque(job.unissued.popleft() for _ in range(dispatcher.steps))
        not_before = job.not_before if job.producers else 0
        self.device.issue(
            stream.handle, Entry(ticket, kernels, streams.waits(job, stream), not_before)
        )
        if job.unissued:
            self.flights[ticket] = dispatcher.hand_over_piece(job, ticket, self.now)
        else:
            self.flights[ticket] = job
            dispatcher.hand_over(job, stream, ticket, self.now)
            job.was_timed = job.flight.is_timed

    def _follow(self, follow):
        ticket = next(self._tickets)
        self.flights[ticket] = follow

        def end():
            self._followed.append(ticket)
            self._visit_at = min(self._visit_at, self.now + self.notice)

        self.at(max(self.now, self.busy_until.get(follow.key, 0)), end)

    def _drop(self, job, outcome):
        if job.outcome is None and not job.has_started:
            self.dispatcher.kill(job)
            self._settle(job, outcome)
            self.dispatcher.review(self.now)
            self._advance()

    def _settle(self, job, outcome):
        job.outcome, job.settled_at = outcome, self.now
        self.accounts.close(job.account)
        if job.then is not None:
            self.at(self.now + 5 * US, lambda: job.then(job))
