"""Blocking calls, made on worker threads on behalf of the scheduler rather than of any caller."""

from __future__ import annotations

import contextlib
import traceback
from collections.abc import Callable
from typing import Any, Generic, TypeVar

import anyio
import anyio.to_thread

from .._describe.errors import GpuSchedError, renewed, translated
from .loops import Loop
from .waiters import Waiter

T = TypeVar("T")

THREADS = 16
COMPILER_THREADS = 4


class Job(Generic[T]):
    """A call in progress. Any number of tasks may wait for it, and none of them owns it."""

    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._waiters: set[Waiter] = set()
        self.is_done = False
        self.value: T
        self.error: GpuSchedError | None = None

    def finish(self, value: Any, error: GpuSchedError | None = None) -> None:
        if not self.is_done:
            self.is_done, self.value, self.error = True, value, error
            for waiter in self._waiters:
                waiter.wake()

    async def result(self) -> T:
        if not self.is_done:
            try:
                await wait_among(self._waiters, self._loop)
            except BaseException:
                del self  # or a traceback that is kept would keep the result
                raise
        if self.error is not None:
            raise renewed(self.error)
        return self.value


async def wait_among(waiters: set[Waiter], loop: Loop) -> None:
    waiter = loop.new_waiter()
    waiters.add(waiter)
    try:
        await waiter
    finally:
        waiters.discard(waiter)


class Workers:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        # Limits of our own, so that we neither starve the application's threads nor wait on them.
        self._limiter = anyio.CapacityLimiter(THREADS)
        self._compiler_limiter = anyio.CapacityLimiter(COMPILER_THREADS)
        self._jobs: set[Job[Any]] = set()
        self._running: set[Job[Any]] = set()
        self.attached: Callable[[], contextlib.AbstractContextManager[object]]
        self.attached = contextlib.nullcontext
        self.on_error: Callable[[GpuSchedError], None] = lambda error: None

    def start(
        self,
        work: Callable[[], T],
        then: Callable[[T, GpuSchedError | None], None] | None = None,
        *,
        compiles: bool = False,
    ) -> Job[T]:
        """Call `work` on a thread, and then `then` on the loop, before any waiter wakes."""
        job: Job[T] = Job(self._loop)
        returned: Job[None] = Job(self._loop)
        limiter = self._compiler_limiter if compiles else self._limiter
        # An idle thread may remember its last function and result, so they go by way of lists.
        inputs, outputs = [work], list[tuple[Any, GpuSchedError | None]]()

        def call() -> None:
            try:
                with self.attached():
                    outputs.append((inputs.pop()(), None))
            except Exception as error:
                traceback.clear_frames(error.__traceback__)
                outputs.append((None, translated(error)))

        async def supervise() -> None:
            try:
                await anyio.to_thread.run_sync(call, abandon_on_cancel=True, limiter=limiter)
            except RuntimeError as refusal:  # the process may start no more threads
                inputs.clear()
                outputs.append((None, translated(refusal)))
            value, error = outputs.pop()
            self._jobs.discard(job)
            self._running.discard(returned)
            returned.finish(None)
            if error is not None:
                self.on_error(error)
            if then is not None:
                then(value, error)
            job.finish(value, error)

        self._jobs.add(job)
        self._running.add(returned)
        self._loop.spawn(supervise)
        return job

    def turn_waiters_away(self, error: GpuSchedError) -> None:
        """Give every waiter `error` now. The calls themselves cannot be interrupted."""
        for job in self._jobs:
            job.finish(None, error)

    @property
    def is_idle(self) -> bool:
        return not self._running

    async def wait_until_idle(self) -> None:
        while self._running:
            await next(iter(self._running)).result()
