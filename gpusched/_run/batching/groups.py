"""Requests that wait to be merged, and whose turn it is. Nothing here has a clock or a device."""

from __future__ import annotations

import math
import weakref
from collections.abc import Callable, Hashable
from operator import attrgetter
from typing import Any, Final

from ..._plan.fairness.accounts import Account, Accounts
from ..._plan.fairness.shares import ShareLine, Shares
from ..._plan.lines import Link
from .request import Request

IDLE_GROUPS: Final = 128
"""So many groups with no requests are remembered, for what has been learned of them."""
MEMORY: Final = 4
"""About how many batches a group's estimate remembers."""
UNMEASURED: Final = 0.001
"""The seconds that a group's turn costs until its batches have been measured."""


class Lane:
    """The groups of one priority in one part of the device. The scheduler chooses between lanes."""

    __slots__ = ("__weakref__", "ended_at", "flights", "free_at", "ready")

    def __init__(self, accounts: Accounts) -> None:
        self.ready = Shares(accounts, False)  # the groups that have a batch to send
        self.flights = 0  # batches that the scheduler has
        self.free_at = 0.0  # when those should be over
        self.ended_at = 0.0  # when the last one was

    def take_turn(self, group: Group, now: float) -> None:
        """The best of the ready groups is going to send a batch."""
        self.ready.now = now
        assert group.turn is not None
        line: ShareLine = group.turn.line
        cost = group.seconds or UNMEASURED
        self.ready.bill(line, cost)
        group.step_out()
        self.ready.settle(line, cost, cost)


class Group:
    """The requests that can be merged with each other. Tenants share its rows by weight."""

    __slots__ = (
        "_columns",
        "_priority",
        "_sizes_seen",
        "_waiting",
        "cancel_timer",
        "columns",
        "count",
        "due_at",
        "flights",
        "is_due",
        "is_replayed",
        "key",
        "lane",
        "latency",
        "modes",
        "only_tenant",
        "part",
        "row_bytes",
        "seconds",
        "turn",
        "used_at",
    )

    def __init__(self, key: Hashable, first: Request, lane: Lane, accounts: Accounts) -> None:
        self.key = key
        self.columns = tuple(first.columns)
        self._columns = list(first.columns)
        self._priority = first.submission.priority
        self.row_bytes = [math.prod(shape) * dtype.itemsize for _, dtype, shape in self.columns]
        self.modes = first.modes
        self.part = first.submission.account.part
        self.lane = lane
        self._waiting = Shares(accounts, True)
        self.count = 0
        self.only_tenant: Account | None = None  # if all that are waiting are one tenant's
        self.turn: Link | None = None  # in its lane, while it is ready
        self.flights = 0
        self.used_at = 0.0

        # Waiting for company
        self.is_due = False
        self.due_at = 0.0
        self.cancel_timer: Callable[[], object] | None = None

        # What its batches have shown. The times are 0 until they have been measured.
        self.latency = 0.0  # from a batch's start to its end
        self.seconds = 0.0  # the same, less the time that it shared with the batch before
        self.is_replayed = False
        self._sizes_seen = 0

    def takes(self, request: Request) -> bool:
        """Whether the request has this group's key, which is quicker to tell than to hash."""
        submission = request.submission
        if submission.priority != self._priority or submission.account.part != self.part:
            return False
        return request.modes == self.modes and request.columns == self._columns

    def add(self, request: Request) -> None:
        account = request.submission.account
        is_only = not self.count or account is self.only_tenant
        self.only_tenant = account if is_only else None
        request.turn = self._waiting.add(request, 0, account, False)
        request.group = self
        self.used_at = request.arrived_at
        self.count += 1

    def remove(self, request: Request, served: bool) -> None:
        assert request.turn is not None
        self._waiting.remove(request.turn, served)
        request.turn = None
        self.count -= 1
        if not self.count:
            self.only_tenant = None
            self.is_due = False
            self.stop_timer()

    def next(self) -> Request:
        request: Request = self._waiting.best()
        return request

    def step_in(self) -> None:
        if self.turn is None:
            self.turn = self.lane.ready.add(self, 0, self.next().submission.account, False)

    def step_out(self) -> None:
        if self.turn is not None:
            self.lane.ready.remove(self.turn, False)
            self.turn = None

    def stop_timer(self) -> None:
        if self.cancel_timer is not None:
            self.cancel_timer()
            self.cancel_timer = None

    def learn(self, size: int, latency: float, seconds: float) -> None:
        """The first batch of about each size may have compiled something, and is left out."""
        size_class = 1 << (size - 1).bit_length()
        if not self._sizes_seen & size_class:
            self._sizes_seen |= size_class
        elif not self.latency or latency < self.latency / MEMORY:
            self.latency, self.seconds = latency, seconds
        else:
            most = MEMORY * self.latency  # so that one stall is soon forgotten
            self.latency += (min(latency, most) - self.latency) / MEMORY
            self.seconds += (min(seconds, most) - self.seconds) / MEMORY

    def earliest_end(self, account: Account, max_size: int, now: float) -> float:
        """For the request that has just joined. It counts only what is sure to come first."""
        ahead = (self.count - 1) // max_size if account is self.only_tenant else 0
        return max(self.lane.free_at, now) + (ahead + 1) * self.seconds


class Groups:
    def __init__(self, accounts: Accounts) -> None:
        self._accounts = accounts
        self._by_key: dict[Hashable, Group] = {}
        self._lanes: weakref.WeakValueDictionary[Any, Lane] = weakref.WeakValueDictionary()
        self._sweep_at = 2 * IDLE_GROUPS
        self._last: Group | None = None

    def of(self, request: Request) -> Group:
        if self._last is not None and self._last.takes(request):
            return self._last
        key: Any = request.key()
        group = self._by_key.get(key)
        if group is None:
            if len(self._by_key) >= self._sweep_at:
                self._sweep()
            lane = self._lanes.setdefault(key[:2], Lane(self._accounts))
            group = self._by_key[key] = Group(key, request, lane, self._accounts)
        self._last = group
        return group

    def waiting(self) -> list[Group]:
        return [group for group in self._by_key.values() if group.count]

    def _sweep(self) -> None:
        idle = [group for group in self._by_key.values() if not (group.count or group.flights)]
        for group in sorted(idle, key=attrgetter("used_at"))[:-IDLE_GROUPS]:
            del self._by_key[group.key]
        self._sweep_at = 2 * max(len(self._by_key), IDLE_GROUPS)
