"""What the planner knows of the work on the device, and of the streams that hold it."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from typing import Final

from ..dispatch.estimates import Estimate
from ..dispatch.streams import Level, Stream
from ..fairness.accounts import Account
from ..fairness.shares import ShareLine
from ..lines import Line

WIDE: Final = 0.9
"""Work that takes this much of its part of the device leaves room for nothing beside it."""
FOR_EVER: Final = 1e9


class Pieces:
    """The part of a job that has been handed over ahead of the rest."""

    __slots__ = ("charged", "issued", "ran", "since", "stream", "ticket", "total")

    def __init__(self, total: int, now: float) -> None:
        self.since = now
        self.total = total  # commands
        self.issued = 0
        self.stream: TimedStream | None = None  # of the last piece
        self.ticket = 0
        self.ran = self.charged = 0.0  # of those that have finished


class Flight:
    """A job on the device, or a piece of one."""

    __slots__ = (
        "account",
        "accrued",
        "billed",
        "charged",
        "cut",
        "ended_at",
        "estimate",
        "expected",
        "fraction",
        "handed_at",
        "high",
        "is_brief",
        "is_known",
        "is_last",
        "is_opaque",
        "is_timed",
        "line",
        "low",
        "may_have_waited",
        "part",
        "passed",
        "pieces",
        "progress",
        "ran",
        "rank",
        "rate",
        "since",
        "stream",
        "ticket",
        "urgency",
        "was_stalled",
        "weight",
        "width",
    )

    account: Account
    estimate: Estimate
    stream: TimedStream
    ticket: int
    urgency: int
    weight: int
    pieces: Pieces | None
    is_last: bool
    is_brief: bool
    is_timed: bool
    may_have_waited: bool  # on the device, for another stream
    line: ShareLine | None  # its tenant's, if it came through the queue
    billed: float  # to that line, in advance

    # What it came to
    handed_at: float
    ended_at: float
    ran: float  # had it been alone on the device
    charged: float

    # Unless it is brief: what was expected of it at its hand-over
    part: int
    rank: int  # its stream's CUDA priority
    fraction: float  # of its job's commands
    width: float
    is_opaque: bool
    is_known: bool
    low: float
    expected: float
    high: float
    passed: float  # what it has of the room that is kept for light tenants

    # And the ledger's
    since: float  # when it came to the head of its stream
    progress: float
    accrued: float
    rate: float  # how fast `progress` grows: less than 1 if it lacks room
    cut: float  # and how fast `accrued` does
    was_stalled: bool  # so `progress` says nothing


class TimedStream(Stream):
    __slots__ = (
        "flights",
        "has_moved",
        "is_blocked",
        "is_stalled",
        "owner",
        "parked",
        "producer",
        "producer_ticket",
        "producers",
        "tail_blocks",
        "tail_flight",
        "was_far",
    )

    def __init__(self, handle: int, index: int, level: Level) -> None:
        Stream.__init__(self, handle, index, level)
        self.flights: list[Flight] = []  # but for the brief ones
        self.tail_flight: Flight | None = None  # the last handed over, unless it is brief
        self.owner: object = None  # the account of that job
        self.is_blocked = False  # it takes a hardware queue
        self.tail_blocks = False  # and would, with only its last job left
        self.parked = Line()  # queued jobs that wait for it to move on
        self.has_moved = False  # since they were parked
        self.was_far = False  # so time alone may bring their turn

        # The frameworks' streams that it may be waiting for, and whether it is known to be.
        self.producer: Hashable = None
        self.producers: Sequence[tuple[int, object]] = ()
        self.producer_ticket = 0  # the last job that may
        self.is_stalled = False

    def has_followers(self) -> bool:
        return self.parked.first is not None
