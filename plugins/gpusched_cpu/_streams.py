"""Streams: each is a queue, and a thread that starts when there is first work for it."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable
from queue import SimpleQueue


class Mark:
    """A point in a stream. An event stands for the mark of its latest recording."""

    def __init__(self) -> None:
        self.reached = threading.Event()
        self.time = 0.0

    def reach(self) -> None:
        self.time = time.perf_counter()
        self.reached.set()


class Stream:
    """Runs what it is given in order. That must not raise."""

    def __init__(self) -> None:
        self._queue: SimpleQueue[Callable[[], object] | None] = SimpleQueue()
        self._lock = threading.Lock()
        self._unfinished = 0
        self._started = False

    def put(self, work: Callable[[], object]) -> None:
        with self._lock:
            if not self._started:
                threading.Thread(target=self._serve, name="gpusched-cpu", daemon=True).start()
                self._started = True
            self._unfinished += 1
            self._queue.put(work)

    def mark(self) -> Mark:
        mark = Mark()
        if self._unfinished:
            self.put(mark.reach)
        else:
            mark.reach()
        return mark

    def close(self) -> None:
        """Let the thread end, once it has done what is queued."""
        self._queue.put(None)

    def _serve(self) -> None:
        while work := self._queue.get():
            work()
            del work  # an idle stream keeps nothing alive
            with self._lock:
                self._unfinished -= 1
