"""Address ranges, which may overlap, and the search for those that meet a given one."""

from __future__ import annotations

from collections.abc import Iterator
from operator import attrgetter
from typing import Generic, Protocol, TypeVar

from sortedcontainers import SortedKeyList


class Range(Protocol):
    @property
    def start(self) -> int: ...

    @property
    def end(self) -> int: ...


R = TypeVar("R", bound=Range)


class RangeIndex(Generic[R]):
    def __init__(self) -> None:
        # By the bit length of their size, which bounds how far back a search must start.
        self._by_size: dict[int, SortedKeyList[R, int]] = {}

    def __iter__(self) -> Iterator[R]:
        return (item for items in self._by_size.values() for item in items)

    def __bool__(self) -> bool:
        return bool(self._by_size)

    def add(self, item: R) -> None:
        bits = (item.end - item.start).bit_length()
        if bits not in self._by_size:
            self._by_size[bits] = SortedKeyList(key=attrgetter("start"))
        self._by_size[bits].add(item)

    def remove(self, item: R) -> None:
        bits = (item.end - item.start).bit_length()
        self._by_size[bits].remove(item)
        if not self._by_size[bits]:
            del self._by_size[bits]

    def overlapping(self, start: int, end: int) -> Iterator[R]:
        """Do not add or remove anything while this is being read."""
        for bits, items in self._by_size.items():
            for item in items.irange_key(start - (1 << bits), end - 1):
                if item.end > start:
                    yield item
