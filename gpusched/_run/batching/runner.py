"""Making the work of a batch."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from ..._describe.access import Marked, read
from ..._describe.errors import ArgumentError, ValidationCode
from ..._graphed.wrapper import invocation_of
from ..._guard.views import Producer, producer_of
from ..session import Session
from ..submit.calls import CallRequest
from ..work.base import Work
from ..work.call import Call, CallerState
from .batch import MergedBatch
from .calling import ThreadRun
from .graphs import BatchGraphs
from .items import with_producer
from .replaying import BatchReplay


class Runner:
    def __init__(
        self,
        session: Session,
        function: Callable[..., Any],
        max_size: int,
        to_host: bool,
        touches: Sequence[object],
    ) -> None:
        """Made in the task that calls `batched`, whose streams and context variables it takes."""
        self._session = session
        self._function = function
        self._max_size = max_size
        self._to_host = to_host
        if isinstance(touches, tuple | list):
            touches = [array if isinstance(array, Marked) else read(array) for array in touches]
        request = CallRequest(function, (), touches, session.place, session.backend.runs_calls)
        model = request.compose()
        if not isinstance(model, Call):
            raise ArgumentError(
                "batched: an array in touches is still being computed, or has only DLPack. Move "
                "it with sched.to_device().",
                code=ValidationCode.ARRAY_MEMORY,
            )
        invocation = invocation_of(function, ())
        self.name = model.name if invocation is None else invocation.graphed.name
        self._context = model.caller.context
        self._kind, self._gate, self._declared = model.kind, model.gate, model.declared
        self._spans, self._producers = tuple(model.spans), tuple(model.producers)
        model.let_go()

        is_graphed = invocation is not None
        self._graphs = BatchGraphs(session, self.name, function, to_host) if is_graphed else None

    def size_for(self, count: int) -> int:
        """A graph is for one size, so a graphed function is given only a few."""
        return count if self._graphs is None else min(1 << (count - 1).bit_length(), self._max_size)

    def work_for(self, batch: MergedBatch) -> Work:
        """It lets go of the batch when it is let go itself."""
        producers, graphs = self._producers_of(batch), self._graphs
        batch.size = self.size_for(len(batch.requests))
        if graphs is None:
            return self._call(batch, self._function, 0, producers)
        key = graphs.key_of(batch)
        recording = graphs.for_pump(key)
        if recording is None:
            return self._call(batch, partial(graphs.run, key, batch), batch.size, producers)
        batch.is_replay = True
        return BatchReplay(
            self._session, graphs, recording, batch, self._spans, producers, self._to_host
        )

    def _producers_of(self, batch: MergedBatch) -> tuple[Producer, ...]:
        producers = batch.producers
        for producer in self._producers:
            producers = with_producer(producers, producer)
        for handle in batch.torch_streams:
            producers = with_producer(producers, producer_of(handle, None))
        for stream in batch.cupy_streams:
            producers = with_producer(producers, producer_of(stream.ptr, stream))
        return producers

    def _call(
        self,
        batch: MergedBatch,
        function: Callable[..., Any],
        least_size: int,
        producers: tuple[Producer, ...],
    ) -> Call:
        run = ThreadRun(self._session, batch, self.name, function, least_size, self._to_host)
        call = Call(self.name, run, (), self._spans, producers)
        torch_stream, cupy_stream = batch.first_streams()
        others = batch.torch_streams[1:], batch.cupy_streams[1:]
        call.caller = CallerState(
            self._context.copy(), batch.group.modes, torch_stream, cupy_stream, *others
        )
        call.kind = self._kind, batch.group.columns, batch.size.bit_length(), batch.group.modes
        call.gate, call.declared = self._gate, self._declared
        call.undo.append(batch.let_go)
        return call
