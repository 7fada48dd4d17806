"""Arrays of any kind: their bytes, their owners, and the streams that produce them."""

from __future__ import annotations

import array
import mmap
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from .._describe.access import READ, READWRITE, WRITE, Marked, Pointer, pointer
from .._describe.errors import ArgumentError, GpuSchedError, ValidationCode
from .._describe.info import MemoryKind, PointerInfo
from .._describe.spans import Span, new_span
from .dlpack import dlpack_view
from .dtypes import BFLOAT16, canonical, dtype_name
from .frameworks import cupy_view, is_a, jax_view, numpy_view, torch_view, why_read_only
from .interface import interface_view
from .views import (
    ArrayView,
    Borrowed,
    NeedsExport,
    Place,
    Producer,
    SchedulerArray,
    check_producer,
    device_view,
    locate,
    producer_of,
)

__all__ = [
    "BFLOAT16",
    "ArrayView",
    "NeedsExport",
    "Place",
    "Producer",
    "SchedulerArray",
    "address_of",
    "allocation_of",
    "canonical",
    "check_producer",
    "device_view",
    "dtype_name",
    "inspect",
    "named_stream",
    "touched",
]

_BUFFERS = (bytes, bytearray, memoryview, array.array, mmap.mmap)
_BYTE = np.dtype(np.uint8)


def inspect(obj: object, place: Place, what: str) -> ArrayView:
    """Describe an array without blocking, or raise `NeedsExport`. `what` opens any refusal."""
    if type(obj) is Marked:
        obj = obj.target
    view = find_view(obj, place, what)
    if view is None:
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
        where = place if isinstance(obj, SchedulerArray) else _anywhere(obj)
        return inspect(obj, where, "pointer_info: the target").address
    except NeedsExport:
        raise ArgumentError(
            "pointer_info: this array's address cannot be had without waiting for it. Pass the "
            "address as an int, or call block_until_ready() on a JAX array first.",
            code=ValidationCode.ARGUMENT_TYPE,
        ) from None


def _anywhere(obj: Any) -> Place:
    """A place that has no objection to `obj`: on its device, and with all memory in reach."""
    device = obj.get_device() if is_a(obj, "torch", "Tensor") else 0
    if is_a(obj, "cupy", "ndarray"):
        device = max(obj.data.device_id, 0)
    elif is_a(obj, "jax", "Array"):
        device = getattr(getattr(obj, "device", None), "local_hardware_id", None) or 0
    return Place(device, True, "any", lambda _: PointerInfo(MemoryKind.MANAGED), lambda _: False)


def find_view(obj: object, place: Place, what: str, stream: int | None = None) -> ArrayView | None:
    """Describe `obj`, or return None if it is no array. Given a consumer `stream`, it may block."""
    try:
        view = _read(obj, place, what, stream)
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
    if view.producer is not None:
        check_producer(view.producer, place, what)
    return view


def _read(obj: Any, place: Place, what: str, stream: int | None) -> ArrayView | None:
    if isinstance(obj, ArrayView):
        return obj
    if isinstance(obj, SchedulerArray):
        return _own_view(obj, place, what)
    if isinstance(obj, np.ndarray):
        return numpy_view(obj, what)
    if isinstance(obj, Pointer):
        view = ArrayView(obj.address, (obj.nbytes,), _BYTE, obj)
        return locate(view, place, what) if obj.address else view
    if is_a(obj, "cupy", "ndarray"):
        return cupy_view(obj, place, what)
    if is_a(obj, "torch", "Tensor"):
        return torch_view(obj, place, what)
    if is_a(obj, "jax", "Array"):
        return jax_view(obj, place, stream, what)
    if isinstance(obj, _BUFFERS):
        return numpy_view(np.asarray(memoryview(obj)), what)

    interface = getattr(obj, "__cuda_array_interface__", None)
    if interface is not None:
        return interface_view(obj, interface, place, what)
    if not hasattr(obj, "__dlpack__"):
        return None
    if stream is None:
        raise NeedsExport
    return dlpack_view(obj, place, stream, what)


def _own_view(obj: SchedulerArray, place: Place, what: str) -> ArrayView:
    view = obj._view
    if view is None or view.owner.released:
        raise ArgumentError(
            f"{what} has been released. Call release() only after the array's last use."
            if view is None
            else f"{what} was released when its scheduler closed. Copy or export it before that.",
            code=ValidationCode.ARRAY_MEMORY,
        )
    if obj._place is not place:
        raise ArgumentError(
            f"{what} belongs to another scheduler, whose work this one cannot order. Pass it "
            "through cupy.asarray() or torch.from_dlpack(), or copy it by way of the host.",
            code=ValidationCode.ARRAY_MEMORY,
        )
    return view


