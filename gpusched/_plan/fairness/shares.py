"""A line in which higher priorities go first, and tenants share by weight within one.

This is start-time fair queueing. Each tenant's line has a `tag`: the service that it has had,
over its weight. The lowest tag goes next. A newcomer starts from its tier's `clock`, which is
where the busy tenants are, so an idle tenant saves up no credit.
"""

from __future__ import annotations

from bisect import bisect_left, insort
from heapq import heapify, heappop, heappush, heapreplace
from typing import Any, Final

from ..lines import Line, Link
from .accounts import Account, Accounts
from .turns import Order

BREATHER: Final = 0.005
"""A tenant that is without work for less than this many seconds has not been idle."""
MOST_OWED: Final = 0.02
"""The most seconds that a tenant is owed for turns that it had nothing queued for."""
MOST_RESTING: Final = 1024


class ShareTier:
    __slots__ = ("clock", "drift", "heap", "keen", "lines", "priority", "waiting", "weight")

    def __init__(self, priority: int) -> None:
        self.priority = priority
        self.lines: dict[Account, ShareLine] = {}
        # An entry is mended or dropped only when it comes to the top.
        self.heap: list[tuple[float, int, ShareLine]] = []
        self.waiting = 0  # lines that want a turn
        self.weight = 0.0  # theirs
        self.clock = 0.0
        self.drift = 0.0  # what newcomers have added to it since a busy tenant's last turn
        self.keen: ShareLine | None = None  # the last to run out while it had much in flight


class ShareLine(Line):
    """The items of one tenant at one priority. It lasts while they are in flight, and a little."""

    __slots__ = (
        "account",
        "active_at",
        "busy_until",
        "flying",
        "flying_work",
        "is_in_heap",
        "is_new",
        "is_waiting",
        "queued_work",
        "rest",
        "tag",
        "tier",
    )

    def __init__(self, tier: ShareTier, account: Account) -> None:
        Line.__init__(self)
        self.tier = tier
        self.account = account
        self.tag = tier.clock + tier.drift
        self.is_new = True  # it has had no turn since it was idle
        self.is_waiting = self.is_in_heap = False
        self.flying = 0
        self.flying_work = self.queued_work = 0.0
        self.active_at = self.busy_until = 0.0
        self.rest: Link | None = None


