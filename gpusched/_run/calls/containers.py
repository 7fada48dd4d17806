"""The tuples, lists and dicts in which a call's arrays may come and go."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

CONTAINERS = (tuple, list, dict)
_NEVER_ARRAYS = (int, float, str, bytes, type(None), type)


def leaves(values: Iterable[object]) -> list[Any]:
    """Whatever is in `values`, at any depth, and could be an array."""
    found, seen = [], set()
    pending = list(values)
    while pending:
        value = pending.pop()
        if isinstance(value, _NEVER_ARRAYS):
            continue
        if not isinstance(value, CONTAINERS):
            found.append(value)
        elif id(value) not in seen:
            seen.add(id(value))
            pending += value.values() if isinstance(value, dict) else value
    return found[::-1]
