"""A GPU on a virtual clock, as measured on an H100.

Kernels get room by stream priority and then in order of arrival, and give it up as their last
blocks begin. A stream that holds work which cannot begin takes a hardware queue. While all of those
are taken, no other stream starts anything.
"""

from collections import defaultdict, deque
from dataclasses import dataclass, field

BLOCK = 40e-6
TICK = 1e-9


@dataclass(eq=False)
class Kernel:
    seconds: float  # alone on the device
    width: float = 1.0
    block: float = BLOCK  # how long its last blocks run on, with nobody waiting for them
    owner: object = None

    left: float = field(init=False)
    began: float | None = None
    ended: float | None = None
    rate: float = 0.0

    def __post_init__(self):
        self.left = self.seconds


@dataclass(eq=False)
class Entry:
    """What the pump has put on a stream for one ticket."""

    ticket: int
    kernels: deque
    waits: list  # of tickets
    not_before: float  # for a framework's stream
    start: float | None = None


class Device:
    def __init__(self, queues):
        self.queues = queues
        self.now = 0.0
        self.streams = defaultdict(deque)  # by (part, CUDA priority, handle)
        self.unfinished = set()
        self.running = {}  # kernel -> stream, in order of arrival
        self.finished = []  # (end, start, ticket)
        self.used = defaultdict(float)  # by owner
        self.idle = 0.0
        self.most_blocked = 0

    def issue(self, stream, entry):
        self.streams[stream].append(entry)
        self.unfinished.add(entry.ticket)
        self._start_what_can()

    def next_change(self):
        times = [q[0].not_before for q in self.streams.values() if q[0].not_before > self.now]
        for kernel in self.running:
            if kernel.rate:
                to_tail = kernel.left - self._tail(kernel)
                times.append(self.now + (to_tail if to_tail > TICK else kernel.left) / kernel.rate)
        return min(times, default=float("inf"))

    def run_until(self, time):
        """No further than `next_change`."""
        elapsed, self.now = time - self.now, time
        if not self.running:
            self.idle += elapsed
        for kernel, stream in list(self.running.items()):
            kernel.left -= kernel.rate * elapsed
            self.used[kernel.owner] += kernel.rate * elapsed * kernel.width
            if kernel.left <= TICK:
                self._end(kernel, stream)
        self._start_what_can()

    def _tail(self, kernel):
        # The next kernel's first blocks come in beside the last of this one's.
        return min(kernel.block, kernel.seconds / 10) / 2

    def _end(self, kernel, stream):
        kernel.ended = self.now
        del self.running[kernel]
        entry = self.streams[stream][0]
        entry.kernels.popleft()
        if not entry.kernels:
            self.streams[stream].popleft()
            self.unfinished.remove(entry.ticket)
            self.finished.append((self.now, entry.start, entry.ticket))
            if not self.streams[stream]:
                del self.streams[stream]

    def _must_wait(self, entry):
        return entry.not_before > self.now or not self.unfinished.isdisjoint(entry.waits)

    def _start_what_can(self):
        blocked = [
            stream
            for stream, entries in self.streams.items()
            if len(entries) > 1 or len(entries[0].kernels) > 1 or self._must_wait(entries[0])
        ]
        self.most_blocked = max(self.most_blocked, len(blocked))
        for stream in blocked[: self.queues] if len(blocked) >= self.queues else self.streams:
            entry = self.streams[stream][0]
            if entry.kernels[0] not in self.running and not self._must_wait(entry):
                self.running[entry.kernels[0]] = stream
                if entry.start is None:
                    entry.start = self.now

        room = defaultdict(lambda: 1.0)
        for kernel, (part, _, _) in sorted(self.running.items(), key=self._precedence):
            if kernel.left <= self._tail(kernel) + TICK:
                kernel.rate = 1.0
                continue
            taken = min(kernel.width, room[part])
            room[part] -= taken
            kernel.rate = taken / kernel.width
            if taken and kernel.began is None:
                kernel.began = self.now

    def _precedence(self, item):
        kernel, (_, priority, _) = item
        cannot_be_interrupted = kernel.began is not None and kernel.block >= kernel.seconds
        return not cannot_be_interrupted, priority
