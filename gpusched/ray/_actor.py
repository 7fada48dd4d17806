"""What runs in a worker's process."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Callable
from typing import Any

import anyio
from numpy.typing import NDArray

from .. import ArgumentError, GpuSchedError, Kernel, LaunchCancelled, Scheduler, ValidationCode
from . import _messages as messages
from ._arguments import Packed, Parameter
from ._messages import Parcel, Raised, Reply

SHORTEST_WATCH = 0.05
MOST_STRAY_CANCELLATIONS = 20_000  # more than a worker can have calls


class GpuschedWorker:
    """The actor, under the name that Ray's tools show. Ray runs all its methods on one loop."""

    def __init__(self) -> None:
        self._sched: Scheduler
        self._running: dict[int, anyio.CancelScope] = {}
        self._stray_cancellations: dict[int, None] = {}

    async def open(self, request: Parcel) -> Reply:
        try:
            make_scheduler, args = messages.open_request(request)
            self._sched = await make_scheduler(*args).__aenter__()
        except Exception as error:
            return Reply(Raised.of(error), None)
        return Reply(Parcel.of(None), None)

    async def call(self, serial: int, request: Parcel) -> Reply:
        outcome: Parcel | Raised | None = None
        if serial not in self._stray_cancellations:
            scope = self._running[serial] = anyio.CancelScope()
            try:
                with scope:
                    job, args = messages.open_request(request)
                    outcome = messages.result(await _run(job, self._sched, args))
            except Exception as error:
                outcome = Raised.of(error)
            finally:
                del self._running[serial]
        if outcome is None:
            outcome = Raised.of(LaunchCancelled("The call was cancelled."))
        return Reply(outcome, self._ailment(None))

    async def cancel(self, serial: int) -> None:
        """In place of `ray.cancel`, which can miss a call that is just about to start."""
        if serial in self._running:
            self._running[serial].cancel()
            return
        # Either the call is over, or this has overtaken it.
        strays = self._stray_cancellations
        strays[serial] = None
        if len(strays) > MOST_STRAY_CANCELLATIONS:
            del strays[next(iter(strays))]

    async def watch(self, stalled_after: float | None) -> GpuSchedError:
        """Answer only when this worker must be replaced. Should it die, Ray answers instead."""
        interval = None if stalled_after is None else max(stalled_after / 4, SHORTEST_WATCH)
        while (ailment := self._ailment(stalled_after)) is None:
            try:
                with anyio.move_on_after(interval):
                    return await self._sched.wait_broken()
            except GpuSchedError as closed:
                return closed
        return ailment

    async def close(self) -> None:
        await self._sched.aclose(grace=0)

    def _ailment(self, stalled_after: float | None) -> GpuSchedError | None:
        try:
            self._sched.check_health(stalled_after)
        except GpuSchedError as error:
            return error
        return None


async def _run(job: Callable[..., Awaitable[Any]], sched: Scheduler, args: Any) -> Any:
    try:
        running = job(sched, *args)
        if inspect.isawaitable(running):
            return await running
    except (SystemExit, KeyboardInterrupt) as error:  # either would stop the other calls' loop
        raise GpuSchedError(f"The job raised {messages.described(error)}.") from error
    raise ArgumentError(
        f"The job returned a {type(running).__name__}, which cannot be awaited. Write it as "
        "`async def job(sched, ...)`.",
        code=ValidationCode.ARGUMENT_TYPE,
    )


# The pool's own jobs


async def parameters_of(sched: Scheduler, kernel: Kernel) -> tuple[Parameter, ...]:
    info = await sched.load(kernel)
    return tuple(Parameter(each.takes_arrays, each.is_const) for each in info.parameters)


async def launch(
    sched: Scheduler, kernel: Kernel, packed: Packed, options: dict[str, Any]
) -> list[NDArray[Any]]:
    args, written = packed.unpack()
    await sched.launch(kernel, *args, **options)
    return written
