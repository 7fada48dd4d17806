"""The requests that go to the engine together, as one op."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._describe.spans import Span
from ..._guard.arrays import Producer
from ..aio.waiters import Waiter
from ..engine.op import Op
from ..memory.allocation import drop, keep
from .groups import Group
from .items import with_producer
from .request import Request


class MergedBatch(Waiter):
    """It is its op's caller, so the engine wakes it when that op is settled.

    It holds its requests' items until `let_go`, as a request may end while they are being read.
    """

    __slots__ = (
        "_held",
        "_on_settled",
        "cupy_streams",
        "error",
        "group",
        "is_contiguous",
        "is_replay",
        "is_typical",
        "leader",
        "op",
        "overdue",
        "producers",
        "ran",
        "requests",
        "results",
        "size",
        "started_at",
        "torch_streams",
        "wanted",
    )

    def __init__(
        self, group: Group, requests: list[Request], on_settled: Callable[[MergedBatch], object]
    ) -> None:
        Waiter.__init__(self)
        self.group = group
        self.requests = requests
        self.leader = requests[0]  # whose tenant's turn the op takes
        self.wanted = len(requests)  # how many have not ended
        self.op: Op | None = None
        self.error: BaseException | None = None  # if it has failed with no op
        self._on_settled = on_settled

        # Written by whatever runs it, which may be a thread
        self.started_at = 0.0  # once this is set, only the `overdue` requests time out
        self.ran = requests  # one for each row of the results, in order
        self.overdue: tuple[Request, ...] = ()  # left out, as a busy loop had yet to time them out
        self.size = len(requests)  # the rows that the function is given, with any padding
        self.results: Any = None
        self.is_replay = False
        self.is_typical = True  # whether its time says anything of the next one's

        self._held: list[Span] = []
        self.is_contiguous = True
        self.producers: tuple[Producer, ...] = ()
        self.torch_streams: list[int] = []  # on which its rows will be used
        self.cupy_streams: list[Any] = []
        for request in requests:
            self._take(request)

    def _take(self, request: Request) -> None:
        request.batch = self
        self._held += request.spans
        self.is_contiguous = self.is_contiguous and request.is_contiguous
        for producer in request.producers:
            self.producers = with_producer(self.producers, producer)
        if request.torch_stream is not None and request.torch_stream not in self.torch_streams:
            self.torch_streams.append(request.torch_stream)
        stream = request.cupy_stream
        if stream is not None and not (self.cupy_streams and self.cupy_streams[-1] is stream):
            self.cupy_streams = [other for other in self.cupy_streams if other.ptr != stream.ptr]
            self.cupy_streams.append(stream)
        keep(request.spans)

    def addresses(self, column: int) -> list[int]:
        """Where each request's item is."""
        addresses = []
        for request in self.requests:
            span: Span = request.spans[column]
            addresses.append(span.start)
        return addresses

    def has_host_items(self, column: int) -> bool:
        """For a column that is stacked into a `DeviceArray`."""
        for request in self.requests:  # noqa: SIM110  (it must stay in C)
            if request.items[column] is not None:
                return True
        return False

    def first_streams(self) -> tuple[int | None, Any]:
        torch_stream = self.torch_streams[0] if self.torch_streams else None
        return torch_stream, self.cupy_streams[0] if self.cupy_streams else None

    def items(self, column: int) -> list[Any]:
        items = []
        for request in self.requests:
            items.append(request.items[column])
        return items

    def wake(self) -> None:
        if not self.is_done:
            self.is_done = True
            self._on_settled(self)

    def let_go(self) -> None:
        """Neither a thread nor the device can be reading the items."""
        held, self._held = self._held, []
        drop(held)
