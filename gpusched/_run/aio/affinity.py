"""The rule that a scheduler is used from one event loop."""

from __future__ import annotations

from collections.abc import Callable

from ..._describe.errors import GpuSchedError
from ..current import CALL, is_inside_call


class Affinity:
    def __init__(self, running_loop: Callable[[], object], place: object) -> None:
        self._running_loop = running_loop
        self._own_loop = running_loop()
        self._place = place
        self._current_call = CALL.get
        self.is_forked = False

    def check(self) -> None:
        if self._current_call() is not None:
            check_outside_calls(self._place)
        if self.is_forked or self._running_loop() is not self._own_loop:
            raise GpuSchedError(
                "This scheduler was opened before a fork. Open a new one in each process."
                if self.is_forked
                else "A scheduler may be used only from the event loop that opened it. From "
                "another thread, use BlockingScheduler.over(sched)."
            )


def check_outside_calls(place: object) -> None:
    if is_inside_call(place):
        raise GpuSchedError(
            "A scheduler cannot be used from inside one of its own calls, as it may be waiting "
            "for that call. Use gpusched.current_stream().launch, or do this after the call."
        )
