"""One record for each tenant that has work.

A tenant is the user's object, whose hash may change or raise. It is hashed and compared only in
`Accounts.open`, inside the user's own call. Everything else goes by its account's identity.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Final

from ..._describe.errors import ValidationError

HEAVIEST: Final = 1e6
"""Beyond this, or its inverse, a weight would round other tenants' service away."""


class Account:
    __slots__ = (
        "device_time",
        "device_wait",
        "done",
        "in_flight",
        "is_named",
        "key",
        "part",
        "queue_time",
        "queued",
        "tenant",
        "users",
        "weight",
        "work",
    )

    def __init__(self, tenant: Hashable, key: int) -> None:
        self.tenant = tenant
        self.key = key
        self.users = 0  # submissions, from the call until their outcome
        self.queued = 0  # places that it has in the queue
        self.is_named = False  # in the scheduler's settings, so the account is never closed
        self.weight = 1.0
        self.part = 0  # of the device: 0 is the one that tenants share
        self.work = 0.0  # the seconds of the device that it has in flight, but for brief work

        # For statistics
        self.in_flight = self.done = 0
        self.device_time = self.queue_time = self.device_wait = 0.0


class Accounts:
    def __init__(self) -> None:
        self.anonymous = Account(None, 0)
        self._by_hash: dict[int, list[Account]] = {}

    def open(self, tenant: Hashable) -> Account:
        """The tenant's account, which lasts until a `close` for each `open`."""
        account = self.anonymous if tenant is None else self._find(tenant)
        account.users += 1
        return account

    def close(self, account: Account) -> None:
        account.users -= 1
        if not account.users and account is not self.anonymous:
            alike = self._by_hash[account.key]
            alike.remove(account)
            if not alike:
                del self._by_hash[account.key]

    def name(self, tenant: Hashable, weight: float, part: int) -> None:
        account = self.open(tenant)
        account.is_named = True
        account.weight = float(min(max(weight, 1 / HEAVIEST), HEAVIEST))
        account.part = part

    def all(self) -> list[Account]:
        """Safe on any thread."""
        groups = self._by_hash.copy().values()
        return [self.anonymous, *(account for alike in groups for account in alike.copy())]

    def _find(self, tenant: Hashable) -> Account:
        try:
            key = hash(tenant)
            for account in self._by_hash.get(key, ()):
                if account.tenant is tenant or account.tenant == tenant:
                    return account
        except Exception as error:
            raise ValidationError(
                f"tenant must be hashable, and this {type(tenant).__name__} is not "
                f"({type(error).__name__}: {error}). Use a string or an id."
            ) from None
        account = Account(tenant, key)
        self._by_hash.setdefault(key, []).append(account)
        return account
