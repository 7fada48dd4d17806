"""Waiting, on a worker thread, for a moment when a driver call will hold up little work."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from time import perf_counter

from ..._plan.timing.stalls import LIMIT, Stalls
from ..aio.loops import Loop


class QuietMoments:
    """Loading a module or freeing pinned memory waits for every running kernel, and no thread can
    launch meanwhile. Until `start`, and after `stop`, any moment will do.
    """

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._stalls: Stalls | None = None
        self._review: Callable[[], object] = lambda: None
        self._waiting: set[threading.Event] = set()

    def start(self, stalls: Stalls, review: Callable[[], object]) -> None:
        """`review` has the engine look at the device, and act on what it finds."""
        self._stalls, self._review = stalls, review

    def stop(self) -> None:
        self._stalls = None
        for moment in self._waiting.copy():
            moment.set()

    @contextmanager
    def wait(self) -> Iterator[None]:
        """Blocks. Long work is held back until the block ends."""
        self._waiting.add(moment := threading.Event())
        stalls = self._stalls
        try:
            if stalls is not None:
                self._loop.call_from_anywhere(partial(self._ask, stalls, moment))
                moment.wait(LIMIT)  # the event loop may itself be waiting for this thread
            yield
        finally:
            self._waiting.discard(moment)
            if stalls is not None:
                self._loop.call_from_anywhere(partial(self._end, stalls, moment))

    def _ask(self, stalls: Stalls, moment: threading.Event) -> None:
        stalls.ask(moment.set, perf_counter())
        self._review()

    def _end(self, stalls: Stalls, moment: threading.Event) -> None:
        stalls.end(moment.set)
        self._review()
