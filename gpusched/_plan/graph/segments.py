"""Disjoint ranges of memory, each with the work that uses it, and the map that finds them."""

from __future__ import annotations

from typing import Final

from ..._describe.access import ACCUMULATE, READ
from .node import Node, join

FEW_SHARERS: Final = 16
PAGE: Final = 128
"""A page of the map is halved when it has twice this many segments."""
RECENT: Final = 8191
"""A prime, so that evenly spaced arrays do not compete for the same places."""


class Segment:
    """`last` is the latest exclusive user. The sharers all have one `access`.

    Sharers follow `last`, except those that a merge has brought together. They form a stack, with
    its top in `sharer` as there is seldom another. Finished ones are dropped when they are met.
    """

    __slots__ = ("_earlier", "_tidy_at", "access", "end", "last", "sharer", "start")

    start: int
    end: int
    last: Node | None
    access: int
    sharer: Node | None
    _earlier: list[Node] | None
    _tidy_at: int

    def has_sharers(self) -> bool:
        while self.sharer is not None and self.sharer.finished:
            self.sharer = self._earlier.pop() if self._earlier else None
        return self.sharer is not None

    def sharers(self) -> list[Node]:
        """All the unfinished ones, and perhaps others."""
        return [] if self.sharer is None else [*(self._earlier or ()), self.sharer]

    def has_writer(self) -> bool:
        is_written = self.last is not None and not self.last.finished
        return is_written or (self.access == ACCUMULATE and self.has_sharers())

    def is_idle(self) -> bool:
        return not self.has_sharers() and (self.last is None or self.last.finished)

    def use(self, node: Node, access: int) -> None:
        if self.last is node:
            return
        if access != READ and access != ACCUMULATE:
            self._take(node)
        elif access != self.access and self.sharer is node:
            self._take(node)  # it both reads and accumulates
        else:
            if access != self.access and self.has_sharers():
                self.last = join([*self.sharers(), *([self.last] if self.last else [])])
                self.sharer = self._earlier = None
            if self.last is not None:
                node.follow(self.last)
            self.access = access
            self.share(node)

    def _take(self, node: Node) -> None:
        if self.has_sharers():
            for sharer in self.sharers():
                node.follow(sharer)
            self.sharer = self._earlier = None
        if self.last is not None:
            node.follow(self.last)
        self.last = node

    def share(self, node: Node | None) -> None:
        if node is None or node is self.sharer:
            return
        if self.has_sharers():
            assert self.sharer is not None
            if self._earlier is None or len(self._earlier) >= self._tidy_at:
                self._earlier = [other for other in self._earlier or () if not other.finished]
                self._tidy_at = 2 * len(self._earlier) + FEW_SHARERS
            self._earlier.append(self.sharer)
        self.sharer = node


def new_segment(start: int, end: int, last: Node | None, access: int) -> Segment:
    segment = Segment.__new__(Segment)
    segment.start = start
    segment.end = end
    segment.last = last
    segment.access = access
    segment.sharer = segment._earlier = None
    return segment


class SegmentMap:
    """Segments in the order of their addresses, in pages so that an insertion moves few of them.

    A library's sorted container compares Python's integers, and costs several launches a search.
    """

    def __init__(self) -> None:
        self.count = 0
        self._pages: list[list[Segment]] = []
        self._recent: list[Segment | None] = [None] * RECENT

    def recall(self, start: int, end: int) -> Segment | None:
        """The segment of exactly this range, if it can be had with no search."""
        segment = self._recent[start % RECENT]
        is_match = segment is not None and segment.start == start and segment.end == end
        return segment if is_match else None

    def remember(self, segment: Segment) -> None:
        self._recent[segment.start % RECENT] = segment

    def overlapping(self, start: int, end: int) -> list[Segment]:
        segments = []
        segment = self.last_before(end)
        while segment is not None and segment.end > start:
            segments.append(segment)
            segment = self.last_before(segment.start)
        return segments

    def insert(self, segment: Segment) -> None:
        if not self._pages:
            self._pages.append([])
        number = self._page_before(segment.start)
        page = self._pages[number]
        page.insert(_count_before(page, segment.start), segment)
        if len(page) == 2 * PAGE:
            self._pages[number : number + 1] = page[:PAGE], page[PAGE:]
        self.remember(segment)
        self.count += 1

    def remove(self, segment: Segment) -> None:
        number = self._page_before(segment.start + 1)
        page = self._pages[number]
        del page[_count_before(page, segment.start)]
        if not page:
            del self._pages[number]
        self._recent[segment.start % RECENT] = None
        self.count -= 1

    def everything(self) -> list[Segment]:
        return [segment for page in self._pages for segment in page]

    def clear(self) -> None:
        for segment in self.everything():
            self._recent[segment.start % RECENT] = None
        self._pages = []
        self.count = 0

    def drop_idle(self) -> None:
        busy = []
        for segment in self.everything():
            if segment.is_idle():
                self._recent[segment.start % RECENT] = None
            else:
                busy.append(segment)
        self._pages = [busy[first : first + PAGE] for first in range(0, len(busy), PAGE)]
        self.count = len(busy)

    def last_before(self, address: int) -> Segment | None:
        if not self._pages:
            return None
        page = self._pages[self._page_before(address)]
        count = _count_before(page, address)
        return page[count - 1] if count else None

    def _page_before(self, address: int) -> int:
        """The number of the last page that starts before `address`, or else of the first."""
        low, high = 0, len(self._pages) - 1
        while low < high:
            middle = (low + high + 1) >> 1
            page = self._pages[middle]
            first = page[0]
            if first.start < address:
                low = middle
            else:
                high = middle - 1
        return low


def _count_before(page: list[Segment], address: int) -> int:
    low, high = 0, len(page)
    while low < high:
        middle = (low + high) >> 1
        segment = page[middle]
        if segment.start < address:
            low = middle + 1
        else:
            high = middle
    return low
