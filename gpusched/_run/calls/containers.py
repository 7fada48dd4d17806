"""The tuples, lists and dicts in which a call's arrays may come and go."""

from __future__ import annotations

import copy
from collections.abc import Iterable
from typing import Any

from ..._describe.access import Marked

_CONTAINERS = (tuple, list, dict)
_NEVER_ARRAYS = (int, float, str, bytes, type(None), type)


def leaves(values: Iterable[object]) -> list[Any]:
    """Whatever is in `values`, at any depth, and could be an array."""
    found, seen = [], set()
    pending = list(values)
    while pending:
        value = pending.pop()
        if isinstance(value, _NEVER_ARRAYS):
            continue
        if not isinstance(value, _CONTAINERS):
            found.append(value)
        elif id(value) not in seen:
            seen.add(id(value))
            pending += value.values() if isinstance(value, dict) else value
    return found[::-1]


def unwrapped(value: Any) -> Any:
    """`value` with no access wrappers. A container that has none is passed on as it is."""
    if isinstance(value, Marked):
        return value.target
    if not isinstance(value, _CONTAINERS) or Marked not in map(type, leaves([value])):
        return value
    if isinstance(value, dict):
        result = copy.copy(value)
        result.update({key: unwrapped(item) for key, item in value.items()})
        return result
    items = [unwrapped(item) for item in value]
    return getattr(type(value), "_make", type(value))(items)
