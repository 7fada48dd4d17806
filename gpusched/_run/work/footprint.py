"""The memory that a sequence of steps uses, as one submission."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from sortedcontainers import SortedDict

from ..._describe.access import WRITE
from ..._describe.spans import Span, new_span


class Footprint:
    """What an earlier step has overwritten is no input, so reading it adds nothing to `spans`."""

    def __init__(self) -> None:
        self._spans: list[Span] = []
        self._latest: dict[int, Span] = {}
        self._pending: list[Span] = []  # what the last step overwrote: of no matter if none follows
        self._overwritten: SortedDict[int, int] | None = None  # the ends of disjoint ranges

    def add_step(self, spans: Iterable[Span]) -> None:
        while self._pending:
            self._overwrite(self._pending.pop())
        for span in spans:
            if span.access == WRITE:
                self._pending.append(span)
            if span.access == WRITE or self._overwritten is None:
                self._add(span)
                continue
            self._add(new_span(span.start, span.start, span.access, span.owner))  # holds its owner
            for start, end in self._gaps(span.start, span.end):
                self._add(new_span(start, end, span.access, span.owner))

    def spans(self) -> list[Span]:
        return self._spans

    def _add(self, span: Span) -> None:
        """Most repeats are left out. One that is not does no harm."""
        key = span.start + span.end + span.access
        last = self._latest.get(key)
        is_alike = last is not None and last.start == span.start and last.end == span.end
        if last is None or not is_alike or last.owner is not span.owner:
            self._latest[key] = span
            self._spans.append(span)

    def _overwrite(self, span: Span) -> None:
        if self._overwritten is None:
            self._overwritten = SortedDict()
        for start, end in list(self._gaps(span.start, span.end)):
            self._overwritten[start] = end

    def _gaps(self, start: int, end: int) -> Iterator[tuple[int, int]]:
        """The parts of a range that no step has overwritten."""
        ranges = self._overwritten
        assert ranges is not None
        first = next(ranges.irange(maximum=start, reverse=True), start)
        for left in ranges.irange(first, end - 1):
            if start < left:
                yield start, left
            start = max(start, ranges[left])
        if start < end:
            yield start, end
