"""The rules of ordering, with no I/O: it is told what happened, and says what is now possible."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final

from ..._describe.access import WRITE
from ..._describe.spans import new_span
from ..lines import Line
from .failure import Failure
from .hazards import Hazards
from .node import DEVICE, HOST, NO_OP, NO_URGENCY, Node
from .spoils import Spoil, Spoils
from .tombstones import needless_dead

FEW_DEAD: Final = 16
"""The graph is rebuilt after this many deaths, plus one for every two nodes that it holds."""
CROWD: Final = 4096
"""If more nodes than this are ever unfinished at once, the hazards are swept when none is."""


class Graph:
    """Four lists say what is to be done. The caller empties them.

    `ready` device nodes have had their last predecessor released. `runnable` host nodes are to be
    started. `doomed` nodes depend on a failure, and are to be killed. `finished` nodes can let go
    of what they hold.
    """

    def __init__(self) -> None:
        self.hazards = Hazards()
        self.spoils = Spoils()
        self.nodes = Line()  # the unfinished ones, oldest first, less joins
        self.count = 0
        self.serial = 0
        self.ready: list[Node] = []
        self.runnable: list[Node] = []
        self.doomed: list[tuple[Node, Failure]] = []
        self.finished: list[Node] = []
        self._cascade: list[Node] = []
        self._deaths = 0
        self._was_crowded = False

    # What happens

    def add(self, node: Node) -> None:
        """Put `node` last in the order."""
        self.serial += 1
        node.serial = self.serial
        node.place = self.nodes.add(node, False)
        self.count += 1
        if self.count > CROWD:
            self._was_crowded = True
        self._link(node)
        if node.kind == HOST and not node.unfinished:
            self.runnable.append(node)

    def hold_back(self, node: Node) -> None:
        """Keep a ready node from its turn until `let_through`, or until urgent work needs it."""
        node.is_held = True
        node.unreleased += 1

    def let_through(self, node: Node) -> None:
        node.lift_hold()
        if not node.unreleased:
            self._make_ready(node)

    def start(self, node: Node) -> None:
        """The node's work has begun on a thread, so it can no longer be killed."""
        node.lift_hold()
        node.has_started = True

    def hand_over(self, node: Node, stream: object, ticket: int) -> None:
        """The node's work is on `stream`, where its successors can wait for it."""
        node.has_started = True
        node.stream = stream
        node.ticket = ticket
        self._release(node)
        if stream is not None:
            node.frontier = None

    def complete(self, node: Node) -> None:
        """The node's own work is over, on the device or on the host."""
        node.is_pending = False
        if not node.released and not node.unreleased:
            self._release(node)
        if not node.unfinished:
            self._finish(node)

    def fail(self, node: Node, failure: Failure, spoils: Sequence[Spoil]) -> None:
        """The node has left `spoils` unwritten. It must also be killed, or else completed."""
        node.failure = failure
        node.spoils = spoils
        if node.released:
            self._mark(node)

    def kill(self, node: Node) -> None:
        """A node that has not started never will. It stays in the order for now, as a no-op.

        Otherwise, with A, B and C all writing one array, killing B would let C race A.
        """
        node.lift_hold()
        node.kind = NO_OP
        node.urgency = NO_URGENCY
        node.spans = node.after = ()
        node.needs = None
        self._deaths += 1
        self.complete(node)

    def unlink(self, predecessor: Node, node: Node) -> None:
        """Take out an edge from an unreleased node to one that is about to be killed."""
        if predecessor.successors is not None and node in predecessor.successors:
            predecessor.successors.remove(node)
            predecessor.successors = predecessor.successors or None
            node.unreleased -= 1
            node.unfinished -= 1

    def freeze(self) -> None:
        """No node will ever finish. Remember only which bytes were left unwritten."""
        self.hazards.freeze()
        for node in self.nodes:
            node.forget_edges()
        self.nodes.clear()
        self.ready, self.runnable, self.doomed, self.finished = [], [], [], []
        self.count = 0

    # Questions

    def oldest_serial(self) -> int:
        """That of the oldest unfinished node, or else of the next to come."""
        if not self.count:
            return self.serial + 1
        oldest: Node = self.nodes.front()
        return oldest.serial

    def blame(self, node: Node) -> Failure | None:
        """The failure that `node` depends on. Its predecessors must have been released."""
        for predecessor in node.after:
            if predecessor.failure is not None and predecessor.failure.stops(node.serial):
                return predecessor.failure
        if not self.spoils.count:
            return None
        return self.spoils.find(node.spans if node.needs is None else node.needs, node.serial)

    def is_doomed(self, node: Node) -> bool:
        """Whether `node` depends on a failure, in which case it joins `doomed`."""
        if not node.after and not self.spoils.count:
            return False
        failure = self.blame(node)
        if failure is not None:
            self.doomed.append((node, failure))
        return failure is not None

    def heal(self, node: Node) -> None:
        """`node` is going to run, so what it overwrites is good again."""
        if healed := self.spoils.heal(node.spans, node.serial):
            node.healed = [*node.healed, *healed]

    # Staying small

    def tidy(self) -> bool:
        """Drop what is no longer needed, if that is due. Call it when the four lists are empty.

        True means that they may not be any more.
        """
        if self._deaths and self._deaths > FEW_DEAD + self.count // 2:
            self._rebuild()
            return True
        if self.spoils.count and self.spoils.is_due_for_pruning(self.serial):
            self.spoils.prune(self.oldest_serial(), self.serial)
        if self._was_crowded and not self.count:
            self._was_crowded = False
            self.hazards.sweep()
        return False

    def _rebuild(self) -> None:
        """Make the graph that there would be had the dead nodes never been admitted."""
        self._deaths = 0
        for node in self.nodes:
            node.forget_edges()
        for node in needless_dead(list(self.nodes)):
            node.released = True
            self._finish(node)

        # Linking may add edges that are not needed, and a node that has started can wait for no
        # more. So those go first, which is sound because their real predecessors have started too.
        nodes: list[Node] = list(self.nodes)
        waiting = [node for node in nodes if not node.has_started]
        self.hazards.clear()
        for node in [node for node in nodes if node.released]:
            self._link(node)
            if not node.is_pending and not node.unfinished:
                self._finish(node)
        for node in [node for node in nodes if node.has_started and not node.released]:
            self._link(node)

        for node in waiting:
            if node.kind == NO_OP:
                node.spans = [
                    new_span(spoil.start, spoil.end, WRITE, None) for spoil in node.spoils
                ]
            self._link(node)
            if node.kind == NO_OP:
                self.complete(node)
            elif node.kind == HOST and not node.unfinished:
                self.runnable.append(node)
            elif node.kind == DEVICE and not node.unreleased:
                self._make_ready(node)

    def _link(self, node: Node) -> None:
        self.hazards.add(node, node.spans)
        for predecessor in node.after:
            node.follow(predecessor)

    def _make_ready(self, node: Node) -> None:
        self.ready.append(node)
        self.is_doomed(node)

    def _mark(self, node: Node) -> None:
        self.spoils.restore(node.healed)
        for spoil in node.spoils:
            self.spoils.mark(spoil)
        node.spoils = node.healed = ()

    # These two cascade by way of a list, since a chain can be longer than any call stack.

    def _release(self, node: Node) -> None:
        self._release_one(node)
        while self._cascade:
            self._release_one(self._cascade.pop())

    def _release_one(self, node: Node) -> None:
        node.released = True
        node.blockers = None
        if node.failure is not None:
            self._mark(node)
        elif self.spoils.count:
            self.heal(node)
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
                self._make_ready(successor)

    def _finish(self, node: Node) -> None:
        self._finish_one(node)
        while self._cascade:
            self._finish_one(self._cascade.pop())

    def _finish_one(self, node: Node) -> None:
        node.finished = True
        if node.place is not None:
            self.nodes.remove(node.place)
            self.count -= 1
            self.finished.append(node)
        if node.successors is not None:
            for successor in node.successors:
                successor.unfinished -= 1
                if successor.unfinished:
                    continue
                if not successor.is_pending:
                    self._cascade.append(successor)
                elif successor.kind == HOST:
                    self.runnable.append(successor)
        node.place = node.successors = node.frontier = node.needs = None
        node.spans = node.after = node.healed = node.spoils = ()
