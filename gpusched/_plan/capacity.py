"""Backpressure: how much may be queued, and who enters next when there is room."""

from __future__ import annotations

from collections.abc import Callable
from operator import attrgetter

from sortedcontainers import SortedKeyList

from .fairness.accounts import Account
from .fairness.turns import Turns
from .lines import Link


class Claim:
    """A request for one place in the queue, and for `nbytes` of staging memory."""

    __slots__ = ("account", "granted", "nbytes", "priority", "rank", "wake")

    def __init__(
        self, priority: int, account: Account, nbytes: int, wake: Callable[[], object]
    ) -> None:
        self.priority = priority
        self.account = account
        self.nbytes = nbytes
        self.wake = wake
        self.granted = False
        self.rank = (0, 0)  # among its tenant's claims: by priority, then by age


class Claims:
    """Waiting claims. Only each tenant's best is in line, and only if the tenant may have more.

    So the next to be granted is always at the front, however many are waiting.
    """

    def __init__(self, may_queue: Callable[[Account], bool]) -> None:
        self.line = Turns()
        self._may_queue = may_queue
        self._by_account: dict[Account, SortedKeyList[Claim, tuple[int, int]]] = {}
        self._in_line: dict[Account, Link] = {}

    def add(self, claim: Claim) -> None:
        if claim.account not in self._by_account:
            self._by_account[claim.account] = SortedKeyList(key=attrgetter("rank"))
        self._by_account[claim.account].add(claim)
        self.refresh(claim.account)

    def remove(self, claim: Claim) -> None:
        self._by_account[claim.account].remove(claim)
        if not self._by_account[claim.account]:
            del self._by_account[claim.account]
        self.refresh(claim.account)

    def refresh(self, account: Account) -> None:
        claims, link = self._by_account.get(account), self._in_line.get(account)
        best = claims[0] if claims and self._may_queue(account) else None
        if link is not None and link.item is not best:
            self.line.remove(self._in_line.pop(account), False)
        if best is not None and account not in self._in_line:
            self._in_line[account] = self.line.add(best, best.priority, account, False)

    def favour(self, account: Account) -> None:
        """Let the tenant go next, if it has fewer places than the one whose turn it is."""
        link = self._in_line.get(account)
        if link is not None and account.queued < self.line.best().account.queued:
            self.line.promote(link)

    def everyone(self) -> list[Claim]:
        return [claim for claims in self._by_account.values() for claim in claims]


class Capacity:
    def __init__(self, max_queued: int, max_per_tenant: int | None, max_staged: int) -> None:
        self.max_queued = max_queued
        self.max_per_tenant = max_per_tenant
        self.max_staged = max_staged
        self.queued = 0
        self.staged = 0
        self.waiting = 0
        self.evens_places = False  # between tenants, so that dispatch alone decides their shares
        self._arrivals = 0
        self._staging_went_last = False
        # Apart, so that waiting for staging memory holds up no plain launch.
        self._plain = Claims(self.may_queue)
        self._staging = Claims(self.may_queue)

    def enter(self, account: Account, nbytes: int) -> bool:
        """Take a place now, if there is one.

        Waiting claims are granted as soon as they fit, so those that remain could not use this
        place. Staging memory is different: a large claim is saving up for it.
        """
        if self.queued >= self.max_queued or not self.may_queue(account):
            return False
        if nbytes and (self._staging.line.count or not self._has_memory(nbytes)):
            return False
        self.staged += nbytes
        self._count(account, 1)
        return True

    def readmit(self, account: Account) -> None:
        """Take a place even beyond the limits, for work made of requests that each had one."""
        self._count(account, 1)

    def leave(self, account: Account) -> None:
        """Give a place back. Its staging memory stays taken until `free_staging`."""
        self._count(account, -1)
        if self.waiting and self.evens_places:
            self._plain.favour(account)
            self._staging.favour(account)

    def free_staging(self, nbytes: int) -> None:
        self.staged -= nbytes

    def wait(self, claim: Claim) -> None:
        self._arrivals += 1
        claim.rank = -claim.priority, self._arrivals
        self._claims_like(claim).add(claim)
        self.waiting += 1

    def withdraw(self, claim: Claim) -> None:
        """Undo `wait`, whether or not the claim has been granted since."""
        if claim.granted:
            self.leave(claim.account)
            self.free_staging(claim.nbytes)
        else:
            self._claims_like(claim).remove(claim)
            self.waiting -= 1

    def grant(self) -> None:
        """Take places for the waiting claims that fit, best first, and wake them."""
        while self.queued < self.max_queued and (claim := self._best()) is not None:
            self.withdraw(claim)
            claim.granted = True
            self._staging_went_last = claim.nbytes > 0
            self.staged += claim.nbytes
            self._count(claim.account, 1)
            claim.wake()

    def wake_all(self) -> None:
        for claim in self._plain.everyone() + self._staging.everyone():
            claim.wake()

    def may_queue(self, account: Account) -> bool:
        limit = self.max_per_tenant
        return limit is None or account.tenant is None or account.queued < limit

    def _best(self) -> Claim | None:
        plain: Claim | None = self._plain.line.best() if self._plain.line.count else None
        staging: Claim | None = self._staging.line.best() if self._staging.line.count else None
        if staging is None or not self._has_memory(staging.nbytes):
            return plain
        if plain is None or staging.priority > plain.priority:
            return staging
        return plain if plain.priority > staging.priority or self._staging_went_last else staging

    def _claims_like(self, claim: Claim) -> Claims:
        return self._staging if claim.nbytes else self._plain

    def _has_memory(self, nbytes: int) -> bool:
        # One request larger than the limit may go alone.
        return not self.staged or self.staged + nbytes <= self.max_staged

    def _count(self, account: Account, change: int) -> None:
        self.queued += change
        account.queued += change
        if self.waiting and self.max_per_tenant is not None:
            self._plain.refresh(account)
            self._staging.refresh(account)
