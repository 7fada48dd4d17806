"""The streams that calls run on."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Hashable, Iterable, Sequence

from ..._describe.errors import GpuSchedError
from ..._guard.arrays import Producer
from ...backend import Backend
from ..device.layout import create_stream, partition_of


class LibraryStream:
    """A stream that frameworks have seen. On a real GPU it lasts as long as the process.

    They keep its handle in their pools, workspaces and autograd graphs, and may use it at any
    later time. So it is not destroyed when its scheduler closes, but passed on to the next.
    """

    def __init__(self, handle: int, kind: Hashable) -> None:
        self.handle = handle
        self.kind = kind
        self.wake: Callable[[], object] | None = None  # the thread that has it, to `catch_up`
        self._dropped: deque[tuple[Producer, object]] = deque()
        self._unfollowed: dict[int, object] = {}

    def free_after(self, user: Producer, memory: object) -> None:
        """Return `memory` to this stream's pool, but not for use before `user`'s present work.

        Called by finalizers, on any thread.
        """
        if (wake := self.wake) is None:  # nobody can allocate from the pool before catching up
            self._unfollowed[user[0]] = user[1]
            return
        self._dropped.append((user, memory))
        if len(self._dropped) == 1:
            wake()

    def catch_up(self, backend: Backend, event: int) -> None:
        while self._dropped or self._unfollowed:
            dropped = [self._dropped.popleft() for _ in range(len(self._dropped))]
            users = [self._unfollowed.popitem() for _ in range(len(self._unfollowed))]
            users += dict(user for user, _ in dropped).items()
            # What a capturing stream is given now is only noted down, and so uses no memory yet.
            self.follow(backend, event, [u for u in users if not backend.is_capturing(u[0])])

    def follow(self, backend: Backend, event: int, producers: Iterable[Producer]) -> None:
        follow(backend, event, self.handle, producers)

    def disown(self) -> None:
        self.wake = None
        while self._dropped:
            self.free_after(*self._dropped.popleft())


def follow(backend: Backend, event: int, stream: int, producers: Iterable[Producer]) -> None:
    """Make `stream` wait for what the other streams hold now. `event` is for scratch."""
    for producer, _ in producers:
        if producer == stream:
            continue
        if backend.is_capturing(producer):
            raise GpuSchedError("A stream that it must follow is being captured in a graph.")
        backend.record(producer, event)
        backend.wait(stream, event)


_lock = threading.Lock()
_spare: dict[Hashable, list[LibraryStream]] = {}


def take_stream(
    backend: Backend, sizes: Sequence[int], part: int, priority: int, sync_policy: str | None
) -> LibraryStream:
    """For a part of a device whose partitions have these sizes. Blocks."""
    # A backend whose faults outlive it works in a context that does too.
    is_lasting = backend.runs_calls and backend.fault_domain is not None
    device = backend.name, backend.fault_domain, tuple(sizes)
    kind = (device, part, priority, sync_policy) if is_lasting else None
    with _lock:
        if _spare.get(kind):
            return _spare[kind].pop()
    return LibraryStream(
        create_stream(backend, partition_of(part, sizes), priority, sync_policy), kind
    )


def give_back_stream(backend: Backend, stream: LibraryStream) -> None:
    """It has no unfinished work. Blocks."""
    stream.disown()
    if stream.kind is None:
        backend.destroy_stream(stream.handle)
        return
    with _lock:
        _spare.setdefault(stream.kind, []).append(stream)
