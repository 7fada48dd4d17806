"""Which keys have a recording, which are warming up, and which cannot be captured."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Hashable
from typing import Generic, Protocol, TypeVar

from .._describe.errors import GpuSchedError, renewed

PLAIN_CALLS = 2
"""So many calls with a key only run. The next runs too, and is then captured."""

PLAIN_CALLS_WHEN_FULL = 16
"""The same, when a capture would evict another. A cycle of many keys must not keep capturing."""

MAX_RECORDINGS = 32
MAX_REMEMBERED = 1024  # keys that are warming up


class Sized(Protocol):
    nbytes: int


R = TypeVar("R", bound=Sized)


class GraphCache(Generic[R]):
    """Safe on any thread. Its lock is never held for long, so the event loop may take it."""

    def __init__(self, max_bytes: int) -> None:
        self._max_bytes = max_bytes
        self._lock = threading.RLock()
        self._recordings: OrderedDict[Hashable, R] = OrderedDict()  # least recently used first
        self._capturing: set[Hashable] = set()
        self._failures: OrderedDict[Hashable, GpuSchedError] = OrderedDict()
        self._calls: OrderedDict[int, int] = OrderedDict()  # by hash, so as to hold no argument
        self.nbytes = 0

    def __len__(self) -> int:
        return len(self._recordings)

    def find(self, key: Hashable) -> R | None:
        """Raises the error of an earlier capture that failed."""
        with self._lock:
            recording = self._recordings.get(key)
            if recording is not None:
                self._recordings.move_to_end(key)
            elif key in self._failures:
                raise renewed(self._failures[key])
            return recording

    def touch(self, key: Hashable, recording: R) -> bool:
        """Note a use of it, and return whether it is still the one kept under `key`."""
        with self._lock:
            is_kept = self._recordings.get(key) is recording
            if is_kept:
                self._recordings.move_to_end(key)
            return is_kept

    def claim(self, key: Hashable) -> bool:
        """Count a plain call. True means: capture it, and then `settle` the key."""
        with self._lock:
            if key in self._recordings or key in self._capturing or key in self._failures:
                return False
            earlier = self._calls.pop(hash(key), 0)
            is_full = len(self._recordings) >= MAX_RECORDINGS or self._lacks_room()
            if earlier < (PLAIN_CALLS_WHEN_FULL if is_full else PLAIN_CALLS):
                self._calls[hash(key)] = earlier + 1
                if len(self._calls) > MAX_REMEMBERED:
                    self._calls.popitem(last=False)
                return False
            self._capturing.add(key)
            return True

    def settle(self, key: Hashable, outcome: R | GpuSchedError | None) -> None:
        """With no outcome, the key warms up again."""
        with self._lock:
            self._capturing.discard(key)
            if isinstance(outcome, GpuSchedError):
                self._failures[key] = outcome
                if len(self._failures) > MAX_RECORDINGS:
                    self._failures.popitem(last=False)
            elif outcome is not None:
                self._recordings[key] = outcome
                self.nbytes += outcome.nbytes
                while len(self._recordings) > 1 and (
                    len(self._recordings) > MAX_RECORDINGS or self.nbytes > self._max_bytes
                ):
                    self.nbytes -= self._recordings.popitem(last=False)[1].nbytes

    def clear(self) -> None:
        with self._lock:
            self._recordings.clear()
            self._failures.clear()
            self.nbytes = 0

    def _lacks_room(self) -> bool:
        """For one more of the usual size."""
        count = len(self._recordings)
        return count > 0 and self.nbytes + self.nbytes // count > self._max_bytes
