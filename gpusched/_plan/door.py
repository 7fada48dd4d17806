"""Backpressure: how much may be queued, and who enters next when there is room."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

from .lines import Link
from .turns import Turns


class Claim:
    """A request for one place in the queue, and for `nbytes` of staging memory."""

    __slots__ = ("granted", "nbytes", "priority", "tenant", "turn")

    def __init__(self, priority: int, tenant: Hashable, nbytes: int) -> None:
        self.priority = priority
        self.tenant = tenant
        self.nbytes = nbytes
        self.granted = False
        self.turn: Link  # while it waits


class Door:
    def __init__(self, max_queued: int, max_per_tenant: int | None, max_staged: int) -> None:
        self.max_queued = max_queued
        self.max_per_tenant = max_per_tenant
        self.max_staged = max_staged
        self.queued = 0
        self.staged = 0
        self.waiting = Turns()
        self._by_tenant: dict[Hashable, int] = {}

    def enter(self, tenant: Hashable, nbytes: int) -> bool:
        """Take a place now, if there is one.

        Waiting claims are granted as soon as they fit, so those that remain could not use this
        place. Staging memory is different: a large claim is saving up for it.
        """
        if self.queued >= self.max_queued:
            return False
        if tenant is not None and self.is_at_limit(tenant):
            return False
        if nbytes and (not self._has_memory(nbytes) or self._is_saving_up()):
            return False
        self._take(tenant, nbytes)
        return True

    def leave(self, tenant: Hashable) -> None:
        """Give a place back. Staging memory stays taken until `staged` is lowered."""
        self.queued -= 1
        if tenant is not None:
            self._by_tenant[tenant] -= 1
            if not self._by_tenant[tenant]:
                del self._by_tenant[tenant]

    def wait(self, claim: Claim) -> None:
        lane = claim.tenant, claim.nbytes > 0  # so that waiting for memory holds up no plain launch
        claim.turn = self.waiting.add(claim, claim.priority, lane, False)

    def withdraw(self, claim: Claim) -> None:
        """Undo `wait`, whether or not the claim has been granted since."""
        if claim.granted:
            self.leave(claim.tenant)
            self.staged -= claim.nbytes
        else:
            self.waiting.remove(claim.turn, False)

    def grant(self) -> Claim | None:
        """Take a place for the best waiting claim that fits, and return it."""
        if self.queued >= self.max_queued:
            return None
        saving_up = False
        heads: Iterator[Claim] = self.waiting.heads()
        for claim in heads:
            if self.is_at_limit(claim.tenant):
                continue
            if claim.nbytes and (saving_up or not self._has_memory(claim.nbytes)):
                saving_up = True
                continue
            self.waiting.remove(claim.turn, True)
            self._take(claim.tenant, claim.nbytes)
            claim.granted = True
            return claim
        return None

    def is_at_limit(self, tenant: Hashable) -> bool:
        limit = self.max_per_tenant
        return limit is not None and self._by_tenant.get(tenant, 0) >= limit

    def _has_memory(self, nbytes: int) -> bool:
        # One request larger than the limit may go alone.
        return not self.staged or self.staged + nbytes <= self.max_staged

    def _is_saving_up(self) -> bool:
        heads = self.waiting.heads()
        return any(claim.nbytes and not self.is_at_limit(claim.tenant) for claim in heads)

    def _take(self, tenant: Hashable, nbytes: int) -> None:
        self.queued += 1
        self.staged += nbytes
        if tenant is not None:
            self._by_tenant[tenant] = self._by_tenant.get(tenant, 0) + 1
