"""Turning a launch's arguments into packed bytes, the memory they touch and the streams to follow.

This is the short way. It knows the commonest arguments and runs on nearly every launch, so it
builds nothing that it can do without. It never refuses: whatever it is unsure of goes to `Rules`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._describe.access import READ, Marked
from .._describe.parameters import Parameter
from .bound import Bound
from .frameworks import loaded, torch_stream_reader
from .rules import Rules
from .scalars import encode
from .slots import PointerSlot, ValueSlot
from .views import (
    LEGACY_STREAM,
    PER_THREAD_STREAM,
    Borrowed,
    Place,
    Producer,
    SchedulerArray,
    Span,
)

_AFTER_LEGACY_STREAM: tuple[Producer, ...] = ((LEGACY_STREAM, None),)


class Binder:
    """Checks and packs the arguments of one kernel, for one scheduler."""

    def __init__(self, kernel_name: str, parameters: Sequence[Parameter], place: Place) -> None:
        self.rules = rules = Rules(kernel_name, parameters, place)
        self._place = place
        self._device = place.device
        self._count = len(parameters)
        self._pack = rules.layout.pack
        self._has_extents = rules.has_extents
        self._values = [slot for slot in rules.slots if isinstance(slot, ValueSlot)]
        self._pointers = [slot for slot in rules.slots if isinstance(slot, PointerSlot)]

        self._cupy_array: Any = None
        self._cupy_stream: Any = None
        self._torch_tensors: tuple[type, ...] = ()
        self._torch_stream: Any = None

    def bind(self, args: tuple[Any, ...]) -> Bound:
        """Check and pack `args` without blocking. Raises `ArgumentError` or `NeedsExport`."""
        try:
            bound = self._bind_usual(args)
        except Exception:
            bound = None  # a number out of range, a sparse tensor: the rules have words for it
        if bound is not None:
            return bound
        self._meet_frameworks()
        return self.rules.bind(args)

    def _bind_usual(self, args: tuple[Any, ...]) -> Bound | None:
        if len(args) != self._count:
            return None

        values = list(args)
        for value_slot in self._values:
            arg = args[value_slot.index]
            if type(arg) is not value_slot.usual:
                (value,) = value_slot.unpack(encode(arg, value_slot.ctype, value_slot.what))
                if value != value:  # a NaN loses bits as a Python float
                    return None
                values[value_slot.index] = value

        place = self._place
        spans: list[Span] = []
        uses_cupy = uses_torch = False
        for slot in self._pointers:
            arg = args[slot.index]
            cls = type(arg)
            access = slot.access
            if cls is Marked:
                access = arg.access or access
                arg = arg.target
                cls = type(arg)

            if cls is self._cupy_array:
                memory = arg.data
                if not arg._c_contiguous or memory.device_id != self._device:
                    return None
                start, nbytes, owner = memory.ptr, arg.nbytes, arg
                dtype = arg.dtype
                uses_cupy = True
            elif cls in self._torch_tensors:
                dtype = arg.dtype
                if (
                    arg.get_device() != self._device  # which is -1 on the host
                    or not arg.is_contiguous()
                    or (access != READ and arg.requires_grad)
                    or arg.is_nested
                    or arg.is_conj()
                    or arg.is_neg()
                ):
                    return None
                start, nbytes, storage = arg.data_ptr(), arg.nbytes, arg.untyped_storage()
                if not start or start + nbytes > storage.data_ptr() + storage.nbytes():
                    return None
                owner = Borrowed(arg, storage)
                uses_torch = True
            elif isinstance(arg, SchedulerArray):
                view = arg._view
                if view is None or arg._place is not place or view.owner.released:
                    return None
                if not (view.contiguous and view.writable and view.producer is None):
                    return None
                arg, start, nbytes, owner = view, view.address, view.nbytes, view.owner
                dtype = view.dtype
            elif arg is None:
                values[slot.index] = 0
                continue
            elif cls is int and slot.untyped:
                continue
            else:
                return None

            group = slot.groups.get(dtype)
            if group != 1 and (group is None or arg.shape[-1] % group):
                return None
            address = start  # the same number, in C when this is compiled
            if not nbytes or address % slot.alignment:
                return None
            values[slot.index] = start
            spans.append((start, address + nbytes, access, owner))

        arguments = self._pack(*values)
        if self._has_extents and not self._extents_fit(values, spans):
            return None

        producers: tuple[Producer, ...] = ()
        if uses_cupy:
            stream = self._cupy_stream(self._device)
            handle = stream.ptr
            if handle <= PER_THREAD_STREAM:
                producers = _AFTER_LEGACY_STREAM
            elif place.is_capturing(handle):
                return None
            else:
                producers = ((handle, stream),)
        if uses_torch:
            handle = self._torch_stream(self._device)
            if handle <= PER_THREAD_STREAM:
                handle = LEGACY_STREAM
            elif place.is_capturing(handle):
                return None
            if not producers or producers[0][0] != handle:
                producers += ((handle, None),)
        return Bound(arguments, spans, producers, ())

    def _extents_fit(self, values: list[Any], spans: list[Span]) -> bool:
        if len(spans) != len(self._pointers):  # a null leaves them out of step
            return False
        for index, slot in enumerate(self._pointers):
            if slot.extent is not None:
                span = spans[index]
                if not 0 <= slot.extent(values) * slot.pointee_size <= span[1] - span[0]:
                    return False
        return True

    def _meet_frameworks(self) -> None:
        """Show the usual way the frameworks, which may be imported after the kernel is loaded."""
        if not self._place.is_gpu:
            return
        if self._cupy_array is None:
            self._cupy_stream = loaded("cupy.cuda", "get_current_stream")
            self._cupy_array = loaded("cupy", "ndarray")
        if not self._torch_tensors and loaded("torch.nn", "Parameter"):
            self._torch_stream = torch_stream_reader()
            self._torch_tensors = (loaded("torch", "Tensor"), loaded("torch.nn", "Parameter"))
