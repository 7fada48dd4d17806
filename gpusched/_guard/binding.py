"""Turning a launch's arguments into packed bytes, the memory they touch and the streams to follow.

This is the short way. It knows the commonest arguments and runs on nearly every launch, so it
builds nothing that it can do without. It never refuses: whatever it is unsure of goes to `Rules`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy import ndarray

from .._describe.access import READWRITE, Marked
from .._describe.parameters import Parameter
from .._describe.spans import Span, new_span
from .adapters.numpy import quick_view
from .bound import Bound, HostArgument, holding_span, new_bound
from .packing import Packer
from .quick import QuickReader
from .rules import Rules
from .slots import PointerSlot, ValueSlot
from .views import ArrayView, Place


class Binder:
    """Checks and packs the arguments of one kernel, for one scheduler."""

    def __init__(self, kernel_name: str, parameters: Sequence[Parameter], place: Place) -> None:
        self.rules = rules = Rules(kernel_name, parameters, place)
        self._reader = QuickReader(place)
        self._pinned = place.pinned
        self._touched_dtypes = rules.touched_dtypes
        self._count = len(parameters)
        self._packer = Packer(rules.layout.size)
        self._is_packing = False
        self._has_extents = rules.has_extents
        self._values = [slot for slot in rules.slots if isinstance(slot, ValueSlot)]
        self._pointers = [slot for slot in rules.slots if isinstance(slot, PointerSlot)]

    def bind(self, args: tuple[Any, ...], touches: Sequence[object] = ()) -> Bound:
        """Check and pack `args` without blocking. Raises `ArgumentError` or `NeedsExport`.

        The spans and producers include those of `touches`.
        """
        bound = None
        if len(args) == self._count and not self._is_packing:
            self._is_packing = True  # a finalizer may launch this same kernel meanwhile
            try:
                bound = self._bind_usual(args, touches)
            except Exception:
                pass  # a number out of range, a sparse tensor: the rules have words for it
            finally:
                self._is_packing = False
        if bound is not None:
            return bound
        self._reader.meet_frameworks()
        return self.rules.bind(args, touches)

    def _bind_usual(self, args: tuple[Any, ...], touches: Any) -> Bound | None:
        packer = self._packer
        for value_slot in self._values:
            packer.put_value(value_slot, args[value_slot.index])

        spans: list[Span] = []
        staged: tuple[HostArgument, ...] = ()
        has_unordered = False
        self._reader.begin()
        for slot in self._pointers:
            arg = args[slot.index]
            access = slot.access
            if type(arg) is Marked:
                access = arg.access or access
                has_unordered = has_unordered or arg.unordered
                arg = arg.target

            if arg is None or (slot.untyped and type(args[slot.index]) is int):
                packer.put_address(slot.offset, arg or 0)
                continue
            if type(arg) is not ndarray:
                span = self._reader.span(arg, slot.dtypes, access)
            elif (view := quick_view(arg, slot.dtypes, access, self._pinned)) is None:
                return None
            else:
                span = new_span(view.start, view.end, access, arg if view.is_pinned else view)
                if not view.is_pinned:
                    staged += (HostArgument(view, access, slot.offset, slot.alignment),)
            if span is None or span.start == span.end or span.start % slot.alignment:
                return None
            packer.put_address(slot.offset, 0 if type(span.owner) is ArrayView else span.start)
            spans.append(span)

        arguments = packer.packed()
        if self._has_extents and not self._extents_fit(arguments, spans):
            return None
        if has_unordered and not self._stop_ordering(args, spans):
            return None
        if staged and not _take_out_staged(spans, staged):
            return None
        if not self._touch(touches, spans):
            return None
        producers = self._reader.producers()
        if producers is None:
            return None
        self._reader.finish(spans)
        return new_bound(arguments, spans, producers, staged)

    def _extents_fit(self, arguments: bytes, spans: list[Span]) -> bool:
        if len(spans) != len(self._pointers):  # a null leaves them out of step
            return False
        values = self.rules.layout.unpack(arguments)
        for index, slot in enumerate(self._pointers):
            if slot.extent is not None:
                span = spans[index]
                if not 0 <= slot.extent(values) * slot.pointee_size <= span.end - span.start:
                    return False
        return True

    def _stop_ordering(self, args: tuple[Any, ...], spans: list[Span]) -> bool:
        if len(spans) != len(self._pointers):
            return False
        for index, slot in enumerate(self._pointers):
            arg = args[slot.index]
            if type(arg) is Marked and arg.unordered:
                spans[index] = holding_span(spans[index])
        return True

    def _touch(self, touches: Any, spans: list[Span]) -> bool:
        if type(touches) is not list and type(touches) is not tuple:
            return False
        for array in touches:
            access = READWRITE
            if type(array) is Marked and not array.unordered:
                access = array.access or access
                array = array.target
            span = self._reader.span(array, self._touched_dtypes, access)
            if span is None or span.start == span.end:
                return False
            spans.append(span)
        return True


def _take_out_staged(spans: list[Span], staged: tuple[HostArgument, ...]) -> bool:
    """Their spans, whose owners are their views, have served for the checks."""
    for host in staged:
        for other in staged:
            if host.view.start < other.view.start < host.view.end:  # it might be left misaligned
                return False
    for index in range(len(spans) - 1, -1, -1):
        span = spans[index]
        if type(span.owner) is ArrayView:
            if span.start == span.end:  # it is unordered
                return False
            del spans[index]
    return True
