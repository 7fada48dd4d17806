"""Sizes as users give them, turned into Python ints, which cannot wrap."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any, SupportsIndex, TypeAlias

import numpy as np

from .errors import MAX_BITS, ValidationCode, ValidationError
from .info import Dim3

Dimensions: TypeAlias = SupportsIndex | Sequence[SupportsIndex]

AXES = "xyz"


def as_integer(value: Any, what: str, code: ValidationCode = ValidationCode.GEOMETRY) -> int:
    """Accept an integer of any type. A bool or a float is taken to be a mistake."""
    try:
        number = None if isinstance(value, bool | np.bool_) else int(operator.index(value))
    except TypeError:
        number = None

    if number is None:
        hint = " Divide with // rather than /." if isinstance(value, float | np.floating) else ""
        raise ValidationError(
            f"{what} must be an integer, not {type(value).__name__}.{hint}",
            code=code,
            requested=value,
        )
    if number.bit_length() > MAX_BITS:
        raise ValidationError(
            f"{what} is a number of {number.bit_length()} bits, far past any device's limits.",
            code=code,
        )
    return number


def as_dim3(value: Any, what: str) -> Dim3:
    """Accept an integer or 1 to 3 of them, of any sign. The axes left out are 1."""
    if not (isinstance(value, tuple | list) or (isinstance(value, np.ndarray) and value.ndim)):
        return as_integer(value, what), 1, 1

    if not 1 <= len(value) <= len(AXES):
        raise ValidationError(
            f"{what} has {len(value)} dimensions. Give an integer, or 1 to 3 of them as (x, y, z).",
            code=ValidationCode.GEOMETRY,
            requested=len(value),
            limit=len(AXES),
        )
    sizes = [as_integer(size, f"{what} {axis}") for axis, size in zip(AXES, value, strict=False)]
    x, y, z, *_ = *sizes, 1, 1
    return x, y, z


def require_positive(sizes: Dim3, what: str, code: ValidationCode, way_out: str = "") -> None:
    """Refuse a zero or negative dimension, naming its axis."""
    for axis, size in zip(AXES, sizes, strict=True):
        if size < 1:
            raise ValidationError(
                f"{what} {axis} is {size}, but every dimension must be at least 1. "
                f"{way_out}".rstrip(),
                code=code,
                requested=size,
                limit=1,
            )


def divide_up(amount: int, unit: int) -> int:
    return -(-amount // unit)


def round_up(amount: int, unit: int) -> int:
    return divide_up(amount, unit) * unit
