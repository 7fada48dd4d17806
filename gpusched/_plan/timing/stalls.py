"""Choosing the moment for a driver call that waits for every kernel, and stops all launches."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

from .horizon import Horizon

NEARLY_OVER: Final = 0.02
"""With no more than this many seconds left in flight, long work is held back to make a pause."""
PATIENCE: Final = 1.5
"""After this many seconds without a pause, long work is held back however much is in flight."""
LIMIT: Final = 3.0
"""After this many, the call goes ahead."""
PAUSE: Final = 0.02
"""The longest that work is held back for a call that has begun, which may be compiling."""


class Stalls:
    def __init__(self, horizon: Horizon) -> None:
        self._horizon = horizon
        self.count = 0  # calls that are waiting or under way
        self.holds_back = False
        self._waiting: dict[Callable[[], object], float] = {}  # since when, oldest first
        self._paused_until = 0.0

    def ask(self, go: Callable[[], object], now: float) -> None:
        """`go` will be called at a good moment. Call `end` in any case."""
        self._waiting[go] = now
        self.count += 1

    def end(self, go: Callable[[], object]) -> None:
        self._waiting.pop(go, None)
        self.count -= 1
        if not self.count:
            self.holds_back = False
            self._paused_until = 0.0

    def review(self, now: float) -> None:
        horizon = self._horizon
        self.holds_back = False
        if self._waiting:
            waited, left = now - next(iter(self._waiting.values())), horizon.longest(now)
            if left <= horizon.seconds or waited >= LIMIT:
                self._paused_until = now + PAUSE
                waiting, self._waiting = self._waiting, {}
                for go in waiting:
                    go()
            else:
                self.holds_back = left <= NEARLY_OVER or waited >= PATIENCE
                horizon.wake_by(now + min(left - horizon.seconds, NEARLY_OVER / 2))
        if now < self._paused_until:
            self.holds_back = True
            horizon.wake_by(self._paused_until)
