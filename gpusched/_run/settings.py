"""A scheduler's settings, checked."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import dataclass

from .._describe.errors import ValidationError, shown
from .options import integer
from .share import Share

SYNC_POLICIES = ("auto", "spin", "yield", "blocking")
MOST_QUEUED = 10_000_000
MOST_IN_FLIGHT = 400  # with the room kept for urgent work, below the 1,022 that block a stream
MOST_STREAMS = 32
MOST_BYTES = 2**62


@dataclass(frozen=True, kw_only=True, slots=True)
class Settings:
    device: int
    max_queued: int
    max_queued_per_tenant: int | None
    tenants: Mapping[Hashable, Share]
    max_in_flight: int
    streams: int
    memory_limit: int | None
    max_staged_bytes: int
    timing: bool
    sync_policy: str | None

    def __post_init__(self) -> None:
        for name, least, most in [
            ("device", 0, None),
            ("max_queued", 1, MOST_QUEUED),
            ("max_queued_per_tenant", 1, MOST_QUEUED),
            ("max_in_flight", 1, MOST_IN_FLIGHT),
            ("streams", 1, MOST_STREAMS),
            ("memory_limit", 0, None),
            ("max_staged_bytes", 0, MOST_BYTES),
        ]:
            value = getattr(self, name)
            if value is not None or name not in ("max_queued_per_tenant", "memory_limit"):
                object.__setattr__(self, name, integer(value, name, least, most))
        is_known = isinstance(self.sync_policy, str) and self.sync_policy in SYNC_POLICIES
        if self.sync_policy is not None and not is_known:
            raise ValidationError(
                f"sync_policy={shown(self.sync_policy)} is unknown. Use one of {SYNC_POLICIES}.",
                requested=self.sync_policy,
                limit=SYNC_POLICIES,
            )
