"""Turning a launch's arguments into packed bytes, the memory they touch and the streams to follow.

There are two ways through. `_bind_usual` knows the commonest arguments and runs on nearly every
launch, so it builds nothing that it can do without. It never refuses: whatever it is unsure of
goes to `_bind_any`, which has all the rules and all the messages.
"""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

from .._describe.access import READ, Marked
from .._describe.errors import ArgumentError, ValidationCode
from .._describe.parameters import Parameter
from .._describe.reconcile import argument_label, integer_positions
from .arrays import Usage
from .deferred import capture, export
from .frameworks import loaded, torch_stream_reader
from .scalars import encode
from .slots import PointerSlot, ValueSlot, takes_arrays
from .views import (
    LEGACY_STREAM,
    PER_THREAD_STREAM,
    ArrayView,
    Borrowed,
    NeedsExport,
    Place,
    Producer,
    SchedulerArray,
    Span,
)

__all__ = ["Binder", "Bound", "HostArgument", "NeedsExport", "capture", "export"]

_AFTER_LEGACY_STREAM: tuple[Producer, ...] = ((LEGACY_STREAM, None),)


class HostArgument:
    """A host array to stage. Its device address belongs in the 8 bytes at `offset`."""

    __slots__ = ("access", "alignment", "offset", "view")

    def __init__(self, view: ArrayView, access: int, offset: int, alignment: int) -> None:
        self.view = view
        self.access = access
        self.offset = offset
        self.alignment = alignment


class Bound:
    """Arguments that fit their kernel."""

    __slots__ = ("arguments", "producers", "spans", "staged")

    def __init__(
        self,
        arguments: bytes,
        spans: list[Span],
        producers: tuple[Producer, ...],
        staged: Sequence[HostArgument],
    ) -> None:
        self.arguments = arguments
        self.spans = spans
        self.producers = producers
        self.staged = staged


