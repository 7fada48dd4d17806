"""A node that runs on the device, with what it takes to decide when and where."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._describe.spans import Span
from ..fairness.accounts import Account
from ..graph.node import DEVICE, Node
from ..lines import Link
from .estimates import Estimate


class Job(Node):
    __slots__ = (
        "account",
        "age",
        "billed_to",
        "charged",
        "device_wait",
        "estimate",
        "finish_by",
        "flight",
        "is_cooperative",
        "is_divisible",
        "is_eager",
        "own_stream",
        "parking",
        "pieces",
        "priority",
        "producers",
        "queue",
        "queued_at",
        "queued_in",
        "queued_work",
        "turn",
        "weight",
    )

    def init_job(self, spans: Sequence[Span], priority: int, account: Account, now: float) -> None:
        self.init_node(DEVICE, spans)
        self.priority = priority
        self.account = account
        self.queued_at = now
        self.weight = 1  # how many commands it puts on its stream
        self.is_cooperative = False
        self.producers: Sequence[Any] = ()  # the frameworks' streams that it follows
        self.finish_by = 0.0  # 0 for never

        # For dispatch by time
        self.estimate: Estimate | None = None  # None if it runs on none of our streams
        self.own_stream: Any = None  # the only one that it can run on
        self.is_divisible = False  # its commands may be handed over a few at a time
        self.is_eager = False  # it does part of its work before its predecessors end

        # The queue's
        self.queue: Any = None  # each part of the device has its own
        self.age: Link | None = None  # its place among all that are queued
        self.turn: Link | None = None  # and in its line, unless it waits aside for a predecessor
        self.parking: Link | None = None  # or in a line of those that wait for the same thing

        # The timed dispatcher's
        self.queued_in: Any = None  # the line whose `queued_work` includes its own
        self.queued_work = 0.0
        self.billed_to: Any = None  # or the one that has paid that much, before its hand-over
        self.pieces: Any = None
        self.flight: Any = None
        self.charged = self.device_wait = -1.0  # seconds, once it has finished
