"""A line in which higher priorities go first, and tenants take turns within one."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Hashable, Iterator
from typing import Any

from sortedcontainers import SortedList


class Turns:
    def __init__(self) -> None:
        self._levels: dict[int, OrderedDict[Hashable, OrderedDict[Any, None]]] = {}
        self._priorities: SortedList[int] = SortedList()
        self.top = 0
        self.count = 0

    def add(self, item: Any, priority: int, tenant: Hashable, first: bool) -> None:
        level = self._levels.get(priority)
        if level is None:
            level = self._levels[priority] = OrderedDict()
            self._priorities.add(priority)
            self.top = self._priorities[-1]
        lane = level.get(tenant)
        if lane is None:
            lane = level[tenant] = OrderedDict()
        lane[item] = None
        if first:
            lane.move_to_end(item, last=False)
        self.count += 1

    def remove(self, item: Any, priority: int, tenant: Hashable, served: bool) -> None:
        """Take `item` out. If it was `served`, that was its tenant's turn."""
        level = self._levels[priority]
        lane = level[tenant]
        del lane[item]
        self.count -= 1
        if not lane:
            del level[tenant]
        elif served:
            level.move_to_end(tenant)
        if not level:
            del self._levels[priority]
            self._priorities.remove(priority)
            self.top = self._priorities[-1] if self._levels else 0

    def best(self) -> Any:
        """Whose turn it is. The line must not be empty."""
        level = self._levels[self.top]
        return next(iter(level[next(iter(level))]))

    def heads(self) -> Iterator[Any]:
        """The first item of every tenant at every priority, best first."""
        for priority in reversed(self._priorities):
            for lane in self._levels[priority].values():
                yield next(iter(lane))
