"""The rule that a scheduler is used from one event loop."""

from __future__ import annotations

from collections.abc import Callable

from ..._describe.errors import GpuSchedError


class Affinity:
    def __init__(self, running_loop: Callable[[], object]) -> None:
        self._running_loop = running_loop
        self._own_loop = running_loop()
        self.is_forked = False

    def check(self) -> None:
        if self.is_forked or self._running_loop() is not self._own_loop:
            raise GpuSchedError(
                "This scheduler was opened before a fork. Open a new one in each process."
                if self.is_forked
                else "A scheduler may be used only from the event loop that opened it. From "
                "another thread, go through anyio.from_thread.run() or "
                "asyncio.run_coroutine_threadsafe()."
            )
