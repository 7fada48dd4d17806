"""Where a submission waits to be admitted: for its kernel, its arrays, or room in the queue."""

from __future__ import annotations

from collections.abc import Awaitable
from functools import partial
from time import perf_counter
from typing import TypeVar

import anyio

from .._describe.errors import GpuSchedError, QueueFull, QueueTimeout
from .._guard.arrays import Place
from .._guard.deferred import capture, export
from .._plan.door import Claim
from .batch import calls_in
from .calls import Call
from .composer import Composer
from .engine import Engine
from .loader import Loader, NeedsLoading
from .op import Op
from .shapes import NeedsClusterCount
from .workers import Workers

T = TypeVar("T")


class Lobby:
    """On return from either way in, the op has its place, and must be admitted at once."""

    def __init__(
        self,
        engine: Engine,
        composer: Composer,
        loader: Loader,
        workers: Workers,
        place: Place,
        import_stream: int,
    ) -> None:
        self._engine = engine
        self._door = engine.door
        self._composer = composer
        self._loader = loader
        self._workers = workers
        self._capture = partial(capture, place=place)
        self._export = partial(export, place=place, stream=import_stream)

    async def enter(self, op: Op) -> None:
        await self.by_deadline(op, self._enter(op))

    async def by_deadline(self, op: Op, wait: Awaitable[T]) -> T:
        """Wait for something that comes before the op's admission."""
        if op.deadline is None:
            return await wait
        with anyio.move_on_after(op.deadline - perf_counter()):
            return await wait
        self._engine.reporter.counts["timed_out"] += 1
        raise QueueTimeout(f"{op.name} had not been admitted by its queue_timeout.")

    async def _enter(self, op: Op) -> None:
        if op.request is not None:
            await self._compose(op)
        if not self._door.enter(op.tenant, op.staged_bytes()):
            await self._wait_for_place(op)

    async def _compose(self, op: Op) -> None:
        # Current streams belong to the thread, so other tasks may change them once we suspend.
        # The calls stay on the op, where no traceback of a timeout or cancellation holds them.
        op.request = [call.converted(self._capture) for call in calls_in(op.request)]
        while (need := self._composer.compose(op, op.request)) is not None:
            if isinstance(need, NeedsLoading):
                await self._loader.load(need.kernel)
            elif isinstance(need, NeedsClusterCount):
                job = self._workers.start(partial(need.kernel.count_clusters, need.config))
                need.kernel.remember_cluster_count(need.config, await job.result())
            else:
                export_all = partial(self._export_all, op)
                op.request = await self._workers.start(export_all).result()
            await self._check_still_wanted()

    async def _check_still_wanted(self) -> None:
        # A cancellation that comes after a task has been woken is delivered only if it asks.
        await self._engine.loop.raise_if_cancelled()
        self._engine.check_open()

    def _export_all(self, op: Op) -> list[Call]:
        return [call.converted(self._export) for call in op.request or ()]

    async def _wait_for_place(self, op: Op) -> None:
        claim = Claim(op.priority, op.tenant, op.staged_bytes())
        waiter = self._engine.at_door[claim] = self._engine.loop.new_waiter()
        self._door.wait(claim)
        try:
            if claim.nbytes:  # it may outrank the claim that is saving up
                self._engine.advance(perf_counter())
            await waiter
            await self._check_still_wanted()
        except BaseException:
            self._door.withdraw(claim)
            self._engine.advance(perf_counter())  # which passes its place on
            raise
        finally:
            del self._engine.at_door[claim]

    def enter_nowait(self, op: Op) -> None:
        while op.request is not None and (need := self._composer.compose(op, op.request)):
            if isinstance(need, NeedsClusterCount):  # the validator's own bound will have to do
                need.kernel.remember_cluster_count(need.config, None)
            elif isinstance(need, NeedsLoading):
                raise GpuSchedError(
                    f"{need.kernel.name} is not loaded, and submit_nowait cannot wait for that. "
                    "Call `await sched.load(kernel)` first."
                )
            else:
                raise self._full(op, "an array is still being computed, or has only DLPack")
        if not self._door.enter(op.tenant, op.staged_bytes()):
            raise self._full(op, self._why_full(op))

    def _full(self, op: Op, reason: str) -> QueueFull:
        self._engine.reporter.counts["turned_away"] += 1
        return QueueFull(f"{op.name} would have to wait: {reason}. Use `await sched.submit(...)`.")

    def _why_full(self, op: Op) -> str:
        door = self._door
        if door.queued >= door.max_queued:
            return f"the queue holds its max_queued of {door.max_queued}"
        if door.is_at_limit(op.tenant):
            return f"tenant {op.tenant!r} has its max_queued_per_tenant of {door.max_per_tenant}"
        return f"host arrays in transit take {door.staged} of max_staged_bytes={door.max_staged}"
