"""Keeping some of the device's hardware queues free.

A stream takes a queue for as long as it holds work that cannot begin: a second kernel, a wait, or a
timing event. While all are taken, no other stream gets anything through, whatever its priority.
"""

from __future__ import annotations

from typing import Final

from ..lines import remove_from
from .flights import TimedStream

LONG_COPY_WAITS: Final = 2
"""Copies have queues of their own. On an H100, four that wait for kernels hold up all others."""


class HardwareQueues:
    """One queue is never taken. The next is kept for higher priorities, and the next for others."""

    def __init__(self, count: int) -> None:
        self._most = count - 1
        self.blocked: list[TimedStream] = []

    def has_one_for(self, level: object, rank: int, account: object) -> bool:
        """Whether one more stream may be blocked, at this priority and for this tenant."""
        left = self._most - len(self.blocked)
        if left > 2 or left <= 0:
            return left > 0
        is_most_urgent = is_newcomer = True
        for stream in self.blocked:
            if stream.level.rank <= rank:
                is_most_urgent = False
            if stream.level is level and stream.owner is account:
                is_newcomer = False
        return is_most_urgent or (is_newcomer and left == 2)

    def has_one_for_copies(self) -> bool:
        """Whether one more long job may go whole, with its copies waiting behind its kernels."""
        waiting = 0
        for stream in self.blocked:
            last = stream.tail_flight
            if last is not None and last.weight > 1 and last.estimate.footprint.copying:
                waiting += 1
        return waiting < LONG_COPY_WAITS

    def is_none_left(self) -> bool:
        """For work that cannot be cut small enough to need no queue. It may always have one."""
        return len(self.blocked) >= max(self._most, 1)

    def take(self, stream: TimedStream) -> None:
        stream.is_blocked = True
        self.blocked.append(stream)

    def review(self, stream: TimedStream) -> None:
        """Give back the stream's queue, if what it has left needs none."""
        if stream.is_blocked and (
            not stream.load
            or (stream.load == 1 and not stream.tail_blocks and stream.producer is None)
        ):
            stream.is_blocked = False
            remove_from(self.blocked, stream)
