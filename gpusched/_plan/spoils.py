"""Bytes that failed work should have written, and did not.

Nodes that conflict are released in admission order. So marking on a dead node's release, and
checking before a live one's, gives what running them one at a time would.
"""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, NamedTuple

from sortedcontainers import SortedKeyList

from .._describe.access import READ, WRITE
from .._describe.errors import GpuSchedError

if TYPE_CHECKING:
    from .node import Node

PRUNE_EVERY = 64  # admissions
MOST_LAYERS = 8
"""Past this many failures on one range, the newest stands for them all."""


class Failure:
    """Why a node did not run, and whether anybody knows."""

    __slots__ = ("cause", "error", "name", "told_at")

    def __init__(self, name: str, error: GpuSchedError, cause: Failure | None = None) -> None:
        self.name = name
        self.error = error
        # Always the first failure, so that a long chain of dependents is not a long chain here.
        self.cause: Failure | None = cause and cause.first
        self.told_at = sys.maxsize

    @property
    def first(self) -> Failure:
        return self.cause or self

    @property
    def is_told(self) -> bool:
        return self.told_at != sys.maxsize

    def tell(self, serial: int) -> None:
        """Someone has been given the error, so work admitted after `serial` may go ahead."""
        self.told_at = min(self.told_at, serial)
        if self.cause is not None:
            self.cause.tell(serial)

    def stops(self, node: Node) -> bool:
        return node.serial <= self.told_at


class Spoil(NamedTuple):
    start: int
    end: int
    serial: int
    failure: Failure
    allocation: Callable[[], object]  # a weak reference: a freed address may be anyone's


class Spoils:
    def __init__(self) -> None:
        # By the bit length of their size, which bounds how far back a search must start.
        self._by_size: dict[int, SortedKeyList[Spoil, int]] = {}
        self.count = 0
        self._prune_at = 0

    def mark(self, node: Node, failure: Failure) -> None:
        """Spoil what a dead node writes. Its spans' owners are weak references by now."""
        for spoil in node.healed or ():
            self._add(spoil)
        node.healed = None
        for span in node.spans:
            if span.access != READ:
                start, end = span.start, span.end
                earlier = self._overlapping(start, end, node)
                if len(earlier) < MOST_LAYERS:
                    # Hearing of this failure says nothing of an unrelated one beneath it.
                    earlier = [spoil for spoil in earlier if spoil.failure.first is failure.first]
                self._cut(earlier, start, end)
                self._add(Spoil(start, end, node.serial, failure, span.owner))

    def find(self, node: Node) -> Failure | None:
        """The failure that has spoiled something which `node` reads, if any has."""
        for span in node.spans:
            if span.access != WRITE:
                for spoil in self._overlapping(span.start, span.end, node):
                    if spoil.failure.stops(node):
                        return spoil.failure
        return None

    def heal(self, node: Node) -> None:
        """`node` is going to run, so what it overwrites is good again."""
        for span in node.spans:
            start, end = span.start, span.end
            if span.access == WRITE and (covered := self._overlapping(start, end, node)):
                self._cut(covered, start, end)
                node.healed = (node.healed or []) + [
                    spoil._replace(start=max(start, spoil.start), end=min(end, spoil.end))
                    for spoil in covered
                ]

    def is_due_for_pruning(self, serial: int) -> bool:
        return serial >= self._prune_at

    def prune(self, oldest_serial: int, serial: int) -> None:
        """Forget what can stop neither unfinished work, from `oldest_serial` on, nor new work."""
        for spoil in [spoil for spoils in self._by_size.values() for spoil in spoils]:
            if spoil.failure.told_at < oldest_serial or spoil.allocation() is None:
                self._remove(spoil)
        self._prune_at = serial + self.count + PRUNE_EVERY  # so that its cost is amortised

    def _cut(self, spoils: Sequence[Spoil], start: int, end: int) -> None:
        for spoil in spoils:
            self._remove(spoil)
            if spoil.start < start:
                self._add(spoil._replace(end=start))
            if end < spoil.end:
                self._add(spoil._replace(start=end))

    def _overlapping(self, start: int, end: int, node: Node) -> Sequence[Spoil]:
        return [
            spoil
            for bits, spoils in self._by_size.items()
            for spoil in spoils.irange_key(start - (1 << bits), end - 1)
            if spoil.end > start and spoil.serial < node.serial and spoil.allocation() is not None
        ]

    def _add(self, spoil: Spoil) -> None:
        bits = (spoil.end - spoil.start).bit_length()
        if bits not in self._by_size:
            self._by_size[bits] = SortedKeyList(key=lambda spoil: spoil.start)
        self._by_size[bits].add(spoil)
        self.count += 1

    def _remove(self, spoil: Spoil) -> None:
        self._by_size[(spoil.end - spoil.start).bit_length()].remove(spoil)
        self.count -= 1
