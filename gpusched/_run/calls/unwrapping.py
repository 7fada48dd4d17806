"""Taking the access wrappers off a call's arguments.

This stays uncompiled, so that a container that holds itself raises `RecursionError`.
"""

from __future__ import annotations

import copy
from typing import Any

from ..._describe.access import Marked
from .containers import CONTAINERS, leaves


def unwrapped(value: Any) -> Any:
    """`value` with no access wrappers. A container that has none is passed on as it is."""
    if isinstance(value, Marked):
        return value.target
    if not isinstance(value, CONTAINERS) or Marked not in map(type, leaves([value])):
        return value
    if isinstance(value, dict):
        result = copy.copy(value)
        result.update({key: unwrapped(item) for key, item in value.items()})
        return result
    items = [unwrapped(item) for item in value]
    return getattr(type(value), "_make", type(value))(items)
