"""What a submission may have to wait for: its kernel, its arrays, or room in the queue.

This module is left uncompiled, since the interpreter runs its own coroutines faster than Cython's.
"""

from __future__ import annotations

from functools import partial
from time import perf_counter
from typing import Any

import anyio
import anyio.lowlevel

from ..._describe.errors import GpuSchedError, QueueFull, QueueTimeout, shown
from ..._describe.kernel import Kernel, TritonModule
from ..._guard.arrays import Place
from ..._guard.deferred import capture, export
from ..._plan.capacity import Claim
from ..aio.loops import Loop
from ..aio.workers import Workers
from ..device.kernels import NeedsClusterCount
from ..device.loader import Loader, NeedsLoading
from ..engine.engine import Engine
from ..memory.memory import Memory
from .admission import Admission
from .batch import Batch, captured_steps
from .replays import NeedsResults
from .request import LaunchRequest
from .submission import Submission
from .transfers import NeedsDestination
from .triton import SCRATCH_DTYPE, NeedsScratch

LONGEST_TURN = 0.001
"""A task that submits without ever having to wait yields to the others this often, in seconds."""


class Waiting:
    def __init__(
        self,
        admission: Admission,
        engine: Engine,
        loader: Loader,
        memory: Memory,
        loop: Loop,
        workers: Workers,
        place: Place,
        import_stream: int,
    ) -> None:
        self._admission = admission
        self._engine = engine
        self._capacity = engine.capacity
        self._loader = loader
        self._memory = memory
        self._loop = loop
        self._workers = workers
        self._capture = partial(capture, place=place)
        self._export = partial(export, place=place, stream=import_stream)
        self._last_yield = 0.0

    async def reserve(self, submission: Submission) -> None:
        """On return it has its work and its place, and must be admitted at once."""
        if submission.deadline is None:
            return await self._reserve(submission)
        with anyio.move_on_after(submission.deadline - perf_counter()):
            return await self._reserve(submission)
        raise self._timed_out(submission)

    def _timed_out(self, submission: Submission) -> QueueTimeout:
        self._engine.reporter.count("timed_out")
        limit = "finish_within" if submission.deadline == submission.finish_by else "queue_timeout"
        return QueueTimeout(f"{_name_of(submission)} had not been admitted by its {limit}.")

    def must_pause(self, submission: Submission) -> bool:
        """Whether `submit`, having admitted it, is to `pause` before it returns."""
        op: Any = submission.op
        return bool(op.queued_at - self._last_yield > LONGEST_TURN or op.is_reading_inputs())

    async def pause(self, submission: Submission) -> None:
        op: Any = submission.op
        if op.is_reading_inputs():
            op.set_caller(caller := self._loop.new_waiter())
            await caller
            op.set_caller(None)
        else:
            await anyio.lowlevel.cancel_shielded_checkpoint()
            self._last_yield = perf_counter()

    async def _reserve(self, submission: Submission) -> None:
        if submission.work is None:
            # Current streams belong to the thread, so other tasks may change them once we suspend.
            submission.request = self._captured(submission.request)
            while (need := self._admission.compose(submission)) is not None:
                await self._meet(need, submission)
                await self._check_still_wanted(submission)
        await self._take_place(submission)

    def _captured(self, request: Any) -> Any:
        if isinstance(request, LaunchRequest) and isinstance(request.kernel, Batch):
            return captured_steps(request.kernel, request.args, self._capture)
        return request.converted(self._capture)

    async def _meet(self, need: Exception, submission: Submission) -> None:
        if isinstance(need, NeedsLoading):
            await self._loader.load(need.kernel)
        elif isinstance(need, NeedsClusterCount):
            count = self._workers.start(partial(need.kernel.count_clusters, need.config))
            need.kernel.remember_cluster_count(need.config, await count.result())
        elif isinstance(need, NeedsScratch):
            need.request.scratch = await self._memory.empty((need.nbytes,), SCRATCH_DTYPE)
        elif isinstance(need, NeedsResults):
            await self._take_place(submission)
            need.fresh = await need.spares.wait()
        elif isinstance(need, NeedsDestination):
            await self._take_place(submission)
            submission.request = await need.copy()
        else:
            submission.request = await self._workers.start(
                partial(submission.request.converted, self._export)
            ).result()

    async def _check_still_wanted(self, submission: Submission) -> None:
        # A cancellation that comes after a task has been woken is delivered only if it asks.
        await self._loop.raise_if_cancelled()
        self._engine.check_open()
        if submission.deadline is not None and submission.deadline < perf_counter():
            raise self._timed_out(submission)  # a busy loop has yet to ring its timer

    async def _take_place(self, submission: Submission) -> None:
        if self._admission.take_place(submission):
            return
        waiter = self._loop.new_waiter()
        claim = Claim(submission.priority, submission.account, submission.staged_bytes, waiter.wake)
        self._capacity.wait(claim)
        try:
            if claim.nbytes:  # it may outrank the claim that is saving up
                self._engine.enter(self._capacity.grant)
            await waiter
            await self._check_still_wanted(submission)
        except BaseException:
            self._capacity.withdraw(claim)
            self._engine.enter(self._capacity.grant)  # which passes its place on
            raise
        submission.has_place = True

    def reserve_nowait(self, submission: Submission) -> None:
        """Like `reserve`, but raise where that would wait."""
        while submission.work is None and (need := self._admission.compose(submission)):
            if isinstance(need, NeedsClusterCount):  # the validator's own bound will have to do
                need.kernel.remember_cluster_count(need.config, None)
            elif isinstance(need, NeedsLoading):
                raise _not_loaded(need.kernel)
            elif isinstance(need, NeedsScratch):
                raise self._full(submission, "its scratch memory has yet to be allocated")
            else:
                raise self._full(submission, "an array is still being computed, or has only DLPack")
        if not self._admission.take_place(submission):
            raise self._full(submission, self._why_full(submission))

    def _full(self, submission: Submission, reason: str) -> QueueFull:
        self._engine.reporter.count("turned_away")
        return QueueFull(
            f"{_name_of(submission)} would have to wait: {reason}. Use `await sched.submit(...)`."
        )

    def _why_full(self, submission: Submission) -> str:
        room = self._capacity
        if room.queued >= room.max_queued:
            return f"the queue holds its max_queued of {room.max_queued}"
        if not room.may_queue(submission.account):
            tenant = shown(submission.account.tenant)
            return f"tenant {tenant} has its max_queued_per_tenant of {room.max_per_tenant}"
        return f"host arrays in transit take {room.staged} of max_staged_bytes={room.max_staged}"


def _not_loaded(kernel: Kernel) -> GpuSchedError:
    is_triton = isinstance(kernel.module, TritonModule)
    which, args = (" for such arguments", ", *args") if is_triton else ("", "")
    return GpuSchedError(
        f"{kernel.name} is not loaded{which}, and submit_nowait cannot wait for that. "
        f"Call `await sched.load(kernel{args})` first."
    )


def _name_of(submission: Submission) -> str:
    request = submission.request
    if isinstance(request, LaunchRequest):
        return str(request.kernel._name)
    return str((submission.work or request).name)
