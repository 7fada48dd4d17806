"""Turning a launch's arguments into packed bytes, the memory they touch and the streams to follow.

This is the short way. It knows the commonest arguments and runs on nearly every launch, so it
builds nothing that it can do without. It never refuses: whatever it is unsure of goes to `Rules`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._describe.access import Marked
from .._describe.parameters import Parameter
from .._describe.spans import Span
from .adapters.base import loaded
from .adapters.cupy import CupyReader
from .adapters.device_array import own_span
from .adapters.torch import TorchReader
from .bound import Bound, holding_span
from .packing import Packer
from .rules import Rules
from .slots import PointerSlot, ValueSlot
from .views import LEGACY_STREAM, PER_THREAD_STREAM, Place, Producer, SchedulerArray

_AFTER_LEGACY_STREAM: tuple[Producer, ...] = ((LEGACY_STREAM, None),)


class Binder:
    """Checks and packs the arguments of one kernel, for one scheduler."""

    def __init__(self, kernel_name: str, parameters: Sequence[Parameter], place: Place) -> None:
        self.rules = rules = Rules(kernel_name, parameters, place)
        self._place = place
        self._is_capturing, self._is_foreign = place.is_capturing, place.is_foreign
        self._own_stream = 0
        self._count = len(parameters)
        self._packer = Packer(rules.layout.size)
        self._is_packing = False
        self._has_extents = rules.has_extents
        self._values = [slot for slot in rules.slots if isinstance(slot, ValueSlot)]
        self._pointers = [slot for slot in rules.slots if isinstance(slot, PointerSlot)]

        self._cupy: CupyReader
        self._torch: TorchReader
        self._cupy_array = self._tensor = self._parameter = None

    def bind(self, args: tuple[Any, ...]) -> Bound:
        """Check and pack `args` without blocking. Raises `ArgumentError` or `NeedsExport`."""
        bound = None
        if len(args) == self._count and not self._is_packing:
            self._is_packing = True  # a finalizer may launch this same kernel meanwhile
            try:
                bound = self._bind_usual(args)
            except Exception:
                pass  # a number out of range, a sparse tensor: the rules have words for it
            finally:
                self._is_packing = False
        if bound is not None:
            return bound
        self._meet_frameworks()
        return self.rules.bind(args)

    def _bind_usual(self, args: tuple[Any, ...]) -> Bound | None:
        packer = self._packer
        for value_slot in self._values:
            packer.put_value(value_slot, args[value_slot.index])

        spans: list[Span] = []
        uses_cupy = uses_torch = has_unordered = False
        for slot in self._pointers:
            arg = args[slot.index]
            access = slot.access
            if type(arg) is Marked:
                access = arg.access or access
                has_unordered = has_unordered or arg.unordered
                arg = arg.target

            if type(arg) is self._cupy_array:
                span = self._cupy.span(arg, slot.dtypes, access)
                uses_cupy = True
            elif type(arg) is self._tensor or type(arg) is self._parameter:
                span = self._torch.span(arg, slot.dtypes, access)
                uses_torch = True
            elif isinstance(arg, SchedulerArray):
                span = own_span(arg, slot.dtypes, access, self._place)
            elif arg is None or (slot.untyped and type(args[slot.index]) is int):
                packer.put_address(slot.offset, arg or 0)
                continue
            else:
                return None

            if span is None or span.start == span.end or span.start % slot.alignment:
                return None
            packer.put_address(slot.offset, span.start)
            spans.append(span)

        arguments = packer.packed()
        if self._has_extents and not self._extents_fit(arguments, spans):
            return None
        if has_unordered and not self._stop_ordering(args, spans):
            return None
        producers = self._producers(uses_cupy, uses_torch)
        return None if producers is None else Bound(arguments, spans, producers, ())

    def _producers(self, uses_cupy: bool, uses_torch: bool) -> tuple[Producer, ...] | None:
        producers: tuple[Producer, ...] | None = ()
        if uses_cupy:
            stream = self._cupy.current_stream()
            producers = self._follow((), stream.ptr, stream)
        if uses_torch and producers is not None:
            producers = self._follow(producers, self._torch.current_stream(), None)
        return producers

    def _follow(
        self, producers: tuple[Producer, ...], handle: int, stream: object
    ) -> tuple[Producer, ...] | None:
        if handle <= PER_THREAD_STREAM:
            handle, stream = LEGACY_STREAM, None
        if producers and producers[0][0] == handle:
            return producers
        if handle == LEGACY_STREAM:
            return None if self._is_foreign(handle) else producers + _AFTER_LEGACY_STREAM
        if self._is_capturing(handle) or (handle != self._own_stream and self._is_foreign(handle)):
            return None
        self._own_stream = handle  # a stream never changes its context
        return (*producers, (handle, stream))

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

    def _meet_frameworks(self) -> None:
        """Show the usual way the frameworks, which may be imported after the kernel is loaded."""
        if not self._place.is_gpu:
            return
        if self._cupy_array is None and loaded("cupy", "ndarray"):
            self._cupy = CupyReader(self._place.device)
            self._cupy_array = self._cupy.array_type
        if self._tensor is None and loaded("torch.nn", "Parameter"):
            self._torch = TorchReader(self._place.device)
            self._tensor, self._parameter = self._torch.tensor_type, self._torch.parameter_type
