"""The native pump, with its result codes turned into errors."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from cuda.bindings import driver

from gpusched import GpuSchedError

from . import _native
from ._calls import STICKY_CODES, check, translate
from ._devices import OLDEST_DRIVER


def _entry_point(name: str) -> int:
    # The version fixes each function's signature, whatever the driver's own version.
    return int(check(driver.cuGetProcAddress(name.encode(), OLDEST_DRIVER, 0))[0])


def context_reader() -> Callable[[], int]:
    """A quick way to read the calling thread's current context."""
    return partial(_native.current_context, _entry_point("cuCtxGetCurrent"))


def capture_reader() -> Callable[[int], tuple[int, int]]:
    """`cuStreamIsCapturing`, with no handoff of the GIL, which a busy thread keeps for 5 ms."""
    return partial(_native.capture_status, _entry_point("cuStreamIsCapturing"))


class NativePump:
    name = "native"
    launches_graphs = True

    def __init__(self, context: int, *, timing: bool, folding: bool) -> None:
        self._pump = pump = _native.Pump(_entry_point, context, STICKY_CODES, timing, folding)
        self.copies_rows = bool(_entry_point("cuMemcpy2DAsync"))
        # Bound here, so that a launch passes through no Python frame.
        self.submit = self.submit_timed = pump.submit
        self.watch_timed = pump.watch_timed
        self.follow = pump.follow
        self.times = pump.times
        self.spin = pump.spin
        self.signal = pump.signal
        self.watch = pump.watch
        self.poll = pump.poll
        self.device_time = pump.device_time
        self.resume = pump.resume
        self.fileno = pump.fileno
        self.rest = pump.rest
        self.close = pump.close

    def failure(self) -> tuple[int, GpuSchedError] | None:
        if (failure := self._pump.failure()) is None:
            return None
        ticket, code, fatal = failure
        return ticket, translate(code, fatal=fatal)
