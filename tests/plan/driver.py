"""Plays the engine and the device for a planner."""

import itertools

from plan.pure import load

access, nodes, streams = load("_describe.access"), load("_plan.node"), load("_plan.streams")
READ, WRITE, READWRITE, ACCUMULATE = access.READ, access.WRITE, access.READWRITE, access.ACCUMULATE
new_span = load("_describe.spans").new_span
Planner, Failure = load("_plan.planner").Planner, load("_plan.spoils").Failure


def never_freed():
    return True


class Driver:
    """Nothing is handed over or completed until a test asks."""

    def __init__(self, max_in_flight=10**6, width=4):
        handles = itertools.count(1)
        groups = [[next(handles) for _ in range(width)] for _ in streams.PRIORITIES]
        self.planner = Planner(groups, max_in_flight)
        self.now = 0.0
        self.flights = {}  # by ticket
        self.must_follow = {}  # by node: the tickets that the device would make it wait for
        self.handed = []

    def admit(self, *spans, priority=0, tenant=None, after=(), kind=nodes.DEVICE):
        node = nodes.Node(kind, [new_span(*span, never_freed) for span in spans])
        node.priority, node.tenant, node.after, node.queued_at = priority, tenant, after, self.now
        if self.planner.admit(node, node.spans, after):
            self._hand_over(node)
        return node

    def plug(self):
        """With `max_in_flight=1`, later nodes stay queued until this one completes."""
        return self.admit(priority=10**9)

    def _hand_over(self, node):
        stream = self.planner.streams.choose(node, self.now)
        self.must_follow[node] = [*streams.waits(node, stream), stream.tail]
        self.handed.append(node)
        self.flights[len(self.handed)] = node
        self.planner.hand_over(node, stream, len(self.handed), self.now)

    def kill(self, node, *, spoils=False, cause=None):
        if spoils:
            node.failure = Failure("dead", Exception(), cause)
        else:
            node.spans = ()
        self.planner.kill(node)

    def advance(self):
        planner = self.planner
        while True:
            if planner.doomed:
                node, cause = planner.doomed.pop()
                if node.kind == nodes.DEVICE:
                    self.kill(node, spoils=True, cause=cause)
            elif (node := planner.next(self.now)) is not None:
                self._hand_over(node)
            elif not planner.doomed:
                return

    def ready(self):
        """What the device, or the host, could run now."""
        on_device = [
            node
            for node in self.flights.values()
            if not any(ticket in self.flights for ticket in self.must_follow[node])
        ]
        return on_device + [node for node in self.planner.runnable if node.kind == nodes.HOST]

    def complete(self, node):
        if node.ticket:
            del self.flights[node.ticket]
        else:
            self.planner.runnable.remove(node)
        self.planner.complete(node, self.now)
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
