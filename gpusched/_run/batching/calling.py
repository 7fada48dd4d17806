"""A batch on a call's thread: stacking its items, calling the function, and taking its results."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..._describe.access import READWRITE
from ..._describe.errors import SchedulerClosed
from ..._describe.spans import Span, new_span
from ..._graphed.trees import unflatten
from ..._guard.arrays import inspect
from ..._guard.imported import is_a
from ...backend import Command, Opcode
from ..calls.running import RunningCall
from ..current import running_call
from ..device.commands import execute
from ..memory.allocation import drop, hold
from ..session import Session
from .batch import MergedBatch
from .request import CUPY, JAX, TORCH, Column
from .results import Results, arrays_in, is_on_host, packed
from .staging import MOST_ON_LOOP, Staging, contents, offsets_of, stack_in

NAP = 0.0002


class Row(NamedTuple):
    """A request's items, which stay even if the request ends meanwhile."""

    items: list[Any]
    spans: list[Span]


class ThreadRun:
    """Everything but its making happens inside the call."""

    def __init__(
        self,
        session: Session,
        batch: MergedBatch,
        name: str,
        function: Callable[..., Any],
        least_size: int,
        to_host: bool,
    ) -> None:
        self._backend = session.backend
        self._memory = session.memory
        self._engine = session.engine
        self._place = session.place
        self._batch = batch
        self._name = name
        self._function = function
        self._least_size = least_size
        self._to_host = to_host
        self._staging = Staging(session.memory.pinned)

    def __call__(self) -> object:
        """Return the arrays that stay on the device, for the call to hand to its caller."""
        batch, call = self._batch, running_call()
        call.call.undo.append(self._staging.give_back)
        rows = self._start()
        if not rows:
            return None
        batch.size = max(len(rows), self._least_size)
        rows += [rows[-1]] * (batch.size - len(rows))
        stacks = [self._stack(call, rows, *column) for column in enumerate(batch.group.columns)]
        structure, arrays = arrays_in(self._function(*stacks), batch.size, self._name)
        del stacks

        # The function may return a buffer that it reuses, so its results are copied out of it.
        count, has_host_arrays = len(batch.ran), any(map(is_on_host, arrays))
        if self._to_host:
            arrays = self._download(call, arrays)
        else:
            arrays = [_own_copy(array, count) for array in arrays]
        batch.results = results = Results(structure, arrays, count)
        results.cut_early()
        if has_host_arrays or (self._to_host and sum(a.nbytes for a in arrays) > MOST_ON_LOOP):
            self._synchronize(call)
            results.cut()
        return None if self._to_host else unflatten(structure, iter(arrays))

    def _start(self) -> list[Row]:
        batch, ran, rows = self._batch, [], []
        batch.started_at = time.perf_counter()
        start = (batch.op and batch.op.handed_at) or batch.started_at
        for request in batch.requests:
            row = Row(request.items, request.spans)  # first, as the loop may be ending the request
            if request.is_overdue(start):
                batch.overdue += (request,)
            elif request.is_wanted():
                ran.append(request)
                rows.append(row)
        batch.ran = ran
        return rows

    # Items

    def _stack(self, call: RunningCall, rows: list[Row], index: int, column: Column) -> Any:
        framework, dtype, shape = column
        items = [row.items[index] for row in rows]
        if framework == TORCH:
            with sys.modules["torch"].no_grad():  # or the requests would share one graph
                return sys.modules["torch"].stack(items)
        if framework in (CUPY, JAX):
            return sys.modules["cupy" if framework == CUPY else "jax.numpy"].stack(items)

        stack = self._memory.empty_blocking((len(rows), *shape), dtype)
        view = inspect(stack, self._place, self._name)
        spans = [new_span(view.start, view.end, READWRITE, view.owner)]
        hold(spans)
        call.call.undo.append(partial(drop, spans))
        call.call.declared = [*call.call.declared, *spans]
        if nbytes := self._batch.group.row_bytes[index]:
            self._fill(call, view.address, nbytes, items, [row.spans[index] for row in rows])
        return stack

    def _fill(
        self, call: RunningCall, address: int, nbytes: int, items: list[Any], spans: list[Span]
    ) -> None:
        commands: list[Command] = [
            (Opcode.COPY, address + row * nbytes, span.start, nbytes)
            for row, span in enumerate(spans)
            if items[row] is None
        ]
        if len(commands) < len(items):
            block = self._staging.take(nbytes * len(items), True)
            assert block is not None
            stack_in(block, items)
            commands.insert(0, (Opcode.COPY, address, block.address, nbytes * len(items)))
        self._execute(call, commands)
        if not self._backend.runs_calls:  # the function knows nothing of our stream
            self._synchronize(call)

    # Results

    def _download(self, call: RunningCall, arrays: list[Any]) -> list[Any]:
        """NumPy arrays, which will have these arrays' rows once the call's work has finished."""
        count = len(self._batch.ran)
        arrays = [packed(array[:count]) for array in arrays]
        call.hold(arrays)
        views = [inspect(array, self._place, f"{self._name}: a result") for array in arrays]
        offsets = offsets_of([v.end - v.start if v.host is None else 0 for v in views])
        block = self._staging.take(offsets[-1], True) if offsets[-1] else None

        found: list[Any] = []
        for view, offset in zip(views, offsets, strict=False):
            if view.host is not None:
                found.append(view.host)
            elif block is None or not view.nbytes:
                found.append(np.empty(view.shape, view.dtype))
            else:
                copy = Opcode.COPY, block.address + offset, view.start, view.end - view.start
                self._execute(call, [copy])
                first = offset + view.address - view.start
                found.append(
                    np.ndarray(view.shape, view.dtype, contents(block), first, view.strides)
                )
        return found

    # The stream

    def _execute(self, call: RunningCall, commands: Sequence[Command]) -> None:
        for command in commands:
            execute(self._backend, call.stream, command)

    def _synchronize(self, call: RunningCall) -> None:
        event = self._memory.take_event(may_wait=True)
        assert event is not None
        call.call.undo.append(partial(self._memory.give_back_event, event))
        self._backend.record(call.stream, event)
        while not self._backend.query(event):
            if self._engine.is_halted:
                raise SchedulerClosed("The scheduler ended while a batch waited for the device.")
            time.sleep(NAP)


def _own_copy(array: Any, count: int) -> Any:
    """Other arrays are the batch's own stack, or immutable, or are copied row by row."""
    if is_a(array, "torch", "Tensor") and array.is_cuda:
        return array[:count].clone()
    return array[:count].copy() if is_a(array, "cupy", "ndarray") else array
