"""What a call's function sees of its stream."""

from __future__ import annotations

from collections.abc import Sequence

from ..._describe.attributes import LaunchAttributes
from ..._describe.dimensions import Dimensions
from ..._describe.errors import GpuSchedError
from ..._describe.kernel import Kernel
from ..current import running_call
from .running import RunningCall


class CallStream:
    """The stream of a running call. `int()` gives its handle."""

    __slots__ = ("_call",)

    def __init__(self, call: RunningCall) -> None:
        self._call = call

    def launch(
        self,
        kernel: Kernel,
        /,
        *args: object,
        grid: Dimensions | None = None,
        block: Dimensions | None = None,
        total_threads: Dimensions | None = None,
        shared_bytes: int | None = None,
        attrs: LaunchAttributes | None = None,
        touches: Sequence[object] = (),
    ) -> None:
        """Check a launch, and queue it behind what the function has queued so far."""
        call = self._call
        if running_call() is not call:
            raise GpuSchedError(
                "This stream's call has ended, or is on another thread. Use "
                "gpusched.current_stream() inside the function that sched.call runs."
            )
        call.launch(call, kernel, args, grid, block, total_threads, shared_bytes, attrs, touches)

    def __int__(self) -> int:
        return self._call.stream

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self._call.stream

    def __repr__(self) -> str:
        return f"<gpusched stream {int(self):#x}>"


def current_stream() -> CallStream:
    """The stream of the call that this function is running in."""
    call = running_call()
    if call is None:
        raise GpuSchedError(
            "current_stream() works only inside a function that sched.call or sched.submit_call is "
            "running, on that function's thread. Elsewhere, use `await sched.launch(...)`."
        )
    return CallStream(call)
