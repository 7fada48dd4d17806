"""Which earlier work a new node must follow, judged on address ranges.

Memory is cut into disjoint segments. An access leaves its range as exactly one segment: it splits
at most two and merges all that it covers, so its amortised cost is constant, and the next access
to the same range is one dictionary lookup. Merging can add an edge that was not needed; it never
loses one.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Final

from sortedcontainers import SortedList

from .._describe.access import ACCUMULATE, READ, WRITE
from .node import Node, join

if TYPE_CHECKING:
    from .._guard.arrays import Span

SPARE_SEGMENTS: Final = 4096
"""Idle segments are kept for the next launch on the same array, until there are this many."""


class Segment:
    """`last` is the latest exclusive user. `sharers` all have one `access`.

    Sharers follow `last`, except those that a merge has brought together.
    """

    __slots__ = ("access", "end", "last", "sharers", "start")

    def __init__(self, start: int, end: int, last: Node | None = None, access: int = READ) -> None:
        self.start = start
        self.end = end
        self.last = last
        self.access = access
        self.sharers: set[Node] = set()

    def is_idle(self) -> bool:
        return not self.sharers and (self.last is None or self.last.finished)

    def use(self, node: Node, access: int) -> None:
        if self.last is node:
            return
        if access != READ and access != ACCUMULATE:
            self._take(node)
        elif self.sharers and access != self.access and node in self.sharers:
            self._take(node)  # it both reads and accumulates
        else:
            if self.sharers and access != self.access:
                self.last = join([*self.sharers, *([self.last] if self.last else [])])
                self.sharers = set()
            if self.last is not None:
                node.follow(self.last)
            self.access = access
            self.share(node)

    def _take(self, node: Node) -> None:
        if self.sharers:
            for sharer in self.sharers:
                node.follow(sharer)
            self.sharers = set()
        if self.last is not None:
            node.follow(self.last)
        self.last = node

    def share(self, node: Node | None) -> None:
        if node is not None:
            self.sharers.add(node)
            if node.groups is None:
                node.groups = [self.sharers]
            else:
                node.groups.append(self.sharers)


class Hazards:
    def __init__(self) -> None:
        self._segments: dict[int, Segment] = {}
        self._starts: SortedList[int] = SortedList()
        self._sweep_at = SPARE_SEGMENTS

    def __len__(self) -> int:
        return len(self._segments)

    def add(self, node: Node, spans: Sequence[Span]) -> None:
        """Make `node` follow all unfinished work that conflicts with `spans`."""
        for span in spans:
            segment = self._segments.get(span[0])
            if segment is None or segment.end != span[1]:
                self._add_new_ranges(node, spans)
                return
        for span in spans:
            segment = self._segments[span[0]]
            segment.use(node, span[2])

    def has_writer(self, start: int, end: int) -> bool:
        """Whether unfinished work may still change any of these bytes."""
        return any(
            (segment.last is not None and not segment.last.finished)
            or (segment.access == ACCUMULATE and bool(segment.sharers))
            for segment in self._overlapping(start, end)
        )

    def _add_new_ranges(self, node: Node, spans: Sequence[Span]) -> None:
        if len(self._segments) >= self._sweep_at:
            self._sweep()
        # Disjoint, so that no join made for one range takes in the node from another.
        for start, end, access in _disjoint(spans):
            self._claim(start, end).use(node, access)

    def _claim(self, start: int, end: int) -> Segment:
        """Make this range one segment."""
        segment = self._segments.get(start)
        if segment is not None and segment.end == end:
            return segment
        covered = self._overlapping(start, end)
        if not covered:
            return self._insert(Segment(start, end))
        for segment in covered:
            self._remove(segment)

        lasts: list[Node] = []
        sharers: dict[int, list[Node]] = {READ: [], ACCUMULATE: []}
        for segment in covered:
            if segment.is_idle():
                continue
            group = join(list(segment.sharers))
            for left, right in (segment.start, start), (end, segment.end):
                if left < right:
                    self._insert(Segment(left, right, segment.last, segment.access)).share(group)
            if segment.last is not None:
                lasts.append(segment.last)
            if group is not None:
                sharers[segment.access].append(group)

        # A segment has sharers of one kind only, so accumulators among readers become writers.
        access = READ if sharers[READ] else ACCUMULATE
        if access == READ:
            lasts += sharers[ACCUMULATE]
        merged = self._insert(Segment(start, end, join(lasts), access))
        merged.share(join(sharers[access]))
        return merged

    def _overlapping(self, start: int, end: int) -> list[Segment]:
        segments = []
        for candidate in self._starts.irange(maximum=end - 1, reverse=True):
            segment = self._segments[candidate]
            if segment.end <= start:
                break
            segments.append(segment)
        return segments

    def _insert(self, segment: Segment) -> Segment:
        self._segments[segment.start] = segment
        self._starts.add(segment.start)
        return segment

    def _remove(self, segment: Segment) -> None:
        del self._segments[segment.start]
        self._starts.remove(segment.start)

    def _sweep(self) -> None:
        self._segments = {
            start: segment for start, segment in self._segments.items() if not segment.is_idle()
        }
        self._starts = SortedList(self._segments)
        self._sweep_at = 2 * len(self._segments) + SPARE_SEGMENTS


def _disjoint(spans: Sequence[Span]) -> list[tuple[int, int, int]]:
    """One node's ranges, with those that overlap made one."""
    merged: list[tuple[int, int, int]] = []
    for start, end, access in sorted([span[:3] for span in spans]):
        if merged and start < merged[-1][1]:
            start, other_end, other_access = merged.pop()
            end, access = max(end, other_end), access if access == other_access else WRITE
        merged.append((start, end, access))
    return merged
