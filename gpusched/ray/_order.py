"""Keeping launches that share written bytes in order, whichever workers they go to."""

from __future__ import annotations

import itertools
from bisect import bisect_left
from collections.abc import AsyncIterator, Iterable
from contextlib import asynccontextmanager
from typing import NamedTuple

import anyio


class Span(NamedTuple):
    start: int
    end: int
    is_written: bool


class Order:
    def __init__(self) -> None:
        self._serials = itertools.count()
        self._users: dict[Span, list[int]] = {}  # in ascending order
        self._finished: dict[int, anyio.Event] = {}

    @asynccontextmanager
    async def turn(self, spans: Iterable[Span]) -> AsyncIterator[None]:
        """Enter once every earlier launch that conflicts with `spans` has left."""
        serial, distinct = next(self._serials), set(spans)
        self._finished[serial] = anyio.Event()
        for span in distinct:
            self._users.setdefault(span, []).append(serial)
        try:
            # The latest may be cancelled while it waits for others, so look again after each.
            while (blocker := self._latest_conflict(serial, distinct)) is not None:
                await self._finished[blocker].wait()
            yield
        finally:
            for span in distinct:
                users = self._users[span]
                del users[bisect_left(users, serial)]
                if not users:
                    del self._users[span]
            self._finished.pop(serial).set()

    def _latest_conflict(self, serial: int, spans: set[Span]) -> int | None:
        earlier = (
            users[bisect_left(users, serial) - 1]
            for start, end, is_written in spans
            for other, users in self._users.items()
            if other.start < end and start < other.end
            if (is_written or other.is_written) and users[0] < serial
        )
        return max(earlier, default=None)
