"""An outcome that any number of tasks and callbacks may wait for, and that none of them owns."""

from __future__ import annotations

from typing import Any, Generic, TypeVar

from ..._describe.errors import GpuSchedError, renewed
from .loops import Callback, Loop
from .waiters import Waiter

T = TypeVar("T")


class Future(Generic[T]):
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._waiters: set[Waiter] = set()
        self._callbacks: list[Callback] = []
        self.is_done = False
        self.value: T
        self.error: GpuSchedError | None = None

    def finish(self, value: Any = None, error: GpuSchedError | None = None) -> None:
        """Only the first call counts."""
        if self.is_done:
            return
        self.is_done, self.value, self.error = True, value, error
        for waiter in self._waiters:
            waiter.wake()
        while self._callbacks:
            self._loop.call_from_anywhere(self._callbacks.pop(0))

    def then(self, callback: Callback) -> None:
        """Call it on a turn of the loop after this is done, and so never inside other work."""
        if self.is_done:
            self._loop.call_from_anywhere(callback)
        else:
            self._callbacks.append(callback)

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
