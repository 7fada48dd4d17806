"""How much work may be in flight.

Handed-over work is beyond the reach of priority, timeouts and cancellation, so the window is as
small as will keep the device fed between two visits of the event loop.
"""

from __future__ import annotations

from bisect import insort
from typing import Final

SMALLEST: Final = 32
VISITS_COVERED: Final = 4


class Window:
    """Counts in commands: a launch is one, and a batch is as many as it holds."""

    def __init__(self, largest: int) -> None:
        self.largest = largest
        self.smallest = min(SMALLEST, largest)
        self.size = self.smallest
        self.used = 0
        self._excess = 0  # what long batches take beyond a window's worth each
        self._plain = 0  # of priority 0, which is most work and so is spared a lookup
        self._by_priority: dict[int, int] = {}
        self._priorities: list[int] = []  # its keys, in order

    def take(self, priority: int, weight: int) -> None:
        self.used += weight
        if weight > self.smallest:
            self._excess += weight - self.smallest
        elif -weight > self.smallest:
            self._excess += weight + self.smallest
        if not priority:
            self._plain += weight
        elif priority not in self._by_priority:
            self._by_priority[priority] = weight
            insort(self._priorities, priority)
        elif left := self._by_priority[priority] + weight:
            self._by_priority[priority] = left
        else:
            del self._by_priority[priority]
            self._priorities.remove(priority)

    def give_back(self, priority: int, weight: int) -> None:
        self.take(priority, -weight)

    def has_room(self, priority: int) -> bool:
        if self.used < self.size:
            return True
        # Work of lower priority does not count against the room that is kept for this one.
        rivals = self._plain if priority <= 0 else 0
        for other in reversed(self._priorities):
            if other < priority or rivals >= self.smallest:
                break
            rivals += self._by_priority[other]
        return rivals < self.smallest and self.used - self._excess - rivals < 2 * self.largest

    def adapt(self, finished: int) -> None:
        """While work is queued: this much has finished since the event loop's last visit."""
        needed = VISITS_COVERED * finished
        self.size = min(self.largest, max(needed, self.size - finished, self.smallest))
