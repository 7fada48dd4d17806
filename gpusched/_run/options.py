"""Checks on the values of settings and options."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from numbers import Real
from typing import Any

import numpy as np

from .._describe.dimensions import as_integer
from .._describe.errors import ValidationCode, ValidationError, shown
from .._plan.fairness.accounts import Accounts

HIGHEST_PRIORITY = 2**63 - 1
FOR_EVER = 1 << 30  # seconds, for a timer that cannot take infinity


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
