"""Bytes that failed work should have written, and did not.

Nodes that conflict are released in admission order. So marking on a dead node's release, and
checking before a live one's, gives what running them one at a time would.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..._describe.access import WRITE
from ..._describe.spans import Span
from ..ranges import RangeIndex
from .failure import Failure

PRUNE_EVERY = 64  # admissions
MOST_LAYERS = 8
"""Past this many failures on one range, the newest stands for them all."""


class Spoil(NamedTuple):
    start: int
    end: int
    serial: int
    failure: Failure
    memory: Callable[[], object]  # gives None once it is freed: a freed address may be anyone's


class Spoils:
    """Every method takes the `serial` of a node, and sees only the spoils of earlier ones."""

    def __init__(self) -> None:
        self._open: RangeIndex[Spoil] = RangeIndex()
        # Those whose failure has been told stop no new work, so new work need not search them.
        self._told: RangeIndex[Spoil] = RangeIndex()
        self._told_until = 0
        self.count = 0
        self._prune_at = 0

    def mark(self, spoil: Spoil) -> None:
        earlier = self._overlapping(spoil.start, spoil.end, spoil.serial)
        if len(earlier) < MOST_LAYERS:
            # Hearing of this failure says nothing of an unrelated one beneath it.
            earlier = [pair for pair in earlier if pair[1].failure.first is spoil.failure.first]
        self._cut(earlier, spoil.start, spoil.end)
        self._add(self._open, spoil)

    def restore(self, healed: Sequence[Spoil]) -> None:
        """Undo `heal`, for a node that did not run after all."""
        for spoil in healed:
            self._add(self._open, spoil)

    def find(self, spans: Sequence[Span], serial: int) -> Failure | None:
        """The failure that has spoiled something which `spans` read, if any has."""
        for span in spans:
            if span.access != WRITE and span.start < span.end:
                for index in self._indexes(serial):
                    if (failure := self._search(index, span.start, span.end, serial)) is not None:
                        return failure
        return None

    def heal(self, spans: Sequence[Span], serial: int) -> list[Spoil]:
        """A node is going to run, so what it overwrites is good again. Return what that was."""
        healed = []
        for span in spans:
            start, end = span.start, span.end
            if span.access == WRITE and start < end:
                covered = self._overlapping(start, end, serial)
                self._cut(covered, start, end)
                for _, spoil in covered:
                    part = spoil._replace(start=max(start, spoil.start), end=min(end, spoil.end))
                    healed.append(part)
        return healed

    def is_due_for_pruning(self, serial: int) -> bool:
        return serial >= self._prune_at

    def prune(self, oldest_serial: int, serial: int) -> None:
        """Forget what can stop neither unfinished work, from `oldest_serial` on, nor new work."""
        for index in self._open, self._told:
            for spoil in list(index):
                if not spoil.failure.stops(oldest_serial) or spoil.memory() is None:
                    self._remove(index, spoil)
        self._prune_at = serial + self.count + PRUNE_EVERY  # so that its cost is amortised

    def _indexes(self, serial: int) -> tuple[RangeIndex[Spoil], ...]:
        return (self._open, self._told) if serial <= self._told_until else (self._open,)

    def _search(
        self, index: RangeIndex[Spoil], start: int, end: int, serial: int
    ) -> Failure | None:
        found, passed = None, []
        for spoil in index.overlapping(start, end):
            if spoil.memory() is None or not spoil.failure.stops(serial):
                passed.append(spoil)
            elif spoil.serial < serial:
                found = spoil.failure
                break

        for spoil in passed if index is self._open else ():  # so that no search meets them twice
            self._remove(index, spoil)
            if spoil.memory() is not None:
                self._add(self._told, spoil)
                self._told_until = max(self._told_until, spoil.failure.told_at)
        return found

    def _overlapping(
        self, start: int, end: int, serial: int
    ) -> list[tuple[RangeIndex[Spoil], Spoil]]:
        return [
            (index, spoil)
            for index in self._indexes(serial)
            for spoil in index.overlapping(start, end)
            if spoil.serial < serial
        ]

    def _cut(self, spoils: list[tuple[RangeIndex[Spoil], Spoil]], start: int, end: int) -> None:
        for index, spoil in spoils:
            self._remove(index, spoil)
            if spoil.start < start:
                self._add(index, spoil._replace(end=start))
            if end < spoil.end:
                self._add(index, spoil._replace(start=end))

    def _add(self, index: RangeIndex[Spoil], spoil: Spoil) -> None:
        index.add(spoil)
        self.count += 1

    def _remove(self, index: RangeIndex[Spoil], spoil: Spoil) -> None:
        index.remove(spoil)
        self.count -= 1
