"""Admitted work that has not been handed over, and which of it goes next."""

from __future__ import annotations

from typing import Final

from .lines import Line
from .node import DEVICE, Node
from .turns import Turns
from .window import Window

OLD_AFTER: Final = 1.0
"""Work that has been queued for this many seconds gets one turn in `OLD_SHARE`."""
OLD_SHARE: Final = 8


class Queue:
    """A node whose turn comes before its predecessors are released steps out of the line. It lends
    them its urgency, and comes back at the front. Lending then, rather than on admission, visits
    an ancestor once however many urgent descendants arrive meanwhile.
    """

    def __init__(self) -> None:
        self._turns = Turns()
        self._by_age = Line()
        self._turns_since_oldest = 0
        self.count = 0

    def add(self, node: Node) -> None:
        node.age = self._by_age.add(node, False)
        self.count += 1
        self._step_in(node, False)

    def remove(self, node: Node, served: bool) -> None:
        assert node.age is not None
        if served:
            is_oldest = node.age is self._by_age.first
            self._turns_since_oldest = 0 if is_oldest else self._turns_since_oldest + 1
        self._by_age.remove(node.age)
        node.age = None
        self.count -= 1
        self._step_out(node, served)

    def clear(self) -> None:
        while self.count:
            self.remove(self._by_age.front(), False)

    def wake(self, node: Node) -> None:
        """The last of the node's predecessors has been released."""
        if node.turn is None:
            self._step_in(node, True)

    def top_urgency(self) -> int:
        return self._turns.top

    def best(self, now: float, window: Window) -> Node | None:
        """The node to hand over next, of those that can be."""
        if self._turns_since_oldest >= OLD_SHARE - 1 and self.count:
            oldest: Node = self._by_age.front()
            is_due = not oldest.unreleased and now - oldest.queued_at >= OLD_AFTER
            if is_due and window.has_room(oldest.urgency):
                return oldest

        while self._turns.count:
            node: Node = self._turns.best()
            if not node.unreleased:
                return node
            self._step_out(node, False)
            self._lend_urgency(node)
        return None

    def _lend_urgency(self, node: Node) -> None:
        ancestors = list(node.blockers or ())
        while ancestors:
            ancestor = ancestors.pop()
            if ancestor.released or ancestor.urgency >= node.urgency:
                continue
            self._step_out(ancestor, False)
            ancestor.urgency = node.urgency
            if ancestor.unreleased:
                ancestors += ancestor.blockers or ()
            elif ancestor.kind == DEVICE:
                self._step_in(ancestor, True)

    def _step_in(self, node: Node, first: bool) -> None:
        node.turn = self._turns.add(node, node.urgency, node.tenant, first)

    def _step_out(self, node: Node, served: bool) -> None:
        if node.turn is not None:
            self._turns.remove(node.turn, served)
            node.turn = None
