"""Work of our own that goes with a user's, and runs nothing."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from ..._describe.spans import Span
from ..._guard.arrays import Producer
from ...backend import Pump
from .base import Work


class Marker(Work):
    __slots__ = ()

    def __init__(self, producers: Sequence[Producer] = ()) -> None:
        self.init_work("the wait", (), producers)
        self.uses_stream = False


class Signal(Marker):
    """Makes a framework's stream wait. It is done once that wait is queued."""

    __slots__ = ()

    def __init__(self, stream: Producer) -> None:
        super().__init__([stream])

    def issue(self, pump: Pump, stream: int, waits: Sequence[int], overlaps: bool) -> int:
        return pump.signal(self.producers[0][0], waits)


class EventWatch(Marker):
    """Done when an event, which the launch that it follows records, is complete."""

    __slots__ = ("_event",)

    def __init__(self, event: Callable[[], int]) -> None:
        """That launch has no event until it is about to run, so `event` is asked only then."""
        super().__init__()
        self._event = event

    def issue(self, pump: Pump, stream: int, waits: Sequence[int], overlaps: bool) -> int:
        return pump.watch(self._event())


class HostFill(Work):
    """Stands for a framework's stream as a writer of pinned memory, for staging to wait for."""

    __slots__ = ()

    def __init__(self, spans: Sequence[Span], stream: Producer) -> None:
        self.init_work("the wait", spans, [stream])

    def issue(self, pump: Pump, stream: int, waits: Sequence[int], overlaps: bool) -> int:
        return pump.submit(stream, [], waits, self.producers)
