"""A node that runs on the device, with what it takes to decide when and where."""

from __future__ import annotations

from collections.abc import Sequence

from ..._describe.spans import Span
from ..fairness.accounts import Account
from ..graph.node import DEVICE, Node
from ..lines import Link


class Job(Node):
    __slots__ = ("account", "age", "is_cooperative", "priority", "queued_at", "turn", "weight")

    def init_job(self, spans: Sequence[Span], priority: int, account: Account, now: float) -> None:
        self.init_node(DEVICE, spans)
        self.priority = priority
        self.account = account
        self.queued_at = now
        self.weight = 1  # how many commands it puts on its stream
        self.is_cooperative = False

        # The queue's
        self.age: Link | None = None  # its place among all that are queued
        self.turn: Link | None = None  # and in its line, unless it waits aside for a predecessor
