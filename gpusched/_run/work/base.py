"""What the engine needs of any kind of work."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..._describe.access import READ
from ..._describe.events import LaunchEvent
from ..._describe.spans import Span
from ..._guard.arrays import ArrayView, Producer
from ..._plan.dispatch.estimates import Estimate
from ...backend import Pump
from ..memory.allocation import drop, hold
from ..memory.host_bytes import BYTE
from ..memory.snapshots import Snapshots
from .forecasts import Forecasts


class Work:
    """Something for the device to do. It holds all that it uses, from its making until `let_go`.

    Compiled, the garbage collector does not see those holds, so `let_go` must always be called.
    """

    __slots__ = (
        "gate",
        "is_call",
        "is_cooperative",
        "is_divisible",
        "is_eager",
        "may_overlap",
        "name",
        "producers",
        "result",
        "spans",
        "uses_stream",
        "weight",
    )

    def init_work(self, name: str, spans: Sequence[Span], producers: Sequence[Producer]) -> None:
        hold(spans)
        self.name = name
        self.spans = spans
        self.producers = producers
        self.weight = 1  # how many commands it puts on its stream
        self.uses_stream = True
        self.is_cooperative = False
        self.is_call = False
        # It waits on the host for these spans' earlier users and, if True, for its `after`.
        self.gate: tuple[Sequence[Span], bool] | None = None
        self.is_divisible = False  # its commands may be issued a few at a time
        self.is_eager = False  # it is handed over early, to wait for its predecessors on the device
        self.may_overlap = False  # it can begin before its one predecessor ends
        self.result: object = None  # for its caller, if it succeeds

    def estimate(self, forecasts: Forecasts, part: int) -> Estimate:
        """Its time in this part of the device. Asked only of work that `uses_stream`."""
        return forecasts.of_library_code(self.name, None, part)

    def issue(self, pump: Pump, stream: int, waits: Sequence[int], overlaps: bool) -> int:
        """Give it to the pump, and return its ticket."""
        raise NotImplementedError

    def revoke(self) -> bool:
        """Make sure that queued work will not begin by itself. False means that it just has."""
        return True

    def written(self) -> list[ArrayView]:
        """What the device's part may have changed."""
        spans = [span for span in self.spans if span.access != READ]
        return [ArrayView(span.start, (span.end - span.start,), BYTE, None) for span in spans]

    def let_go(self) -> None:
        spans, self.spans = self.spans, ()
        self.producers = ()
        self.result = None
        drop(spans)


class StagedWork(Work):
    """Work with a step on the host before the device's part and, if it has `outputs`, one after.

    A step is first tried on the loop's thread with `may_wait` false. It then returns False, rather
    than do anything slow, and is called again on a worker.
    """

    __slots__ = ("inputs", "needed_inputs", "outputs", "staged_bytes")

    inputs: Sequence[Span]  # the host memory that `before` reads
    needed_inputs: Sequence[Span]  # and the part of it whose contents matter
    outputs: Sequence[Span]  # the host memory that `after` writes
    staged_bytes: int

    def snapshot(self, snapshots: Snapshots, has_writer: Callable[[int, int], bool]) -> None:
        """Copy the inputs now, for a caller who cannot wait for `before`."""
        raise NotImplementedError

    def before(self, may_wait: bool) -> bool:
        raise NotImplementedError

    def drop_snapshots(self) -> None:
        """Called on the loop's thread, once `before` is over."""
        raise NotImplementedError

    def after(self, may_wait: bool) -> bool:
        raise NotImplementedError

    def copied_back(self) -> list[ArrayView]:
        """What `after` has written."""
        raise NotImplementedError

    def forbid_writing(self) -> None:
        """Once this returns, no host array is written."""
        raise NotImplementedError

    def event_watches(self) -> list[tuple[LaunchEvent, Work]]:
        """Each launch event that it fires, with work that finishes when it has."""
        return []
