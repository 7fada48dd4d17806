"""Checks on a pool's own settings, and on the options that it acts on before a worker does."""

from __future__ import annotations

import math
import operator
from contextlib import suppress
from numbers import Real
from typing import Any

import numpy as np

from .. import ValidationError

LARGEST = 2**63 - 1
FOR_EVER = 1 << 30  # seconds, for a timer that cannot take infinity


def integer(value: Any, name: str, least: int, most: float = math.inf) -> int:
    number = None
    with suppress(TypeError):
        number = None if isinstance(value, bool | np.bool_) else int(operator.index(value))
    if number is None:
        message = f"{name} must be an integer, not {type(value).__name__}."
        raise ValidationError(message, requested=value)
    if not least <= number <= most:
        limit, side = (least, "least") if number < least else (most, "most")
        given = number if abs(number) <= LARGEST else "out of range"
        raise ValidationError(
            f"{name} is {given}, but must be at {side} {limit}.", requested=number, limit=limit
        )
    return number


def priority(value: object) -> int:
    return integer(value, "priority", -LARGEST, LARGEST)


def seconds(value: Any, name: str) -> float:
    is_number = isinstance(value, Real) and not isinstance(value, bool | np.timedelta64)
    if not (is_number and value >= 0):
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
