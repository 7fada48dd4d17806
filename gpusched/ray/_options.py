"""Checks on a pool's own settings, and on the options that it acts on before a worker does."""

from __future__ import annotations

from numbers import Integral, Real
from typing import Any

import numpy as np

from .. import ValidationError

LARGEST = 2**63 - 1
FOR_EVER = 1 << 30  # seconds, for a timer that cannot take infinity


def integer(value: Any, name: str, least: int = -LARGEST, most: int = LARGEST) -> int:
    if not _is_a(value, Integral):
        raise ValidationError(f"{name} must be an integer, not {type(value).__name__}.")
    if not least <= value <= most:
        limit, side = (least, "least") if value < least else (most, "most")
        given = value if abs(value) <= LARGEST else "out of range"
        raise ValidationError(
            f"{name} is {given}, but must be at {side} {limit}.", requested=value, limit=limit
        )
    return int(value)


def seconds(value: Any, name: str) -> float:
    if not (_is_a(value, Real) and value >= 0):
        raise ValidationError(
            f"{name} must be a number of seconds, 0 or more, or None.", requested=value, limit=0
        )
    return float(min(value, FOR_EVER))


def check_tenant(tenant: object) -> None:
    try:
        hash(tenant)
    except Exception as error:
        raise ValidationError(
            f"tenant must be hashable, and this {type(tenant).__name__} is not. Use a string or "
            "an id."
        ) from error


def _is_a(value: object, number: type) -> bool:
    return isinstance(value, number) and not isinstance(value, bool | np.timedelta64)
