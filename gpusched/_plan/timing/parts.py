"""The parts of a device that work independently: its partitions, and its link to the host."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Final, NamedTuple

from ..dispatch.queue import Queue
from ..dispatch.streams import Streams
from ..fairness.accounts import Accounts
from ..fairness.shares import Shares
from .flights import TimedStream

SHARED: Final = 0
"""The part of every tenant that has none of its own."""
UPLOADS: Final = 1
DOWNLOADS: Final = 2
"""Large copies take no multiprocessors, and each direction has its own engine."""
FIRST_PARTITION: Final = 3


class Layout(NamedTuple):
    """What a part is made of."""

    size: float  # its share of the device, when time is charged
    streams: Sequence[Sequence[int]]  # for each priority
    spare: int  # how many of each priority's are kept for tenants that have none


class Part:
    __slots__ = ("queue", "shares", "spare", "streams")

    def __init__(self, layout: Layout, first_index: int, accounts: Accounts) -> None:
        self.shares = Shares(accounts, False)
        self.queue = Queue(self.shares)
        self.queue.ration_loans()
        self.streams = Streams(layout.streams, TimedStream, first_index)
        self.spare = layout.spare
