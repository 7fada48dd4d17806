"""One record for each tenant that has work.

A tenant is the user's object, whose hash may change or raise. It is hashed and compared only in
`Accounts.open`, inside the user's own call. Everything else goes by its account's identity.
"""

from __future__ import annotations

from collections.abc import Hashable

from ..._describe.errors import ValidationError


class Account:
    __slots__ = ("key", "queued", "tenant", "users")

    def __init__(self, tenant: Hashable, key: int) -> None:
        self.tenant = tenant
        self.key = key
        self.users = 0  # submissions, from the call until their outcome
        self.queued = 0  # places that it has in the queue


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
