"""A piece of work, and its place in the order."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import TYPE_CHECKING, Any, Final

try:
    import cython
except ImportError:
    from .._describe import uncompiled as cython


if TYPE_CHECKING:
    from .._describe.spans import Span
    from .lines import Link
    from .spoils import Failure, Spoil
    from .streams import Stream

DEVICE: Final = 0
"""Runs on a stream. It can be handed over once its predecessors have been."""
HOST: Final = 1
"""Runs on the host, once its predecessors have finished."""
NO_OP: Final = 2
"""Does nothing, and only passes the order on: a join, or work that has died."""

NO_URGENCY: Final = -(2**63)
"""That of a node which never gets a turn, so that whoever waits for it lends through it."""


@cython.freelist(256)
@cython.no_gc
@cython.cclass
class Wait:
    """The last job on one stream that a node must wait for, and the same for another stream."""

    __slots__ = ("next", "stream", "ticket")

    stream: Stream
    ticket: int
    next: Wait | None


class Node:
    """A node passes two points, each only after all its predecessors have.

    It is *released* when its successors may be handed to the device: on its own hand-over, or for
    a host node on finishing. It is *finished* when nothing that it touches is in use by it.
    """

    __slots__ = (
        "after",
        "age",
        "blockers",
        "failure",
        "finished",
        "frontier",
        "healed",
        "is_cooperative",
        "kind",
        "priority",
        "queued_at",
        "released",
        "serial",
        "spans",
        "stream",
        "successors",
        "tenant",
        "ticket",
        "turn",
        "unfinished",
        "unreleased",
        "urgency",
        "weight",
    )

    def __init__(self, kind: int, spans: Sequence[Span] = ()) -> None:
        self.begin(kind, spans)

    def begin(self, kind: int, spans: Sequence[Span]) -> None:
        """For subclasses: compiled, this is a C call where `__init__` is a Python one."""
        self.kind = kind
        self.spans = spans
        self.after: Sequence[Any] = ()  # nodes that the user named: their failure is its own
        self.priority = 0
        self.urgency = NO_URGENCY  # once queued: its priority, or a more urgent descendant's
        self.tenant: Hashable = None
        self.weight = 1  # how many commands it puts on its stream
        self.is_cooperative = False
        self.serial = 0  # its place in the admission order
        self.queued_at = 0.0
        self.failure: Failure | None = None
        self.healed: list[Spoil] | None = None  # to be put back if it does not run after all

        self.released = False
        self.finished = False
        self.unreleased = 0  # predecessors
        self.unfinished = 1  # predecessors, and its own work
        self.blockers: list[Node] | None = None  # the predecessors that were unreleased
        self.successors: list[Node] | None = None
        self.age: Link | None = None  # while it is queued: its place among all that are
        self.turn: Link | None = None  # and in its line, unless it waits aside for a predecessor

        self.stream: Stream | None = None
        self.ticket = 0
        self.frontier: Wait | None = None

    def follow(self, predecessor: Node) -> None:
        """Order this node, which is being admitted, after another."""
        if predecessor.finished or predecessor is self:
            return
        if predecessor.successors is None:
            predecessor.successors = [self]
        elif predecessor.successors[-1] is self:
            return
        else:
            predecessor.successors.append(self)

        self.unfinished += 1
        if predecessor.released:
            self.wait_on_device_for(predecessor)
        else:
            self.unreleased += 1
            if self.blockers is None:
                self.blockers = []
            self.blockers.append(predecessor)

    def wait_on_device_for(self, predecessor: Node) -> None:
        if predecessor.stream is not None:
            self._wait_for(predecessor.stream, predecessor.ticket)
            return
        wait = predecessor.frontier  # it has no ticket, so take those that it would wait for
        while wait is not None:
            self._wait_for(wait.stream, wait.ticket)
            wait = wait.next

    def _wait_for(self, stream: Stream, ticket: int) -> None:
        wait = self.frontier
        while wait is not None:
            if wait.stream is stream:
                wait.ticket = max(wait.ticket, ticket)
                return
            wait = wait.next
        wait = Wait.__new__(Wait)
        wait.stream = stream
        wait.ticket = ticket
        wait.next = self.frontier
        self.frontier = wait

    def tickets_ahead(self) -> list[int]:
        """The last job that it follows on each stream, finished or not."""
        tickets, wait = [], self.frontier
        while wait is not None:
            tickets.append(wait.ticket)
            wait = wait.next
        return tickets[::-1]


def join(nodes: Sequence[Node]) -> Node | None:
    """One node that stands for all the unfinished `nodes`, so that each follower costs one edge."""
    unfinished = [node for node in nodes if not node.finished]
    if len(unfinished) < 2:
        return unfinished[0] if unfinished else None
    joined = Node(NO_OP)
    joined.unfinished = 0
    for node in unfinished:
        joined.follow(node)
    joined.released = not joined.unreleased
    return joined
