"""The memory that `Scheduler.pinned` has given out, which the device uses in place.

It is known by its address, so that a tensor or a memoryview over it is the same memory too.
"""

from __future__ import annotations

import weakref
from bisect import bisect_left, bisect_right
from collections.abc import Callable

FEW_RANGES = 64


class PinnedRanges:
    """Only the loop's thread adds. It replaces the table whole, so any thread may ask."""

    __slots__ = ("_prune_at", "_table")

    def __init__(self) -> None:
        # The starts in order, and beside each its end and its owner.
        self._table: tuple[list[int], list[tuple[int, Callable[[], object]]]] = [], []
        self._prune_at = FEW_RANGES

    def add(self, start: int, end: int, owner: object) -> None:
        """The range counts for as long as `owner` lives. Any other that starts in it is dead."""
        starts, ranges = self._table
        if len(starts) >= self._prune_at:
            live = [index for index, (_, kept) in enumerate(ranges) if kept() is not None]
            starts, ranges = [starts[i] for i in live], [ranges[i] for i in live]
            self._prune_at = 2 * len(live) + FEW_RANGES
        first, last = bisect_left(starts, start), bisect_left(starts, end)
        self._table = (
            [*starts[:first], start, *starts[last:]],
            [*ranges[:first], (end, weakref.ref(owner)), *ranges[last:]],
        )

    def cover(self, start: int, end: int) -> bool:
        starts, ranges = self._table
        index = bisect_right(starts, start) if starts else 0
        if not index:
            return False
        last, owner = ranges[index - 1]
        return end <= last and owner() is not None
