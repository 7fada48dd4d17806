"""Keeping a pool's workers alive: each one that fails is replaced."""

from __future__ import annotations

import logging
from collections.abc import Iterator

import anyio

from .. import GpuSchedError, SchedulerClosed
from ._balancer import Balancer
from ._cluster import Cluster
from ._errors import WorkerLost
from ._messages import Parcel
from ._worker import Worker

logger = logging.getLogger("gpusched")

FIRST_PAUSE = 1.0
LONGEST_PAUSE = 30.0


class Fleet:
    """Its work is one task of its own, so no cancellation of a caller leaves an actor behind."""

    def __init__(
        self,
        cluster: Cluster,
        size: int,
        calls_per_worker: int,
        opening: Parcel,
        start_timeout: float,
        stalled_after: float | None,
    ) -> None:
        self.size = size
        self.balancer: Balancer[Worker] = Balancer(calls_per_worker)
        self.is_closing = False
        self._cluster = cluster
        self._opening = opening
        self._start_timeout = start_timeout
        self._stalled_after = stalled_after

        self._workers: dict[int, Worker] = {}
        self._never_started = set(range(size))
        self._cannot_start: set[int] = set()
        self._opening_error: GpuSchedError | None = None
        self._opened = anyio.Event()
        self._closing = anyio.Event()
        self._patience = anyio.CancelScope()
        self._ended = anyio.Event()

    async def open(self) -> None:
        """Return once every worker has started. If one cannot, end them all."""
        self._cluster.background.spawn(self._run)
        try:
            await self._opened.wait()
            if self._opening_error is not None:
                raise self._opening_error
        except BaseException:
            with anyio.CancelScope(shield=True):
                await self.close(0)
            raise

    async def close(self, grace: float | None) -> None:
        self.is_closing = True
        self.balancer.refuse(SchedulerClosed("The pool has been closed."))
        self._closing.set()
        if grace is not None:
            self._patience.deadline = min(self._patience.deadline, anyio.current_time() + grace)
        try:
            await self._ended.wait()
        except BaseException:
            self._patience.cancel()
            with anyio.CancelScope(shield=True):
                await self._ended.wait()
            raise

    async def _run(self) -> None:
        try:
            async with anyio.create_task_group() as keepers:
                for number in range(self.size):
                    keepers.start_soon(self._keep, number)
                await self._closing.wait()
                with self._patience:
                    for worker in list(self._workers.values()):
                        await worker.until_idle()
                keepers.cancel_scope.cancel()
        finally:
            self._ended.set()

    async def _keep(self, number: int) -> None:
        delays = pauses()
        while not self.is_closing:
            worker = self._workers[number] = Worker(self._cluster, self.balancer)
            try:
                if await self._start(number, worker):
                    await worker.serve(self._stalled_after)
                    logger.warning("Replacing worker %d. %s", number, worker.failure)
            finally:
                with anyio.CancelScope(shield=True):
                    await worker.stop()

            if worker.was_called:
                delays = pauses()
            else:  # it failed by itself, and so may the next
                await anyio.sleep(next(delays))

    async def _start(self, number: int, worker: Worker) -> bool:
        try:
            await worker.start(self._opening, self._start_timeout)
        except GpuSchedError as error:
            self._could_not_start(number, error)
            return False

        self._cannot_start.discard(number)
        self._never_started.discard(number)
        if not self._never_started:
            self._opened.set()
        if not self.is_closing:
            self.balancer.refusal = None
        return True

    def _could_not_start(self, number: int, error: GpuSchedError) -> None:
        if self._never_started:
            self._opening_error = self._opening_error or error
            self._opened.set()
            return

        logger.error("Worker %d could not be replaced, and will be tried again. %s", number, error)
        self._cannot_start.add(number)
        if len(self._cannot_start) == self.size and not self.is_closing:
            lost = WorkerLost(f"The pool has no worker, and is still trying to start one. {error}")
            lost.__cause__ = error
            self.balancer.refuse(lost)


def pauses() -> Iterator[float]:
    pause = FIRST_PAUSE
    while True:
        yield pause
        pause = min(2 * pause, LONGEST_PAUSE)
