"""A line that can be left from any place in constant time."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any


class Link:
    """An item's place. Neighbours hold each other, so a line must be emptied to be freed."""

    __slots__ = ("ahead", "behind", "item", "line")

    item: Any
    line: Any
    ahead: Link | None
    behind: Link | None


class Line:
    __slots__ = ("first", "last")

    def __init__(self) -> None:
        self.first: Link | None = None
        self.last: Link | None = None

    def add(self, item: object, at_front: bool) -> Link:
        link = Link.__new__(Link)
        link.item = item
        link.line = self
        self._join(None if at_front else self.last, link, self.first if at_front else None)
        return link

    def remove(self, link: Link) -> None:
        self._pair(link.ahead, link.behind)
        link.ahead = link.behind = link.item = link.line = None

    def send_to_back(self, link: Link) -> None:
        if link is not self.last:
            self._pair(link.ahead, link.behind)
            self._join(self.last, link, None)

    def front(self) -> Any:
        """The first item. The line must not be empty."""
        assert self.first is not None
        return self.first.item

    def clear(self) -> None:
        while self.first is not None:
            self.remove(self.first)

    def __iter__(self) -> Iterator[Any]:
        link = self.first
        while link is not None:
            yield link.item
            link = link.behind

    def _join(self, ahead: Link | None, link: Link, behind: Link | None) -> None:
        self._pair(ahead, link)
        self._pair(link, behind)

    def _pair(self, ahead: Link | None, behind: Link | None) -> None:
        if ahead is None:
            self.first = behind
        else:
            ahead.behind = behind
        if behind is None:
            self.last = ahead
        else:
            behind.ahead = ahead


def remove_from(items: list[Any], item: object) -> None:
    """As `list.remove`, but by identity and from the end, which is far quicker compiled."""
    index = len(items) - 1
    while items[index] is not item:
        index -= 1
    del items[index]
