"""A call while its function runs, and what that function may use."""

from __future__ import annotations

import sys
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from operator import attrgetter
from typing import Any

from ..._describe.access import READ, READWRITE
from ..._describe.errors import ArgumentError, ValidationCode
from ..._describe.spans import Span, new_span
from ..._guard.arrays import ArrayView, Place
from ..._guard.views import LEGACY_STREAM, SchedulerArray
from ..memory.allocation import Allocation, Export
from ..work.call import Call


class RunningCall:
    def __init__(
        self,
        call: Call,
        place: Place,
        stream: int,
        launch: Callable[..., None],
        follow: Callable[[int, int], None],
    ) -> None:
        """`launch` takes this, and then the arguments of `CallStream.launch`.

        `follow` makes one stream wait for another.
        """
        self.call = call
        self.place = place
        self.stream = stream
        self.launch = launch
        self._follow = follow
        self.thread_id: int | None = threading.get_ident()  # None once the function has returned
        self.captured: list[object] | None = None  # what a capture's launches need kept
        self._lent: set[Allocation] = set()
        self._described: dict[int, weakref.ref[Any]] = {}
        self._references = _reference_counts(call.own_arrays)

    def hold(self, held: object) -> None:
        """Keep it until the call's work has finished."""
        self.call.held.append(held)

    @contextmanager
    def diverted(self, stream: int, arrays: Iterable[object]) -> Iterator[list[object]]:
        """For a capture: launches go to `stream`, and may use `arrays` too."""
        former = self.stream, self.call.declared
        views = [array._view for array in arrays if isinstance(array, SchedulerArray)]
        spans = [new_span(view.start, view.end, READWRITE, view.owner) for view in views if view]
        self.stream, self.call.declared = stream, [*self.call.declared, *spans]
        self.captured = []
        try:
            yield self.captured
        finally:
            self.stream, self.call.declared = former
            self.captured = None

    def check_declared(self, spans: Iterable[Span], what: str) -> None:
        """The scheduler orders other work on its arrays, and can do so only if it knows of them."""
        for span in spans:
            if type(span.owner) is not Allocation or self._has_declared(span, span.access):
                continue
            problem = (
                "writes a DeviceArray that its call only reads. Leave out read() there"
                if self._has_declared(span, READ)
                else "uses a DeviceArray that its call has not declared. Pass it to sched.call "
                "as an argument, or list it in that call's touches"
            )
            raise ArgumentError(f"{what} {problem}.", code=ValidationCode.ARRAY_MEMORY)

    def _has_declared(self, span: Span, access: int) -> bool:
        declared = [known for known in self.call.declared if known.owner is span.owner]
        if span.start == span.end:
            return bool(declared)
        reached = span.start
        for known in sorted(declared, key=attrgetter("start")):
            if known.start <= reached and (access == READ or known.access != READ):
                reached = max(reached, known.end)
        return reached >= span.end

    # Exports. The call's own order covers them, unless they outlive its function.

    def lend(self, view: ArrayView) -> Export:
        try:
            if view.nbytes:
                self.check_declared([new_span(view.start, view.end, READ, view.owner)], "An export")
        except ArgumentError as error:
            raise BufferError(str(error)) from None
        self._lent.add(view.owner)
        export: Export = view.owner.lend()
        return export

    def lead(self, consumer: int | None) -> None:
        """An export is going to be used on this stream."""
        if consumer is not None and consumer != self.stream:
            self._follow(consumer, self.stream)

    def note_described(self, array: object) -> None:
        """`array` has given out its CUDA array interface, whose reader holds the array itself."""
        self._described[id(array)] = weakref.ref(array)

    def end(self, results: Iterable[ArrayView]) -> None:
        """Make each export that is still held an ordinary one."""
        self.thread_id = None
        if self._described:
            # The reader's hold shows only as one more reference, or as a result in its memory.
            counts, addresses = (
                _reference_counts(self.call.own_arrays),
                [v.address for v in results],
            )
            for key, reference in self._described.items():
                if (array := reference()) is None:
                    continue
                is_held = key not in counts or counts[key] > self._references[key]
                if is_held or any(array._view.start <= at < array._view.end for at in addresses):
                    array._export = array._allocation.lend()
        for allocation in self._lent:
            if allocation.is_lent:
                allocation.export((LEGACY_STREAM, None) if self.place.is_gpu else None)
        self.call = self.launch = self._follow = None  # type: ignore[assignment]  # a copied context may keep this
        self._lent = set()


def _reference_counts(arrays: Iterable[object]) -> dict[int, int]:
    return {id(array): sys.getrefcount(array) for array in arrays}
