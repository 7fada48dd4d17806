"""A copy as a step: what it may be, what it uses, and the pump's commands for it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from ..._describe.access import READ, READWRITE, WRITE
from ..._describe.errors import ArgumentError, ValidationCode
from ..._describe.spans import Span, new_span
from ..._guard.adapters.torch import announce_write
from ..._guard.advice import how_to_convert
from ..._guard.arrays import canonical, dtype_name, inspect
from ..._guard.views import ArrayView, Place, Producer
from ...backend import Command, Opcode
from ..memory.layouts import may_share
from ..memory.regions import HostUse, new_use
from .launch_step import Locate
from .rows import Rows, rearranged, rows_between

COPY, ZERO = Opcode.COPY, Opcode.ZERO

FEW_COMMANDS = 16
MOST_COMMANDS = 1 << 16


class CopyStep:
    """With no source, the destination is zeroed.

    It has `rows` if an array that is not staged has strides. A staged one then gets a mirror,
    since narrow rows cross the bus slowly.
    """

    __slots__ = ("destination", "rows", "source")

    destination: ArrayView
    source: ArrayView | None
    rows: Rows | None

    def spans(self) -> list[Span]:
        """What it uses in place. What lies in the gaps of a strided view survives the copy."""
        spans, to, source = [], self.destination, self.source
        if to.host is None:
            spans.append(
                new_span(to.start, to.end, WRITE if to.contiguous else READWRITE, to.owner)
            )
        if source is not None and source.host is None:
            spans.append(new_span(source.start, source.end, READ, source.owner))
        return spans

    def host_uses(self) -> list[HostUse]:
        if not self.destination.nbytes:
            return []
        if self.destination.host is not None:
            return [new_use(self.destination, WRITE, False, self.rows is not None)]
        if self.source is not None and self.source.host is not None:
            return [new_use(self.source, READ, False, self.rows is not None)]
        return []

    def producers(self) -> tuple[Producer, ...]:
        first = self.destination.producer
        second = None if self.source is None else self.source.producer
        if first is None or second is None or first[0] == second[0]:
            only = first or second
            return () if only is None else (only,)
        return first, second

    def traffic(self) -> tuple[int, int, int]:
        """The bytes that it uploads and downloads with no staging, and moves within the device."""
        to, source = self.destination, self.source
        if to.is_pinned:
            return 0, to.nbytes, 0
        if source is not None and source.is_pinned:
            return to.nbytes, 0, 0
        is_staged = to.host is not None or (source is not None and source.host is not None)
        return 0, 0, 0 if is_staged else to.nbytes

    def weight(self) -> int:
        return 1 if self.rows is None else self.rows.command_count()

    def commands(self, locate: Locate, events: Iterator[int], overlaps: bool) -> list[Command]:
        to, source = self.destination, self.source
        if not to.nbytes:
            return []
        if source is None:
            return [(ZERO, to.address, to.nbytes)]
        if self.rows is not None:
            return self.rows.commands(locate(to)[0][1], locate(source)[0][1])
        if to.host is None:
            return [(COPY, to.address + offset, at, size) for offset, at, size in locate(source)]
        return [(COPY, at, source.address + offset, size) for offset, at, size in locate(to)]


def views_of(name: str, ends: Sequence[object], place: Place) -> tuple[ArrayView, ArrayView | None]:
    """`ends` is the destination, and the source unless it is to be zeroed."""
    destination = inspect(ends[0], place, f"{name}: the destination")
    return destination, inspect(ends[1], place, f"{name}: the source") if len(ends) > 1 else None


def checked_copy(name: str, to: ArrayView, source: ArrayView | None, place: Place) -> CopyStep:
    step = CopyStep.__new__(CopyStep)
    step.destination, step.source, step.rows = to, source, None
    if source is not None:
        _check(name, to, source)
        if _has_rows(to) or _has_rows(source):
            _plan_rows(step, name, to, source, place.copies_rows)
    if to.nbytes:
        announce_write(to.owner)
    return step


def _has_rows(view: ArrayView) -> bool:
    return view.host is None and not view.contiguous


def _check(name: str, destination: ArrayView, source: ArrayView) -> None:
    is_same = destination.dtype is source.dtype
    if not is_same and canonical(destination.dtype) != canonical(source.dtype):
        raise _refusal(
            name,
            ValidationCode.ARRAY_DTYPE,
            f"the source holds {dtype_name(source.dtype)} but the destination holds "
            f"{dtype_name(destination.dtype)}, and a copy converts nothing. Convert it with "
            f"{how_to_convert(source, destination.dtype)}.",
        )
    if destination.shape != source.shape:
        raise _refusal(
            name,
            ValidationCode.ARRAY_EXTENT,
            f"the source has shape {source.shape} but the destination has {destination.shape}. "
            "Reshape or slice one of them.",
        )
    if not destination.writable:
        raise _refusal(name, ValidationCode.ARRAY_READ_ONLY, "the destination is read-only.")
    if destination.is_on_host() and source.is_on_host():
        raise _refusal(
            name, ValidationCode.ARRAY_MEMORY, "both arrays are on the host. Use np.copyto()."
        )
    are_near = destination.start < source.end and source.start < destination.end
    if are_near and may_share(destination, source):
        raise _refusal(
            name, ValidationCode.ARRAY_LAYOUT, "the arrays overlap. Copy by way of a third array."
        )


def _plan_rows(
    step: CopyStep, name: str, to: ArrayView, source: ArrayView, copies_rows: bool
) -> None:
    steps = zip(to.shape, to.strides or (), strict=False)
    if to.host is None and [length for length, stride in steps if length > 1 and not stride]:
        raise _refusal(
            name,
            ValidationCode.ARRAY_LAYOUT,
            "the destination is broadcast, so several elements would go to one place. Copy to "
            "the array that it was made from.",
        )

    rows = rows_between(to, source, copies_rows)
    if rows.command_count() > FEW_COMMANDS and (to.host is not None or source.host is not None):
        if to.host is None:
            to, source = rearranged(to, source)
        else:
            source, to = rearranged(source, to)
        step.destination, step.source = to, source
        rows = rows_between(to, source, copies_rows)
    if rows.command_count() > MOST_COMMANDS:
        raise ArgumentError(
            f"{name}: with these strides it would take {rows.command_count()} separate copies, "
            f"and the limit is {MOST_COMMANDS}. Copy it in parts, or gather it with a kernel. A "
            "reversed view can go by way of a NumPy array.",
            code=ValidationCode.ARRAY_LAYOUT,
            requested=rows.command_count(),
            limit=MOST_COMMANDS,
        )
    step.rows = rows if _has_rows(to) or _has_rows(source) else None


def _refusal(name: str, code: ValidationCode, problem: str) -> ArgumentError:
    return ArgumentError(f"{name}: {problem}", code=code)
