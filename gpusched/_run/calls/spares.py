"""Results for replays to come, allocated ahead on a worker, since allocating can block."""

from __future__ import annotations

from collections import deque
from functools import partial
from typing import Any

from ..._describe.errors import GpuSchedError
from ..._graphed.arrays import ArrayMaker
from ..._graphed.recording import Recording
from ..._graphed.results import Fresh, Results
from ..._graphed.streams import current_streams
from ..aio.future import Future
from ..aio.workers import Workers

MOST_AT_ONCE = 256
MOST_STREAMS = 8  # for which one recording keeps results


def room_for_a_refill(total_memory: int, memory_limit: int | None) -> int:
    """In bytes. Refills should be large, since each one interrupts the loop."""
    room = total_memory // 2048
    return room if memory_limit is None else min(room, memory_limit // 64)


class Spares:
    """One recording's, for callers on one stream of PyTorch's and one of CuPy's.

    The memory comes from the pools of those streams. A replay that follows them may write it, and
    its caller may use and drop the result there with no further care. For the loop's thread only.
    """

    def __init__(
        self,
        results: Results,
        maker: ArrayMaker,
        workers: Workers,
        room: int,
        torch_stream: int | None,
        cupy_stream: Any,
    ) -> None:
        self._results = results
        self._maker = maker
        self._workers = workers
        self._streams = torch_stream, cupy_stream
        self._ready: deque[Fresh] = deque()
        self._refill: Future[list[Fresh]] | None = None
        self._count = 1  # in the last refill. Each doubles it, so a rare caller costs little
        self._has_failed = False  # after which each adds only one
        nbytes = sum(block.nbytes for block in results.blocks)
        self._most = max(1, min(MOST_AT_ONCE, room // max(nbytes, 1)))
        self._has_arrays = bool(results.blocks)

    def take(self) -> Fresh | None:
        """None if there is none yet. `wait` then gives one."""
        if not self._has_arrays:
            return self._results.allocate(self._maker, 1)[0]
        fresh = self._ready.popleft() if self._ready else None
        if (fresh is None or len(self._ready) < self._count) and self._refill is None:
            self._count = min(self._count + (1 if self._has_failed else self._count), self._most)
            self._refill = self._workers.start(partial(self._allocate, self._count), self._refilled)
        return fresh

    async def wait(self) -> Fresh:
        while (fresh := self.take()) is None:
            refill, count = self._refill, self._count
            assert refill is not None
            try:
                await refill.result()
            except GpuSchedError:
                have_workers_stopped = self._refill is refill
                if count == 1 or have_workers_stopped:
                    raise
        return fresh

    def _allocate(self, count: int) -> list[Fresh]:
        with current_streams(self._maker.place.device, *self._streams):
            return self._results.allocate(self._maker, count)

    def _refilled(self, made: list[Fresh], error: GpuSchedError | None) -> None:
        self._refill = None
        if error is None:
            self._ready += made
            made.clear()  # the future's waiters must not keep other callers' results
        else:  # fewer may fit
            self._count //= 4
            self._has_failed = True


def spares_for(
    recording: Recording,
    maker: ArrayMaker,
    workers: Workers,
    room: int,
    torch_stream: int | None,
    cupy_stream: Any,
) -> Spares:
    known, key = recording.spares, (torch_stream, cupy_stream and cupy_stream.ptr)
    spares: Spares | None = known.get(key)
    if spares is None:
        spares = Spares(recording.results, maker, workers, room, torch_stream, cupy_stream)
        known[key] = spares
        if len(known) > MOST_STREAMS:
            del known[next(iter(known))]
    return spares
