# cython: binding=True
"""The handle of an admitted launch. It is public, so it is compiled with its signatures."""

from __future__ import annotations

from collections.abc import Generator
from typing import TYPE_CHECKING, Any, Self

from .._describe.errors import LaunchCancelled
from . import awaiting, followers
from .op import LaunchState, Op
from .reporting import log_if_unheard

if TYPE_CHECKING:
    from .intake import Intake


class Launch:
    """An admitted launch, batch or transfer. Any number of tasks may await it.

    It holds none of the launch's arrays. Cancelling a task that awaits it stops only that wait.
    """

    __slots__ = ("__weakref__", "_intake", "_op")

    def __init__(self, op: Op, intake: Intake) -> None:
        self._op = op
        self._intake = intake

    def __del__(self) -> None:
        op = self._op
        if op.has_handle:
            op.has_handle = False
            if op.failure is not None:
                log_if_unheard(op)

    @property
    def name(self) -> str:
        return self._op.name

    @property
    def state(self) -> LaunchState:
        return self._op.state()

    @property
    def queue_time(self) -> float | None:
        """Seconds from admission until it left the queue, or `None` until then."""
        op = self._op
        if op.ticket:
            return op.handed_at - op.queued_at
        return op.settled_at - op.queued_at if op.settled else None

    @property
    def total_time(self) -> float | None:
        """Seconds from admission until its outcome was known, or `None` until then."""
        return self._op.settled_at - self._op.queued_at if self._op.settled else None

    @property
    def device_time(self) -> float | None:
        """Seconds on the device. Needs `Scheduler(timing=True)`."""
        return None if self._op.device_span is None else self._op.device_span[1]

    def cancel(self) -> bool:
        """Stop it if it is still queued, and return whether this call did."""
        self._intake.check_thread()
        error = LaunchCancelled(f"{self.name} was cancelled before it ran.")
        return self._intake.engine.failures.cancel(self._op, error)

    async def hand_off(self, stream: object) -> None:
        """Make a framework's stream wait for this launch, with no wait for it on the host."""
        await followers.hand_off(self._intake, self._op, stream)

    def __await__(self) -> Generator[Any, None, Self]:
        return self._wait().__await__()

    async def _wait(self) -> Self:
        await awaiting.outcome(self._intake, self._op)
        return self

    def __repr__(self) -> str:
        return f"<Launch {self.name} {self.state}>"
