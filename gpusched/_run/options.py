"""Checks on a scheduler's settings, and on the options of a submission."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np

from .._describe.dimensions import as_integer
from .._describe.errors import ValidationCode, ValidationError, shown
from .._plan.fairness.accounts import Accounts

SYNC_POLICIES = ("auto", "spin", "yield", "blocking")
MOST_QUEUED = 10_000_000
MOST_IN_FLIGHT = 400  # with the room kept for urgent work, below the 1,022 that block a stream
MOST_STREAMS = 32
HIGHEST_PRIORITY = 2**63 - 1
FOR_EVER = 1 << 30  # seconds, for a timer that cannot take infinity
MOST_BYTES = 2**62


@dataclass(frozen=True, kw_only=True, slots=True)
class Settings:
    device: int
    max_queued: int
    max_queued_per_tenant: int | None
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


def integer(value: object, name: str, least: int | None = None, most: int | None = None) -> int:
    number = as_integer(value, name, ValidationCode.OPTION)
    if least is not None and number < least:
        message = f"{name} is {number}, but must be at least {least}."
        raise ValidationError(message, requested=number, limit=least)
    if most is not None and number > most:
        message = f"{name} is {number}, but can be at most {most}."
        raise ValidationError(message, requested=number, limit=most)
    return number


def priority(value: object) -> int:
    if type(value) is int and abs(value) <= HIGHEST_PRIORITY:
        return value
    return integer(value, "priority", -HIGHEST_PRIORITY, HIGHEST_PRIORITY)


def seconds(value: Any, name: str) -> float:
    is_number = issubclass(type(value), Real) and not isinstance(value, bool | np.timedelta64)
    if not (is_number and value >= 0):
        raise ValidationError(
            f"{name} is {shown(value)}, but must be a number of seconds, 0 or more, or None.",
            requested=value,
            limit=0,
        )
    return float(FOR_EVER if value > FOR_EVER else value)


def flag(value: object, name: str) -> bool:
    try:
        return bool(value)
    except Exception:
        raise ValidationError(f"{name} is {shown(value)}, but must be True or False.") from None


def check_tenant(tenant: Hashable) -> None:
    """Refuse what a scheduler would."""
    Accounts().open(tenant)


def plugins(value: object) -> tuple[object, ...]:
    if isinstance(value, str) or not isinstance(value, Iterable):
        raise ValidationError(
            f"plugins must be a list of plugin objects, not {type(value).__name__}. Write "
            "plugins=[plugin]."
        )
    return tuple(value)