class Binder:
    """Checks and packs the arguments of one kernel, for one scheduler."""

    __slots__ = (
        "_count",
        "_cupy_array",
        "_cupy_stream",
        "_integers",
        "_kernel_name",
        "_layout",
        "_measured",
        "_parameters",
        "_place",
        "_pointers",
        "_slots",
        "_torch_stream",
        "_torch_tensors",
        "_values",
    )

    def __init__(self, kernel_name: str, parameters: Sequence[Parameter], place: Place) -> None:
        self._kernel_name = kernel_name
        self._parameters = parameters
        self._count = len(parameters)
        self._place = place
        self._integers = integer_positions(parameters)

        self._slots: list[PointerSlot | ValueSlot] = []
        layout, end = "<", 0
        for index, parameter in enumerate(parameters):
            what = f"{kernel_name}: {argument_label(index, parameter)}"
            if takes_arrays(parameter.type):
                self._slots.append(PointerSlot(index, parameter, what, self._integers))
            else:
                self._slots.append(ValueSlot(index, parameter, what))
            layout += f"{parameter.offset - end}x{self._slots[-1].code}"
            end = parameter.offset + parameter.type.size

        self._layout = struct.Struct(layout)
        self._values = tuple(slot for slot in self._slots if isinstance(slot, ValueSlot))
        self._pointers = tuple(slot for slot in self._slots if isinstance(slot, PointerSlot))
        self._measured = any(slot.extent is not None for slot in self._pointers)

        self._cupy_array: Any = None
        self._cupy_stream: Any = None
        self._torch_tensors: tuple[type, ...] = ()
        self._torch_stream: Any = None

    def bind(self, args: tuple[Any, ...]) -> Bound:
        """Check and pack `args` without blocking. Raises `ArgumentError` or `NeedsExport`."""
        try:
            bound = self._bind_usual(args)
        except Exception:
            bound = None  # a number out of range, a sparse tensor: the long way has words for it
        return bound if bound is not None else self._bind_any(args)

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
                if not arg._c_contiguous or memory.device_id != place.device:
                    return None
                address, nbytes, owner = memory.ptr, arg.nbytes, arg
                uses_cupy = True
            elif cls in self._torch_tensors:
                if (
                    not (arg.is_cuda and arg.is_contiguous())
                    or arg.get_device() != place.device
                    or (access != READ and arg.requires_grad)
                    or arg.is_nested
                    or arg.is_conj()
                    or arg.is_neg()
                ):
                    return None
                address, nbytes, storage = arg.data_ptr(), arg.nbytes, arg.untyped_storage()
                if not address or address + nbytes > storage.data_ptr() + storage.nbytes():
                    return None
                owner = Borrowed(arg, storage)
                uses_torch = True
            elif isinstance(arg, SchedulerArray):
                view = arg._view
                if view is None or arg._place is not place or view.owner.released:
                    return None
                if not (view.contiguous and view.writable and view.producer is None):
                    return None
                arg, address, nbytes, owner = view, view.address, view.nbytes, view.owner
            elif arg is None:
                values[slot.index] = 0
                continue
            elif cls is int and slot.untyped:
                continue
            else:
                return None

            group = slot.groups.get(arg.dtype)
            if group != 1 and (group is None or arg.shape[-1] % group):
                return None
            if not nbytes or address % slot.alignment:
                return None
            values[slot.index] = address
            spans.append((address, address + nbytes, access, owner))

        arguments = self._layout.pack(*values)
        if self._measured and not self._extents_fit(values, spans):
            return None

        producers: tuple[Producer, ...] = ()
        if uses_cupy:
            stream = self._cupy_stream(place.device)
            handle = stream.ptr
            if handle <= PER_THREAD_STREAM:
                producers = _AFTER_LEGACY_STREAM
            elif place.is_capturing(handle):
                return None
            else:
                producers = ((handle, stream),)
        if uses_torch:
            handle = self._torch_stream(place.device)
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

    def _bind_any(self, args: tuple[Any, ...]) -> Bound:
        self._check_count(args)
        self._meet_frameworks()

        arguments = bytearray(self._layout.size)
        arrays: list[tuple[PointerSlot, ArrayView, int]] = []
        for slot, arg in zip(self._slots, args, strict=True):
            if isinstance(slot, PointerSlot) and (found := slot.check(arg, self._place)):
                view, access = found
                arrays.append((slot, view, access))
                data = (view.address if view.host is None else 0).to_bytes(8, "little")
            else:
                data = encode(arg, slot.ctype, slot.what)
            arguments[slot.offset : slot.offset + len(data)] = data

        values = self._layout.unpack(arguments) if self._measured else ()
        usage = Usage()
        staged: list[tuple[PointerSlot, HostArgument]] = []
        for slot, view, access in arrays:
            slot.check_extent(view, values, self._integers)
            if view.host is None:
                usage.add(view, access)
            elif view.nbytes:
                staged.append((slot, HostArgument(view, access, slot.offset, slot.alignment)))

        _check_staged_alignment(staged)
        hosts = tuple(host for _, host in staged)
        return Bound(bytes(arguments), usage.spans, usage.producers, hosts)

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

    def _check_count(self, args: tuple[Any, ...]) -> None:
        # A kernel of one or three parameters can get CuPy's form with the count coming out right.
        in_one_tuple = (
            len(args) in (1, 3)
            and all(isinstance(arg, (tuple, list)) for arg in args)
            and len(args[-1]) == self._count
            and (len(args) != self._count or any(p.type.lanes == 1 for p in self._parameters))
        )
        if len(args) == self._count and not in_one_tuple:
            return

        expected = ", ".join(f"{p.type} {p.name or ''}".strip() for p in self._parameters)
        if in_one_tuple:
            problem = (
                "was given them in one tuple. Pass them one by one, as in "
                "launch(kernel, *args, grid=..., block=...)."
            )
        elif len(args) < self._count:
            missing = argument_label(len(args), self._parameters[len(args)])
            problem = f"was given {len(args)}. Add {missing}, or whichever is missing."
        else:
            problem = f"was given {len(args)}. Remove the rest; grid= and block= go by keyword."
        noun = "argument" if self._count == 1 else "arguments"
        raise ArgumentError(
            f"{self._kernel_name}: the kernel takes {self._count} {noun} ({expected}), "
            f"but {problem}",
            code=ValidationCode.ARGUMENT_COUNT,
            requested=len(args),
            limit=self._count,
        )


def _check_staged_alignment(staged: list[tuple[PointerSlot, HostArgument]]) -> None:
    """Overlapping host arrays share an aligned buffer, in which each keeps its own offset."""
    group_start = group_end = 0
    for slot, host in sorted(staged, key=lambda pair: pair[1].view.start):
        view = host.view
        if view.start >= group_end:
            group_start = view.start
        group_end = max(group_end, view.end)
        if (view.address - group_start) % slot.alignment:
            raise slot.misaligned(
                f"starts {view.address - group_start} bytes into another argument that it overlaps"
            )
