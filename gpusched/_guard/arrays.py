"""Arrays of any kind: their bytes, and the streams that produce them."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from .._describe.access import READ, READWRITE, WRITE, Marked, Pointer, pointer
from .._describe.errors import ArgumentError, GpuSchedError, ValidationCode
from .._describe.spans import Span, new_span
from .adapters.dlpack import export_capsule
from .adapters.registry import adapter_for, adapter_of, read_array
from .adapters.torch import announce_write
from .bound import holding_span
from .dtypes import BFLOAT16, canonical, dtype_name
from .owners import lifetime_of
from .streams import check_producer, named_stream
from .views import (
    ArrayView,
    NeedsExport,
    Place,
    Producer,
    SchedulerArray,
    anywhere,
    as_ndarray,
    device_view,
    use_in_place,
)

__all__ = [
    "BFLOAT16",
    "ArrayView",
    "NeedsExport",
    "Place",
    "Producer",
    "SchedulerArray",
    "address_of",
    "as_ndarray",
    "canonical",
    "check_producer",
    "device_view",
    "dtype_name",
    "export_capsule",
    "inspect",
    "lifetime_of",
    "named_stream",
]

UNORDERED = 0
"""As an access, for `Usage.add`."""


def inspect(obj: object, place: Place, what: str, *, or_handle: bool = False) -> ArrayView:
    """Describe an array without blocking, or raise `NeedsExport`. `what` opens any refusal."""
    if type(obj) is Marked:
        obj = obj.target
    view = find_view(obj, place, what)
    if view is None or (view.handle is not None and not or_handle):
        raise ArgumentError(
            f"{what} must be an array, not {type(obj).__name__}. Pass a NumPy, CuPy, PyTorch or "
            "JAX array, a DeviceArray, or anything with DLPack or the CUDA array interface.",
            code=ValidationCode.ARGUMENT_TYPE,
        )
    return view


def address_of(obj: Any, place: Place) -> int:
    """The address to classify for `pointer_info`, even of memory that a launch would refuse."""
    if isinstance(obj, (int, np.integer)):
        return pointer(obj).address
    try:
        if not isinstance(obj, SchedulerArray):
            adapter = adapter_for(obj)
            place = anywhere(adapter.device(obj) if adapter else 0)
        return inspect(obj, place, "pointer_info: the target").address
    except NeedsExport:
        raise ArgumentError(
            "pointer_info: this array's address cannot be had without waiting for it. Pass the "
            "address as an int, or call block_until_ready() on a JAX array first.",
            code=ValidationCode.ARGUMENT_TYPE,
        ) from None


def find_view(obj: object, place: Place, what: str, stream: int | None = None) -> ArrayView | None:
    """Describe `obj`, or return None if it is no array. Given a consumer `stream`, it may block."""
    try:
        view = obj if isinstance(obj, ArrayView) else read_array(obj, place, what, stream)
    except (GpuSchedError, NeedsExport):
        raise
    except Exception as error:
        raise ArgumentError(
            f"{what} is a {type(obj).__name__} that could not be read as an array "
            f"({type(error).__name__}: {error}). Pass a plain array on one device.",
            code=ValidationCode.ARGUMENT_TYPE,
        ) from error

    if view is None:
        return None
    if view.dtype.hasobject:
        raise ArgumentError(
            f"{what} holds Python objects, which a device cannot use. Convert it to a numeric "
            "type with .astype().",
            code=ValidationCode.ARRAY_DTYPE,
        )
    if view.host is not None and place.pinned.cover(view.start, view.end):
        use_in_place(view)
    if view.producer is not None:
        check_producer(view.producer, place, what)
    return view


def announce_writes(spans: Iterable[Span]) -> None:
    """Tell the frameworks what work is about to write. Binding does this for its arguments."""
    for span in spans:
        if span.access != READ:
            announce_write(span.owner)


def access_to(argument: object, view: ArrayView, access: int, what: str) -> int:
    """The access to all of the view's range: `access`, unless the argument's wrappers say another.

    It refuses a write to read-only memory.
    """
    if view.handle is not None:
        access = view.handle.access
    if type(argument) is Marked:
        access = argument.access or access
    if access != READ and not view.writable:
        cause, instead = adapter_of(view).why_read_only(view)
        raise ArgumentError(
            f"{what} may be written by the kernel, but is {cause}. If the kernel only reads it, "
            f"make the pointer const or pass read(x). Otherwise pass {instead}.",
            code=ValidationCode.ARRAY_READ_ONLY,
        )
    if type(argument) is Marked and argument.unordered:
        if view.host is not None:
            raise ArgumentError(
                f"{what} is host memory, which is staged as a whole and so cannot be unordered. "
                "Leave out unordered(), or move it with sched.to_device().",
                code=ValidationCode.ARRAY_MEMORY,
            )
        return UNORDERED
    # What lies in the gaps of a strided view survives the write.
    return READWRITE if access == WRITE and not view.contiguous else access


class Usage:
    """The device memory that a submission uses, and the streams that it must follow."""

    __slots__ = ("producers", "spans")

    def __init__(self) -> None:
        self.spans: list[Span] = []
        self.producers: tuple[Producer, ...] = ()

    def add(self, view: ArrayView, access: int) -> None:
        if view.nbytes:
            span = new_span(view.start, view.end, access, view.owner)
            self.spans.append(holding_span(span) if access == UNORDERED else span)
        elif type(view.owner) is Pointer and view.owner.owner is not None:
            # Only a span keeps an owner alive, and reading one byte is the least that one can say.
            self.spans.append(new_span(view.start, view.start + 1, READ, view.owner))
        else:
            return
        producer = view.producer
        if producer is not None and all(known[0] != producer[0] for known in self.producers):
            self.producers += (producer,)

    def touch(self, objs: Sequence[object], place: Place, what: str) -> list[ArrayView]:
        """Add the arrays of `touches=`, and return their views."""
        if not isinstance(objs, (tuple, list)):
            raise ArgumentError(
                f"{what} must be a list of arrays, not {type(objs).__name__}. Write touches=[x].",
                code=ValidationCode.ARGUMENT_TYPE,
            )

        views = []
        for index, obj in enumerate(objs):
            item = f"{what}[{index}]"
            view = inspect(obj, place, item, or_handle=True)
            if view.host is not None:
                raise ArgumentError(
                    f"{item} is host memory, which a kernel can reach only as an argument. Pass "
                    "it as one, or move it with sched.to_device().",
                    code=ValidationCode.ARRAY_MEMORY,
                )
            if type(view.owner) is Pointer and not view.nbytes:
                raise ArgumentError(
                    f"{item} has no size, so it would order nothing. Write "
                    "pointer(address, nbytes).",
                    code=ValidationCode.ARRAY_EXTENT,
                )
            self.add(view, access_to(obj, view, READWRITE, item))
            views.append(view)
        return views