class Shares(Order):
    """`count` is of the lines that want a turn. With `by_count`, every turn costs the same."""

    def __init__(self, accounts: Accounts, by_count: bool) -> None:
        Order.__init__(self)
        self._accounts = accounts
        self._by_count = by_count
        self._tiers: dict[int, ShareTier] = {}
        self._priorities: list[int] = []  # of the tiers that want a turn, in order
        self._paused: list[ShareLine] = []
        self._resting = Line()
        self._resting_count = 0
        self._entries = 0
        self.now = 0.0

    def add(self, item: Any, priority: int, account: Account, at_front: bool) -> Link:
        tier = self._tiers.get(priority)
        if tier is None:
            tier = self._tiers[priority] = ShareTier(priority)
        line = tier.lines.get(account)
        if line is None:
            line = tier.lines[account] = ShareLine(tier, account)
            account.users += 1
        if line.first is None:
            line.tag = max(line.tag, tier.clock - MOST_OWED / account.weight)
            if line.rest is not None:
                self._end_rest(line)
                if self.now - line.active_at > BREATHER and line.tag < tier.clock + tier.drift:
                    line.tag = tier.clock + tier.drift
                    line.is_new = True
        if (line.first is None or at_front) and not line.is_waiting:
            self._start_waiting(line)
        return line.add(item, at_front)

    def remove(self, link: Link, served: bool) -> None:
        line: ShareLine = link.line
        if served and self._by_count:
            self._serve(line, 1.0)
        line.remove(link)
        if line.first is None:
            line.queued_work = 0.0
            if line.is_waiting:
                self._stop_waiting(line)
            if not line.flying:
                self._rest(line)

    def best(self) -> Any:
        tier = self._tiers[self.top]
        heap = tier.heap
        while True:
            tag, _, line = heap[0]
            if not line.is_waiting:
                heappop(heap)
                line.is_in_heap = False
            elif tag != line.tag and len(heap) > 1:
                heapreplace(heap, self._entry(line))
            else:
                return line.front()

    # Paying for turns

    def bill(self, line: ShareLine, work: float) -> None:
        """Work that is expected to cost so many seconds is going to the device."""
        self._serve(line, work)
        line.flying += 1
        line.flying_work += work

    def serve(self, link: Link, cost: float) -> None:
        """Take an item out, for a turn whose cost is known already."""
        self._serve(link.line, cost)
        self.remove(link, False)

    def charge(self, account: Account, priority: int, cost: float) -> None:
        """A turn has cost so much more."""
        tier = self._tiers.get(priority)
        if tier is not None and account in tier.lines:
            line = tier.lines[account]
            line.tag += cost / account.weight

    def settle(self, line: ShareLine, billed: float, charged: float) -> None:
        line.tag += (charged - billed) / line.account.weight
        line.flying -= 1
        line.flying_work -= billed
        if not line.flying:
            line.flying_work = 0.0
            if line.first is None:
                self._rest(line)

    def tag_of(self, account: Account, priority: int) -> float:
        """The tenant with the lowest would go first."""
        tier = self._tiers.get(priority)
        if tier is None:
            return 0.0
        line = tier.lines.get(account)
        return tier.clock + tier.drift if line is None else line.tag

    def move_charge(self, payer: Account, user: Account, priority: int, seconds: float) -> None:
        """So many of the seconds that `payer` has settled for were really `user`'s."""
        tier = self._tiers.get(priority)
        if tier is None:
            return
        if payer in tier.lines:
            line = tier.lines[payer]
            line.tag -= seconds / payer.weight
        if user in tier.lines:
            line = tier.lines[user]
            line.tag += seconds / user.weight
            return
        line = tier.lines[user] = ShareLine(tier, user)
        line.tag = tier.clock + seconds / user.weight
        line.is_new = False
        user.users += 1
        self._rest(line)

    def _serve(self, line: ShareLine, work: float) -> None:
        tier = line.tier
        if line.is_new:  # a stream of these would otherwise stop the clock, and starve the rest
            line.is_new = False
            tier.drift += work / (tier.weight + line.account.weight)
        elif line.tag > tier.clock:
            tier.clock = line.tag
            tier.drift = 0.0
        line.tag += work / line.account.weight

    # Letting others by

    def pause(self, line: ShareLine) -> None:
        """The line's first item cannot go, though other tenants' might."""
        self._stop_waiting(line)
        self._paused.append(line)

    def resume(self) -> None:
        while self._paused:
            line = self._paused.pop()
            if line.first is not None and not line.is_waiting:
                self._start_waiting(line)

    def _start_waiting(self, line: ShareLine) -> None:
        tier = line.tier
        line.is_waiting = True
        self.count += 1
        tier.weight += line.account.weight
        tier.waiting += 1
        if tier.waiting == 1:
            if self._priorities and tier.priority < self.top:
                insort(self._priorities, tier.priority)
            else:
                self._priorities.append(tier.priority)
                self.top = tier.priority
        if not line.is_in_heap:
            line.is_in_heap = True
            heappush(tier.heap, self._entry(line))

    def _stop_waiting(self, line: ShareLine) -> None:
        tier = line.tier
        line.is_waiting = False
        self.count -= 1
        tier.weight -= line.account.weight
        tier.waiting -= 1
        if not tier.waiting:
            tier.weight = 0.0
            is_top = tier.priority == self.top
            del self._priorities[-1 if is_top else bisect_left(self._priorities, tier.priority)]
            self.top = self._priorities[-1] if self._priorities else 0
        if len(tier.heap) > 2 * tier.waiting:
            for _, _, line in tier.heap:
                line.is_in_heap = line.is_waiting
            if tier.waiting:
                tier.heap = [entry for entry in tier.heap if entry[2].is_waiting]
                heapify(tier.heap)
            else:
                del tier.heap[:]

    def _entry(self, line: ShareLine) -> tuple[float, int, ShareLine]:
        self._entries += 1
        return line.tag, self._entries, line

    # A line with no work is kept while its tenant may be back at once, or is in debt.

    def _rest(self, line: ShareLine) -> None:
        line.active_at = self.now
        line.rest = self._resting.add(line, False)
        self._resting_count += 1
        if self._by_count and not self.count:
            self.forget_idle()
        while self._resting_count:
            oldest: ShareLine = self._resting.front()
            may_return = self._by_count or self.now - oldest.active_at <= BREATHER
            in_debt = oldest.tag > oldest.tier.clock
            if (may_return or in_debt) and self._resting_count <= MOST_RESTING:
                break
            self._drop(oldest)

    def forget_idle(self) -> None:
        while self._resting_count:
            self._drop(self._resting.front())

    def _end_rest(self, line: ShareLine) -> None:
        assert line.rest is not None
        self._resting.remove(line.rest)
        self._resting_count -= 1
        line.rest = None

    def _drop(self, line: ShareLine) -> None:
        self._end_rest(line)
        tier = line.tier
        del tier.lines[line.account]
        if tier.keen is line:
            tier.keen = None
        if not tier.lines:
            del self._tiers[tier.priority]
        self._accounts.close(line.account)
