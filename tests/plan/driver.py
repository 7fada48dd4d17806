"""Plays the engine and the device for a graph and a dispatcher."""

import itertools

from plan.pure import load

access, nodes = load("_describe.access"), load("_plan.graph.node")
streams, graphs = load("_plan.dispatch.streams"), load("_plan.graph.graph")
READ, WRITE, READWRITE, ACCUMULATE = access.READ, access.WRITE, access.READWRITE, access.ACCUMULATE
new_span = load("_describe.spans").new_span
Dispatcher, Job = load("_plan.dispatch.counted").CountedDispatcher, load("_plan.dispatch.job").Job
Turns = load("_plan.fairness.turns").Turns
Failure, Spoil = load("_plan.graph.failure").Failure, load("_plan.graph.spoils").Spoil
Accounts = load("_plan.fairness.accounts").Accounts


def never_freed():
    return True


class Driver:
    """Nothing is handed over or completed until a test asks."""

    def __init__(self, max_in_flight=10**6, width=4):
        handles = itertools.count(1)
        groups = [[next(handles) for _ in range(width)] for _ in streams.PRIORITIES]
        self.graph, self.accounts = graphs.Graph(), Accounts()
        self.dispatcher = Dispatcher(self.graph, Turns(), groups, max_in_flight)
        self.now = 0.0
        self.flights = {}  # by ticket
        self.on_host = []
        self.must_follow = {}  # by node: the tickets that the device would make it wait for
        self.handed = []

    def admit(self, *spans, priority=0, tenant=None, after=(), kind=nodes.DEVICE):
        spans = [new_span(*span, never_freed) for span in spans]
        if kind == nodes.HOST:
            node = nodes.Node(kind, spans)
            node.after = after
            self.graph.add(node)
            self._start_on_host()
            return node
        job = Job.__new__(Job)
        job.init_job(spans, priority, self.accounts.open(tenant), self.now)
        job.after = after
        if self.dispatcher.admit(job, self.now):
            self._hand_over(job)
        return job

    def plug(self):
        """With `max_in_flight=1`, later nodes stay queued until this one completes."""
        return self.admit(priority=10**9)

    def _hand_over(self, job):
        stream = self.dispatcher.choose_stream(job, self.now)
        self.must_follow[job] = [*streams.waits(job, stream), stream.tail]
        self.handed.append(job)
        self.flights[len(self.handed)] = job
        self.dispatcher.hand_over(job, stream, len(self.handed), self.now)

    def _start_on_host(self):
        while self.graph.runnable:
            if (node := self.graph.runnable.pop()).kind == nodes.HOST:
                self.graph.start(node)
                self.on_host.append(node)

    def kill(self, node, *, spoils=False, cause=None):
        if spoils:
            failure = Failure("dead", Exception(), cause)
            written = [span for span in node.spans if span.access != READ]
            marks = [Spoil(s.start, s.end, node.serial, failure, s.owner) for s in written]
            self.graph.fail(node, failure, marks)
        (self.dispatcher if node.kind == nodes.DEVICE else self.graph).kill(node)

    def advance(self):
        graph = self.graph
        while True:
            self._start_on_host()
            graph.finished.clear()
            if graph.doomed:
                node, cause = graph.doomed.pop()
                if node.kind == nodes.DEVICE:
                    self.kill(node, spoils=True, cause=cause)
            elif (job := self.dispatcher.next(self.now)) is not None:
                self._hand_over(job)
            elif not (graph.doomed or graph.tidy()):
                return

    def ready(self):
        """What the device, or the host, could run now."""
        on_device = [
            node
            for node in self.flights.values()
            if not any(ticket in self.flights for ticket in self.must_follow[node])
        ]
        return on_device + self.on_host

    def complete(self, node):
        if node.ticket:
            del self.flights[node.ticket]
            self.dispatcher.complete(node, self.now)
        else:
            self.on_host.remove(node)
            self.graph.complete(node)
        self.advance()

    def finish(self):
        """Complete everything in ticket order, and return the nodes in that order."""
        self.advance()
        index = next(iter(self.flights), 1) - 1
        while self.flights:
            if index + 1 in self.flights:
                self.complete(self.handed[index])
            index += 1
        return self.handed
