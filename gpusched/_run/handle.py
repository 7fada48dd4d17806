# cython: binding=True
"""The handle of an admitted launch. It is public, so it is compiled with its signatures."""

from __future__ import annotations

from collections.abc import Generator
from typing import Any, Self

from .._describe.errors import GpuSchedError
from .._describe.states import LaunchState
from .client import Client
from .engine.op import Op
from .engine.reporting import log_if_unheard
from .work.call import Call


class Launch:
    """An admitted launch, batch or transfer. Any number of tasks may await it.

    It holds none of the launch's arrays. Cancelling a task that awaits it stops only that wait.
    """

    __slots__ = ("__weakref__", "_client", "_op")

    def __init__(self, op: Op, client: Client) -> None:
        self._op = op
        self._client = client

    def __del__(self) -> None:
        if self._op.forget() and self._op.failure is not None:
            log_if_unheard(self._op)

    @property
    def name(self) -> str:
        return self._op.name

    @property
    def state(self) -> LaunchState:
        state, work = self._op.state, self._op.work
        # A call's thread may have reached it before the loop has heard so.
        has_begun = state is LaunchState.QUEUED and isinstance(work, Call) and work.has_begun()
        return LaunchState.RUNNING if has_begun else state

    @property
    def queue_time(self) -> float | None:
        """Seconds from admission until it left the queue, or `None` until then."""
        op = self._op
        if op.handed_at:
            return op.handed_at - op.queued_at
        return op.settled_at - op.queued_at if op.is_settled() else None

    @property
    def total_time(self) -> float | None:
        """Seconds from admission until its outcome was known, or `None` until then."""
        return self._op.settled_at - self._op.queued_at if self._op.is_settled() else None

    @property
    def device_time(self) -> float | None:
        """Seconds on the device. Needs `Scheduler(timing=True)`."""
        return None if self._op.device_span is None else self._op.device_span[1]

    @property
    def result(self) -> Any:
        """What a call returned, and `None` for other work. It raises unless the state is "done"."""
        if self._op.failure is not None:
            raise self._client.engine.error_of(self._op)
        if not self._op.is_settled():
            raise GpuSchedError(
                f"{self.name} is {self.state}, and has no result yet. Await it first."
            )
        return self._op.result

    def cancel(self) -> bool:
        """Stop it if it is still queued, and return whether this call did."""
        return self._client.cancel(self._op)

    async def hand_off(self, stream: object) -> None:
        """Make a framework's stream wait for this launch, with no wait for it on the host."""
        await self._client.hand_off(self._op, stream)

    def __await__(self) -> Generator[Any, None, Self]:
        return self._wait().__await__()

    async def _wait(self) -> Self:
        await self._client.outcome(self._op)
        return self

    def __repr__(self) -> str:
        return f"<Launch {self.name} {self.state}>"


def new_handle(op: Op, client: Client) -> Launch:
    """Compiled, this is a C call where a constructor is a Python one."""
    handle = Launch.__new__(Launch)
    handle._op = op
    handle._client = client
    return handle
