"""The memory that a piece of work uses."""

from __future__ import annotations

from typing import Any


class Span:
    """The bytes from `start` up to `end`. Holding `owner` keeps them alive.

    The garbage collector does not see that hold, so only an unfinished op may keep a span.
    """

    __slots__ = ("access", "end", "owner", "start")

    start: int
    end: int
    access: int
    owner: Any


def new_span(start: int, end: int, access: int, owner: object) -> Span:
    """Compiled, this takes C integers where a constructor would take Python's."""
    span = Span.__new__(Span)
    span.start = start
    span.end = end
    span.access = access
    span.owner = owner
    return span
