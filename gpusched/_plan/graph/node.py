"""A piece of work, and its place in the order."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Final

from ..._describe.spans import Span
from ..lines import Link
from .failure import Failure
from .spoils import Spoil
from .waits import Wait, with_wait

DEVICE: Final = 0
"""Runs on a stream. It can be handed over once its predecessors have been."""
HOST: Final = 1
"""Runs on the host, once its predecessors have finished."""
NO_OP: Final = 2
"""Does nothing, and only passes the order on: a join, or work that has died."""

NO_URGENCY: Final = -(2**63)
"""That of a node which never gets a turn, so that whoever waits for it lends through it."""


class Node:
    """A node passes two points, each only after all its predecessors have.

    It is *released* when its successors may be handed to the device: on its own hand-over, or for
    a host node on finishing. It is *finished* when nothing that it touches is in use by it.
    Its maker fills in the first group of fields. The graph writes the rest.
    """

    __slots__ = (
        "after",
        "blockers",
        "failure",
        "finished",
        "frontier",
        "has_started",
        "healed",
        "is_held",
        "is_pending",
        "kind",
        "needs",
        "place",
        "released",
        "serial",
        "spans",
        "spoils",
        "stream",
        "successors",
        "ticket",
        "unfinished",
        "unreleased",
        "urgency",
    )

    def __init__(self, kind: int, spans: Sequence[Span] = ()) -> None:
        self.init_node(kind, spans)

    def init_node(self, kind: int, spans: Sequence[Span]) -> None:
        """For subclasses: compiled, this is a C call where `__init__` is a Python one."""
        self.kind = kind
        self.spans = spans
        self.needs: Sequence[Span] | None = None  # if the contents of only some spans matter
        self.after: Sequence[Node] = ()  # nodes to follow: their failure is its own
        self.urgency = NO_URGENCY  # for the queue: its priority, or a more urgent descendant's

        self.serial = 0  # its number in the admission order
        self.place: Link | None = None  # among the unfinished nodes
        self.failure: Failure | None = None
        self.spoils: Sequence[Spoil] = ()  # what a dead node will mark when it is released
        self.healed: Sequence[Spoil] = ()  # to be put back if it does not run after all

        self.is_pending = kind != NO_OP  # its own work is not over
        self.is_held = False  # back, as if it had one more unreleased predecessor
        self.has_started = False
        self.released = False
        self.finished = False
        self.unreleased = 0  # predecessors
        self.unfinished = 0  # predecessors
        self.blockers: list[Node] | None = None  # the predecessors that were unreleased
        self.successors: list[Node] | None = None

        self.stream: Any = None
        self.ticket = 0
        self.frontier: Wait | None = None

    def follow(self, predecessor: Node) -> None:
        """Order this node, which is being added, after another."""
        if predecessor.finished or predecessor is self:
            return
        if self.has_started and not self.released:  # its predecessors are behind it already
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

    def forget_edges(self) -> None:
        self.blockers = self.successors = self.frontier = None
        self.unreleased, self.unfinished = int(self.is_held), 0

    def lift_hold(self) -> None:
        if self.is_held:
            self.is_held = False
            self.unreleased -= 1

    def wait_on_device_for(self, predecessor: Node) -> None:
        if predecessor.stream is not None:
            self.frontier = with_wait(self.frontier, predecessor.stream, predecessor.ticket)
            return
        wait = predecessor.frontier  # it is on no stream, so take the jobs that it would wait for
        while wait is not None:
            self.frontier = with_wait(self.frontier, wait.stream, wait.ticket)
            wait = wait.next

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
    for node in unfinished:
        joined.follow(node)
    joined.released = not joined.unreleased
    return joined
