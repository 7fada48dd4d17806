"""`wait_for`: waiting for a framework's stream or event."""

from __future__ import annotations

from functools import partial
from typing import Any

from .._describe.errors import ArgumentError, GpuSchedError, UnsupportedFeature, ValidationCode
from .._guard.arrays import Place
from ..backend import Pump
from ..backend._pump import MeasuringPump
from .aio.future import Future
from .aio.loops import Loop
from .client import Client
from .engine.tickets import SideTickets

MOST_WATCHED = 1024
"""The pump looks at each until it is over, even if its caller has left. More wait for a place."""


class ForeignWaits:
    def __init__(
        self,
        client: Client,
        tickets: SideTickets,
        pump: Pump,
        loop: Loop,
        place: Place,
        stream: int,
    ) -> None:
        """`stream` is one of ours that may be held up."""
        self._client = client
        self._tickets = tickets
        self._pump = pump
        self._loop = loop
        self._place = place
        self._stream = stream
        self._watched: dict[Future[None], object] = {}  # each with what must stay alive
        self._vacancy: Future[None] = Future(loop)

    async def wait_for(self, awaited: object) -> None:
        await self._loop.raise_if_cancelled()
        self._client.check_open()
        if (event := _event_handle(awaited)) is None:
            ask = partial(self._follow, [self._stream_of(awaited)])
        elif not self._place.is_gpu:
            raise UnsupportedFeature(
                f"wait_for names a CUDA event, which the {self._place.backend_name} backend cannot "
                'use. Use Scheduler(backend="gpu").'
            )
        else:  # an event that has never been recorded may have no handle yet
            ask = partial(self._pump.watch, event) if event else partial(self._follow, [])

        while len(self._watched) >= MOST_WATCHED:
            await self._vacancy.result()
            self._client.check_open()
        over: Future[None] = Future(self._loop)
        self._watched[over] = awaited
        self._client.engine.enter(lambda: self._tickets.expect(ask(), partial(self._end, over)))
        await over.result()

    def fail_all(self, error: GpuSchedError) -> None:
        for future in self._vacancy, *self._watched:
            future.finish(None, error)

    def _stream_of(self, awaited: object) -> tuple[int, object]:
        try:
            return self._client.producer(awaited, "wait_for")
        except ArgumentError as error:
            if error.requested is not None:  # it is a stream, but one that cannot be followed
                raise
            raise ArgumentError(
                f"wait_for takes a CUDA stream or event, not {type(awaited).__name__}. A Launch is "
                "awaited by itself.",
                code=ValidationCode.STREAM,
            ) from None

    def _follow(self, producers: list[tuple[int, object]]) -> int:
        if isinstance(self._pump, MeasuringPump):
            return self._pump.follow(producers)
        return self._pump.submit(self._stream, (), (), producers)

    def _end(self, over: Future[None], refusal: GpuSchedError | None) -> None:
        del self._watched[over]
        over.finish(None, refusal)
        self._vacancy.finish()
        self._vacancy = Future(self._loop)


def _event_handle(awaited: Any) -> int | None:
    """None if it is no event. No protocol names one, so this goes by the libraries' attributes."""
    names = [cls.__name__ for cls in type(awaited).__mro__]
    if "CUevent" in names or "cudaEvent_t" in names:
        return int(awaited)
    if any("Event" in name for name in names):
        for attribute in "cuda_event", "event_id", "ptr", "handle":
            if (handle := getattr(awaited, attribute, None)) is not None:
                return int(handle)
    return None
