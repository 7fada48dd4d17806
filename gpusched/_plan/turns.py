"""A line in which higher priorities go first, and tenants take turns within one."""

from __future__ import annotations

from collections.abc import Hashable, Iterator
from typing import Any

from sortedcontainers import SortedList

from .lines import Line, Link


class Tier(Line):
    """The lanes of one priority, in the order of their turns."""

    __slots__ = ("lanes", "priority")

    def __init__(self, priority: int) -> None:
        Line.__init__(self)
        self.priority = priority
        self.lanes: dict[Hashable, Lane] = {}  # by tenant


class Lane(Line):
    """The items of one tenant at one priority."""

    __slots__ = ("place", "tenant", "tier")

    def __init__(self, tier: Tier, tenant: Hashable) -> None:
        Line.__init__(self)
        self.tier = tier
        self.tenant = tenant
        self.place: Link  # in its tier


class Turns:
    def __init__(self) -> None:
        self._tiers: dict[int, Tier] = {}
        self._priorities: SortedList[int] = SortedList()
        self.top = 0
        self.count = 0

    def add(self, item: Any, priority: int, tenant: Hashable, at_front: bool) -> Link:
        tier = self._tiers.get(priority)
        if tier is None:
            tier = self._tiers[priority] = Tier(priority)
            self._priorities.add(priority)
            self.top = self._priorities[-1]
        lane = tier.lanes.get(tenant)
        if lane is None:
            lane = tier.lanes[tenant] = Lane(tier, tenant)
            lane.place = tier.add(lane, False)
        self.count += 1
        return lane.add(item, at_front)

    def remove(self, link: Link, served: bool) -> None:
        """Take an item out. If it was `served`, that was its tenant's turn."""
        lane: Lane = link.line
        tier = lane.tier
        lane.remove(link)
        self.count -= 1
        if lane.first is None:
            tier.remove(lane.place)
            del tier.lanes[lane.tenant]
        elif served:
            tier.send_to_back(lane.place)
        if tier.first is None:
            del self._tiers[tier.priority]
            self._priorities.remove(tier.priority)
            self.top = self._priorities[-1] if self._tiers else 0

    def best(self) -> Any:
        """Whose turn it is. The line must not be empty."""
        tier = self._tiers[self.top]
        lane: Lane = tier.front()
        return lane.front()

    def heads(self) -> Iterator[Any]:
        """The first item of every tenant at every priority, best first."""
        for priority in reversed(self._priorities):
            for lane in self._tiers[priority]:
                yield lane.front()
