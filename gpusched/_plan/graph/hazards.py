"""Which earlier work a new node must follow, judged on address ranges.

Memory is cut into disjoint segments. An access leaves its range as exactly one segment: it splits
at most two and merges all that it covers, so its amortised cost is constant, and the next access
to the same range is one lookup. Merging can add an edge that was not needed; it never loses one.
"""

from __future__ import annotations

from collections.abc import Sequence
from operator import attrgetter
from typing import Final

from ..._describe.access import ACCUMULATE, READ, WRITE
from ..._describe.spans import Span, new_span
from .node import NO_OP, Node, join
from .segments import Segment, SegmentMap, new_segment

SPARE_SEGMENTS: Final = 4096
"""Idle segments are kept for the next launch on the same array, until there are this many."""
FEW_SPANS: Final = 8


class Hazards:
    def __init__(self) -> None:
        self._segments = SegmentMap()
        self._sweep_at = SPARE_SEGMENTS

    def __len__(self) -> int:
        return self._segments.count

    def add(self, node: Node, spans: Sequence[Span]) -> None:
        """Make `node` follow all unfinished work that conflicts with `spans`."""
        for span in spans:
            if span.start < span.end and self._segments.recall(span.start, span.end) is None:
                if self._segments.count >= self._sweep_at:
                    self.sweep()
                # Disjoint, so that no join made for one range takes in the node from another.
                spans = _disjoint(spans)
                break
        for span in spans:
            if span.start < span.end:
                self._claim(span.start, span.end).use(node, span.access)

    def has_writer(self, start: int, end: int) -> bool:
        """Whether unfinished work may still change any of these bytes."""
        segment = self._segments.last_before(end)
        while segment is not None and segment.end > start:
            if segment.has_writer():
                return True
            segment = self._segments.last_before(segment.start)
        return False

    def writers(self, start: int, end: int) -> list[Node]:
        """The last of that work: any other comes before these."""
        found: list[Node | None] = []
        for segment in self._segments.overlapping(start, end):
            sharers = segment.sharers() if segment.access == ACCUMULATE else []
            found += [*sharers, segment.last]
        return [node for node in found if node is not None and not node.finished]

    def sweep(self) -> None:
        """Forget the ranges that no unfinished work uses, and the finished nodes that they hold."""
        self._segments.drop_idle()
        self._sweep_at = 2 * self._segments.count + SPARE_SEGMENTS

    def clear(self) -> None:
        self._segments.clear()

    def freeze(self) -> None:
        """No node will ever finish. Let go of them, and remember only what was left unwritten."""
        segments = self._segments.everything()
        self.clear()
        nobody = Node(NO_OP)
        for segment in segments:
            if segment.has_writer():
                self._insert(segment.start, segment.end, nobody, READ)

    def _claim(self, start: int, end: int) -> Segment:
        """Make this range one segment."""
        segment = self._segments.recall(start, end)
        if segment is not None:
            return segment
        covered = self._segments.overlapping(start, end)
        if not covered:
            return self._insert(start, end, None, READ)
        segment = covered[0]
        if segment.start != start or segment.end != end:
            return self._merge(covered, start, end)
        self._segments.remember(segment)
        return segment

    def _merge(self, covered: list[Segment], start: int, end: int) -> Segment:
        lasts: list[Node] = []
        sharers: dict[int, list[Node]] = {READ: [], ACCUMULATE: []}
        for segment in covered:
            self._segments.remove(segment)
            if segment.is_idle():
                continue
            group = join(segment.sharers())
            for left, right in (segment.start, start), (end, segment.end):
                if left < right:
                    self._insert(left, right, segment.last, segment.access).share(group)
            if segment.last is not None:
                lasts.append(segment.last)
            if group is not None:
                sharers[segment.access].append(group)

        # A segment has sharers of one kind only, so accumulators among readers become writers.
        access = READ if sharers[READ] else ACCUMULATE
        if access == READ:
            lasts += sharers[ACCUMULATE]
        merged = self._insert(start, end, join(lasts), access)
        merged.share(join(sharers[access]))
        return merged

    def _insert(self, start: int, end: int, last: Node | None, access: int) -> Segment:
        segment = new_segment(start, end, last, access)
        self._segments.insert(segment)
        return segment


def _disjoint(spans: Sequence[Span]) -> Sequence[Span]:
    """One node's ranges, with those that overlap made one."""
    if len(spans) <= FEW_SPANS and not _any_overlap(spans):  # quicker than sorting them
        return spans
    merged: list[Span] = []
    for span in sorted(spans, key=attrgetter("start")):
        if merged and span.start < merged[-1].end:
            other = merged.pop()
            access = span.access if span.access == other.access else WRITE
            span = new_span(other.start, max(span.end, other.end), access, None)
        merged.append(span)
    return merged


def _any_overlap(spans: Sequence[Span]) -> bool:
    for span in spans:
        for other in spans:
            if span is not other and span.start < other.end and other.start < span.end:
                return True
    return False