def touched(
    objs: Sequence[object], place: Place, what: str
) -> tuple[list[Span], tuple[Producer, ...]]:
    """The spans and producers of `touches=`: device memory that no argument points to."""
    if not isinstance(objs, (tuple, list)):
        raise ArgumentError(
            f"{what} must be a list of arrays, not {type(objs).__name__}. Write touches=[x].",
            code=ValidationCode.ARGUMENT_TYPE,
        )

    usage = Usage()
    for index, obj in enumerate(objs):
        item = f"{what}[{index}]"
        view = inspect(obj, place, item)
        if view.host is not None:
            raise ArgumentError(
                f"{item} is host memory, which a kernel can reach only as an argument. Pass it "
                "as one, or move it with sched.to_device().",
                code=ValidationCode.ARRAY_MEMORY,
            )
        if type(view.owner) is Pointer and not view.nbytes:
            raise ArgumentError(
                f"{item} has no size, so it would order nothing. Write pointer(address, nbytes).",
                code=ValidationCode.ARRAY_EXTENT,
            )
        stated = obj.access if type(obj) is Marked else 0
        usage.add(view, permitted_access(view, stated or READWRITE, item))
    return usage.spans, usage.producers


def permitted_access(view: ArrayView, access: int, what: str) -> int:
    """Refuse a write to read-only memory, and return the access to all of the view's range."""
    if access != READ and not view.writable:
        cause, instead = why_read_only(view)
        raise ArgumentError(
            f"{what} may be written by the kernel, but is {cause}. If the kernel only reads it, "
            f"make the pointer const or pass read(x). Otherwise pass {instead}.",
            code=ValidationCode.ARRAY_READ_ONLY,
        )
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
            self.spans.append(new_span(view.start, view.end, access, view.owner))
            producer = view.producer
            if producer is not None and all(known[0] != producer[0] for known in self.producers):
                self.producers += (producer,)
        elif type(view.owner) is Pointer and view.owner.owner is not None:
            # Only a span keeps an owner alive, and reading one byte is the least that one can say.
            self.spans.append(new_span(view.start, view.start + 1, READ, view.owner))


def named_stream(stream: Any) -> Producer:
    """The producer that a caller names with `stream=`."""
    handle: object = None
    if isinstance(stream, (int, np.integer)) and not isinstance(stream, bool):
        handle = int(stream)
    elif hasattr(stream, "__cuda_stream__"):
        handle = _protocol_handle(stream)
    elif any("Stream" in cls.__name__ for cls in type(stream).__mro__):
        # Older PyTorch and CuPy. Events and memory have a `ptr` too, hence the look at the name.
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", None))

    if not isinstance(handle, int) or not 0 <= handle < 1 << 64:
        raise ArgumentError(
            f"This {type(stream).__name__} is not a CUDA stream. Pass a CuPy or PyTorch stream, "
            "an object with __cuda_stream__, or a stream's handle as an int.",
            code=ValidationCode.STREAM,
        )
    return producer_of(handle, stream)


def _protocol_handle(stream: Any) -> object:
    answer = stream.__cuda_stream__
    if callable(answer) and not isinstance(stream, type):  # its first draft was an attribute
        answer = answer()
    match answer:
        case (0, handle):
            return handle
    return None


class _NeverFreed:
    """Stands for memory whose end cannot be observed."""


_NEVER_FREED = _NeverFreed()


def allocation_of(owner: Any) -> object:
    """The object whose death means that `owner`'s memory is freed. It can be weakly referenced."""
    if type(owner) is Pointer:
        owner = owner.owner
    if type(owner) is Borrowed:
        owner = owner.hold if is_a(owner.array, "torch", "Tensor") else owner.array
    elif is_a(owner, "torch", "Tensor"):
        owner = owner.untyped_storage()
    while _is_ndarray(owner) and _is_ndarray(owner.base):
        owner = owner.base

    try:
        weakref.ref(owner)
    except TypeError:
        return _NEVER_FREED
    return owner


def _is_ndarray(obj: object) -> bool:
    return isinstance(obj, np.ndarray) or is_a(obj, "cupy", "ndarray")
