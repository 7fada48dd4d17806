"""A line in which higher priorities go first, and tenants take turns within one."""

from __future__ import annotations

from typing import Any

from sortedcontainers import SortedList

from ..lines import Line, Link
from .accounts import Account


class Tier(Line):
    """The lines of one priority, in the order of their turns."""

    __slots__ = ("lines", "priority")

    def __init__(self, priority: int) -> None:
        Line.__init__(self)
        self.priority = priority
        self.lines: dict[Account, TenantLine] = {}


class TenantLine(Line):
    """The items of one tenant at one priority."""

    __slots__ = ("account", "place", "tier")

    def __init__(self, tier: Tier, account: Account) -> None:
        Line.__init__(self)
        self.tier = tier
        self.account = account
        self.place: Link  # in its tier


class Order:
    """Items in a line of some kind. `top` is the highest priority, if `count` is not 0."""

    def __init__(self) -> None:
        self.top = 0
        self.count = 0

    def add(self, item: Any, priority: int, account: Account, at_front: bool) -> Link:
        raise NotImplementedError

    def remove(self, link: Link, served: bool) -> None:
        """Take an item out. If it was `served`, that was its tenant's turn."""
        raise NotImplementedError

    def best(self) -> Any:
        """Whose turn it is. `count` must not be 0."""
        raise NotImplementedError


class Turns(Order):
    def __init__(self) -> None:
        Order.__init__(self)
        self._tiers: dict[int, Tier] = {}
        self._priorities: SortedList[int] = SortedList()

    def add(self, item: Any, priority: int, account: Account, at_front: bool) -> Link:
        tier = self._tiers.get(priority)
        if tier is None:
            tier = self._tiers[priority] = Tier(priority)
            self._priorities.add(priority)
            self.top = self._priorities[-1]
        line = tier.lines.get(account)
        if line is None:
            line = tier.lines[account] = TenantLine(tier, account)
            line.place = tier.add(line, False)
        self.count += 1
        return line.add(item, at_front)

    def remove(self, link: Link, served: bool) -> None:
        line: TenantLine = link.line
        tier = line.tier
        line.remove(link)
        self.count -= 1
        if line.first is None:
            tier.remove(line.place)
            del tier.lines[line.account]
        elif served:
            tier.send_to_back(line.place)
        if tier.first is None:
            del self._tiers[tier.priority]
            self._priorities.remove(tier.priority)
            self.top = self._priorities[-1] if self._tiers else 0

    def promote(self, link: Link) -> None:
        """Give the item's tenant the next turn at its priority."""
        line: TenantLine = link.line
        line.tier.remove(line.place)
        line.place = line.tier.add(line, True)

    def best(self) -> Any:
        tier = self._tiers[self.top]
        line: TenantLine = tier.front()
        return line.front()
