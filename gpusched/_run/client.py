"""The engine as callers and their handles use it: from its own loop only, and with waits."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import anyio.lowlevel

from .._describe.access import READ, READWRITE
from .._describe.errors import GpuSchedError, UnsupportedFeature
from .._describe.info import MemoryKind
from .._describe.spans import Span, new_span
from .._guard.arrays import Place, Producer, check_producer, named_stream
from .aio.affinity import Affinity
from .aio.future import wait_among
from .aio.loops import Loop
from .engine.engine import Engine
from .engine.op import INTERNAL, Op
from .work.base import Work
from .work.markers import HostFill, Signal


class Client:
    def __init__(self, engine: Engine, loop: Loop, place: Place) -> None:
        self.engine = engine
        self._loop = loop
        self._place = place
        self.affinity = Affinity(loop.running, place)
        self.check_thread = self.affinity.check
        self.is_closed = False
        # Once there is a `BlockingScheduler`, this runs a function on the loop for another thread.
        self.run_on_loop: Callable[[Callable[[], int | None]], int | None] | None = None
        self._handed_to: dict[Any, set[int]] = {}  # the streams that wait for each running op

    def check_open(self) -> None:
        self.check_thread()
        self.engine.check_open()

    def producer(self, stream: object, what: str) -> Producer:
        """A stream that the caller names."""
        producer = named_stream(stream)
        if not self._place.is_gpu:
            raise UnsupportedFeature(
                f"{what} names a CUDA stream, which the {self._place.backend_name} backend cannot "
                'use. Leave it out, or use Scheduler(backend="gpu").'
            )
        check_producer(producer, self._place, what)
        return producer

    def cancel(self, op: Op) -> bool:
        self.check_thread()
        return self.engine.cancel(op)

    async def outcome(self, op: Op) -> None:
        if op.is_settled():
            await anyio.lowlevel.checkpoint()
        else:
            self.check_thread()
            await wait_among(op.waiter_set(), self._loop)
        if op.failure is not None:
            raise self.engine.error_of(op)

    def check_written(self, start: int, end: int, stream: int | None = None) -> int | None:
        """Raise unless another library may read this range on `stream` or, if None, on some stream.

        Return that stream, if it is one to which unfinished work was handed off.
        """
        if not self.is_closed:
            if self.run_on_loop is not None and threading.current_thread() is not self._loop.thread:
                return self.run_on_loop(partial(self.check_written, start, end, stream))
            self.check_thread()
        graph, ready_on = self.engine.graph, None
        if start < end and (writers := graph.hazards.writers(start, end)):
            streams = set.intersection(*(set(self._handed_to.get(op, ())) for op in writers))
            ready_on = next((handle for handle in streams if stream in (None, handle)), None)
            if ready_on is None:
                raise BufferError(
                    "A launch that writes this array has not finished. Await it before giving the "
                    "array to another library, or hand it off to the stream that will use it."
                )
        failure = graph.spoils.find([new_span(start, end, READ, None)], graph.serial + 1)
        if failure is not None:
            failure.tell(graph.serial)
            raise BufferError(f"This array was never written: {failure.error}") from failure.error
        return ready_on

    # Markers

    async def hand_off(self, op: Op, stream: object) -> None:
        self.check_open()
        consumer = self.producer(stream, "hand_off")
        await self.outcome_of_marker(self.follow(op, Signal(consumer)), op)
        self._handed_to = {o: to for o, to in self._handed_to.items() if not o.is_settled()}
        self._handed_to.setdefault(op, set()).add(consumer[0])

    def await_fills(self, inputs: Sequence[Span], stream: Producer, priority: int) -> None:
        """Hold back staging until `stream` is done, since it may be copying into pinned memory."""
        spans = [
            new_span(span.start, span.end, READWRITE, span.owner)
            for span in inputs
            if self._place.pointer_info(span.start).kind is not MemoryKind.UNREGISTERED
        ]
        if spans:
            account = self.engine.accounts.open(None)
            fill = HostFill(spans, stream)
            self.engine.admit(fill, priority, None, account, (), None, INTERNAL, None)

    def follow(self, leader: Op, marker: Work) -> Op:
        account = self.engine.accounts.open(None)
        return self.engine.admit(
            marker, leader.priority, None, account, (leader,), None, INTERNAL, None
        )

    async def outcome_of_marker(self, marker: Op, leader: Op) -> None:
        """The leader's own error says more than that the marker depended on it."""
        try:
            await self.outcome(marker)
        except GpuSchedError:
            if leader.failure is None:
                raise
        if leader.failure is not None:
            raise self.engine.error_of(leader)


class Firing:
    """What a `LaunchEvent` stands for: one launch's recording of one backend event."""

    def __init__(self, client: Client, op: Op, watch: Work) -> None:
        self._client = client
        self._op = op
        self._watch = client.follow(op, watch)

    @property
    def fired(self) -> bool:
        return self._watch.is_settled() and self._watch.failure is None and self._op.failure is None

    async def wait(self) -> None:
        await self._client.outcome_of_marker(self._watch, self._op)
