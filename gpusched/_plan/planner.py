"""The rules of ordering, with no I/O: tell it what happened, and ask it what to do next."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from .hazards import Hazards
from .node import DEVICE, HOST, NO_OP, NO_URGENCY, Node
from .queue import Queue
from .spoils import Failure, Spoils
from .streams import Stream, Streams
from .window import Window

if TYPE_CHECKING:
    from .._describe.spans import Span


class Planner:
    """Besides `next`, three lists say what is to be done. The caller empties them.

    `runnable` host nodes are to be run, and then completed. `doomed` nodes depend on a failure,
    and are to be killed. `finished` nodes can let go of what they hold.
    """

    def __init__(self, streams: Sequence[Sequence[int]], max_in_flight: int) -> None:
        self.hazards = Hazards()
        self.spoils = Spoils()
        self.queue = Queue()
        self.streams = Streams(streams)
        self.window = Window(max_in_flight)
        self.serial = 0
        self.runnable: list[Node] = []
        self.doomed: list[tuple[Node, Failure]] = []
        self.finished: list[Node] = []
        self._cascade: list[Node] = []

    def admit(self, node: Node, spans: Sequence[Span], after: Sequence[Node]) -> bool:
        """Put `node` last in the order. True means: hand it over now, as it was not queued."""
        self.serial += 1
        node.serial = self.serial
        self.hazards.add(node, spans)
        for predecessor in after:
            node.follow(predecessor)

        if node.kind == DEVICE:
            node.urgency = node.priority
            if not node.unreleased and not self._is_doomed(node) and self._may_skip_queue(node):
                return True
            self.queue.add(node)
        elif node.kind == HOST:
            if node.unfinished == 1:
                self.runnable.append(node)
        else:
            self._die(node)
        return False

    def next(self, now: float) -> Node | None:
        """The queued node to hand over now, if there is one and there is room for it."""
        window = self.window
        if not self.queue.count:
            return None
        if window.used >= window.largest and not window.has_room(self.queue.top_urgency()):
            return None
        node = self.queue.best(now, window)
        if node is None or not (window.has_room(node.urgency) or self._finds_idle_stream(node)):
            return None
        # A refusal may have doomed it since it became ready.
        return None if self._is_doomed(node) else node

    def hand_over(self, node: Node, stream: Stream | None, ticket: int, now: float) -> None:
        """The pump has taken `node`."""
        if node.age is not None:
            self.queue.remove(node, True)
        node.stream = stream
        node.ticket = ticket
        self.window.take(node.urgency, node.weight)
        if stream is not None:
            self.streams.occupy(stream, ticket, now)
        self._release(node)

    def complete(self, node: Node, now: float) -> None:
        """The node's own work is over, on the device or on the host."""
        if node.ticket:
            self.window.give_back(node.urgency, node.weight)
            if node.stream is not None:
                self.streams.vacate(node.stream, node.ticket, now)
        else:
            self._release(node)
        self._count_down(node)

    def kill(self, node: Node) -> None:
        """A node that has not started never will. It stays in the order, as a no-op.

        Otherwise, with A, B and C all writing one array, killing B would let C race A.
        """
        if node.kind == DEVICE:
            self.queue.remove(node, False)
        node.kind = NO_OP
        node.urgency = NO_URGENCY
        self._die(node)

    def blame(self, node: Node) -> Failure | None:
        """The failure that `node` depends on. Its predecessors must have been released."""
        for predecessor in node.after:
            failure: Failure | None = predecessor.failure
            if failure is not None and failure.stops(node):
                return failure
        return self.spoils.find(node) if self.spoils.count else None

    def _is_doomed(self, node: Node) -> bool:
        if not node.after and not self.spoils.count:
            return False
        failure = self.blame(node)
        if failure is not None:
            self.doomed.append((node, failure))
        return failure is not None

    def _may_skip_queue(self, node: Node) -> bool:
        if not self.queue.count and self.window.used < self.window.size:
            return True
        return self._finds_idle_stream(node)

    def _finds_idle_stream(self, node: Node) -> bool:
        """A long chain on one stream can fill the window, and should not leave the rest unused."""
        return (
            node.unfinished == 1
            and not node.is_cooperative
            and self.window.used < self.window.largest
            and bool(self.streams.level(node.urgency).idle)
        )

    def _die(self, node: Node) -> None:
        if not node.unreleased:
            self._release(node)
        self._count_down(node)

    # These two cascade by way of a list, since a chain can be longer than any call stack.

    def _release(self, node: Node) -> None:
        self._release_one(node)
        while self._cascade:
            self._release_one(self._cascade.pop())

    def _release_one(self, node: Node) -> None:
        node.released = True
        node.blockers = None
        if node.failure is not None:
            self.spoils.mark(node, node.failure)
        elif self.spoils.count:
            self.spoils.heal(node)
        if node.successors is None:
            return

        for successor in node.successors:
            successor.wait_on_device_for(node)
            successor.unreleased -= 1
            if successor.unreleased:
                continue
            if successor.kind == NO_OP:
                self._cascade.append(successor)
            elif successor.kind == DEVICE:
                self.queue.wake(successor)
                self._is_doomed(successor)

    def _count_down(self, node: Node) -> None:
        node.unfinished -= 1
        if not node.unfinished:
            self._finish(node)
        while self._cascade:
            self._finish(self._cascade.pop())

    def _finish(self, node: Node) -> None:
        node.finished = True
        self.finished.append(node)
        if node.successors is not None:
            for successor in node.successors:
                successor.unfinished -= 1
                if not successor.unfinished:
                    self._cascade.append(successor)
                elif successor.unfinished == 1 and successor.kind == HOST:
                    self.runnable.append(successor)
        node.successors = node.frontier = node.healed = None
        node.spans = node.after = ()
