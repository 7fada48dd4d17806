"""Binding any arguments: all the rules, and all the messages."""

from __future__ import annotations

import struct
from collections.abc import Sequence
from typing import Any

from .._describe.access import READ
from .._describe.errors import ArgumentError, ValidationCode
from .._describe.parameters import Parameter
from .._describe.reconcile import argument_label, integer_positions
from .accepted import AcceptedDtypes
from .adapters.registry import adapter_of
from .adapters.torch import announce_write
from .arrays import Usage, access_to, announce_writes
from .bound import Bound, HostArgument, new_bound
from .scalars import encode
from .slots import PointerSlot, ValueSlot, handle_view
from .views import ArrayView, Place


class Rules:
    """One kernel's parameters, and what each accepts."""

    def __init__(self, kernel_name: str, parameters: Sequence[Parameter], place: Place) -> None:
        self._kernel_name = kernel_name
        self._parameters = parameters
        self._count = len(parameters)
        self._place = place
        self._integers = integer_positions(parameters)

        self.slots: list[PointerSlot | ValueSlot] = []
        layout, end = "<", 0
        for index, parameter in enumerate(parameters):
            what = f"{kernel_name}: {argument_label(index, parameter)}"
            if parameter.takes_arrays:
                self.slots.append(PointerSlot(index, parameter, what, self._integers))
            else:
                self.slots.append(ValueSlot(index, parameter, what))
            layout += f"{parameter.offset - end}x{self.slots[-1].code}"
            end = parameter.offset + parameter.type.size
        self.layout = struct.Struct(layout)
        self.touched_dtypes = AcceptedDtypes()
        self.has_extents = any(parameter.extent is not None for parameter in parameters)

    def bind(self, args: tuple[Any, ...], touches: Sequence[object] = ()) -> Bound:
        self._check_count(args)

        arguments = bytearray(self.layout.size)
        arrays: list[tuple[PointerSlot, ArrayView, int]] = []
        usage = Usage()
        for slot, arg in zip(self.slots, args, strict=True):
            behind = handle_view(arg, slot.ctype, self._place, slot.what)
            if behind is not None and behind.handle is not None:
                usage.add(behind, access_to(arg, behind, behind.handle.access, slot.what))
                data = behind.handle.data
            elif isinstance(slot, PointerSlot) and (found := slot.check(arg, self._place)):
                view, access = found
                arrays.append((slot, view, access))
                data = (view.address if view.host is None else 0).to_bytes(8, "little")
            else:
                data = encode(arg, slot.ctype, slot.what)
            arguments[slot.offset : slot.offset + len(data)] = data

        values = self.layout.unpack(arguments) if self.has_extents else ()
        staged: list[tuple[PointerSlot, HostArgument]] = []
        for slot, view, access in arrays:
            slot.check_extent(view, values, self._integers)
            if view.host is None:
                usage.add(view, access)
            elif view.nbytes:
                staged.append((slot, HostArgument(view, access, slot.offset, slot.alignment)))

        _check_staged_alignment(staged)
        for view in usage.touch(touches, self._place, f"{self._kernel_name}: touches"):
            self.touched_dtypes.add(adapter_of(view).dtype_key(view), view.dtype.itemsize, 1)
        hosts = tuple(host for _, host in staged)
        announce_writes(usage.spans)
        for host in hosts:
            if host.access != READ:
                announce_write(host.view.owner)
        return new_bound(bytes(arguments), usage.spans, usage.producers, hosts)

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
