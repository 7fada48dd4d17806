"""One description for every kind of array, and for the device that it must be on."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._describe.access import Pointer
from .._describe.errors import ArgumentError, ValidationCode
from .._describe.info import MemoryKind, PointerInfo
from .pinned import PinnedRanges

Producer = tuple[int, object]
"""A CUDA stream's handle, and an object that keeps that stream alive."""

LEGACY_STREAM = 1
PER_THREAD_STREAM = 2
BEYOND_ALL_MEMORY = 1 << 62

_BYTE = np.dtype(np.uint8)


class NeedsExport(Exception):
    """Reading this array could block, so `export` must do it on a worker thread."""


class Place:
    """A scheduler's device, as far as the guard needs to know it. The calls are its backend's."""

    __slots__ = (
        "backend_name",
        "copies_rows",
        "device",
        "encode_tensor_map",
        "is_capturing",
        "is_foreign",
        "is_gpu",
        "pinned",
        "pointer_info",
    )

    def __init__(
        self,
        device: int,
        is_gpu: bool,
        backend_name: str,
        pointer_info: Callable[[int], PointerInfo],
        is_capturing: Callable[[int], bool],
        is_foreign: Callable[[int], bool] = lambda _: False,
        encode_tensor_map: Callable[..., bytes] | None = None,
        copies_rows: bool = False,
    ) -> None:
        self.device = device
        self.is_gpu = is_gpu
        self.backend_name = backend_name
        self.pointer_info = pointer_info
        self.is_capturing = is_capturing
        self.is_foreign = is_foreign
        self.encode_tensor_map = encode_tensor_map
        self.copies_rows = copies_rows  # whether its pump takes `Opcode.COPY_ROWS`
        self.pinned = PinnedRanges()


def anywhere(device: int) -> Place:
    """A place that objects to no array of `device`, for when only its address is wanted."""
    return Place(device, True, "any", lambda _: PointerInfo(MemoryKind.MANAGED), lambda _: False)


class Handle(NamedTuple):
    """What a kernel receives by value in place of an address, and the access that it allows."""

    name: str
    data: bytes
    access: int


_VIEW_FIELDS = (
    *("address", "start", "end", "nbytes", "shape", "strides", "dtype", "contiguous"),
    *("writable", "owner", "producer", "host", "snapshot", "handle", "is_pinned"),
)


class ArrayView:
    """Where an array's elements are, and what they are.

    `address` is that of the first element and `nbytes` counts the elements alone. All of them lie
    from `start` to `end`, with any gaps between them. `strides` is in bytes, and is None if the
    array is `contiguous`, which means C order. `host` is set for memory that must be staged,
    and `is_pinned` for host memory that the device uses in place instead.
    `snapshot` is a copy that `capture` took, in case the array is to be passed by value. `handle`
    is set if the kernel reaches the memory through a texture, a surface or a tensor map.
    """

    __slots__ = _VIEW_FIELDS

    def __init__(
        self,
        address: int,
        shape: tuple[int, ...],
        dtype: np.dtype[Any],
        owner: Any,
        *,
        strides: tuple[int, ...] | None = None,
        writable: bool = True,
        producer: Producer | None = None,
        host: NDArray[Any] | None = None,
    ) -> None:
        self.address: int = address
        self.shape: tuple[int, ...] = shape
        self.dtype: np.dtype[Any] = dtype
        self.owner: Any = owner
        self.writable: bool = writable
        self.producer = producer
        self.host = host
        self.is_pinned = False
        self.snapshot: NDArray[Any] | None = None
        self.handle: Handle | None = None
        self.nbytes: int = math.prod(shape) * dtype.itemsize

        if strides is None or not self.nbytes or _is_c_order(shape, strides, dtype.itemsize):
            self.strides = None
            self.start = address
            self.end = address + self.nbytes
        else:
            reaches = [(length - 1) * step for length, step in zip(shape, strides, strict=True)]
            self.strides = strides
            self.start = address + sum(reach for reach in reaches if reach < 0)
            self.end = address + sum(reach for reach in reaches if reach > 0) + dtype.itemsize
        self.contiguous = self.strides is None

    def rows(self, first: int, count: int, shape: tuple[int, ...]) -> ArrayView:
        """Part of the first axis of contiguous device memory, with the shape that it is to have."""
        row = self.nbytes // self.shape[0]
        part = contiguous_view(
            self.address + first * row, shape, self.dtype, self.owner, count * row
        )
        part.writable = self.writable
        return part

    def is_on_host(self) -> bool:
        return self.host is not None or self.is_pinned

    def __copy__(self) -> ArrayView:
        twin = ArrayView.__new__(ArrayView)
        for name in _VIEW_FIELDS:
            setattr(twin, name, getattr(self, name))
        return twin

    def __repr__(self) -> str:
        side = "host" if self.is_on_host() else "device"
        return f"<ArrayView {self.dtype} {self.shape} at {self.address:#x} on the {side}>"


def contiguous_view(
    address: int, shape: tuple[int, ...], dtype: np.dtype[Any], owner: object, nbytes: int
) -> ArrayView:
    """Compiled, this is a C call where a constructor is a Python one."""
    view = ArrayView.__new__(ArrayView)
    view.address = view.start = address
    view.nbytes, view.end = nbytes, address + nbytes
    view.shape, view.dtype, view.owner = shape, dtype, owner
    view.contiguous, view.writable, view.is_pinned = True, True, False
    view.strides = view.producer = view.host = view.snapshot = view.handle = None
    return view


class SchedulerArray:
    """What the guard knows of a `DeviceArray`. Its view's owner is an `OwnedMemory`."""

    __slots__ = ("_place", "_view")

    _place: Place
    _view: ArrayView


class Borrowed:
    """The owner of memory that its array alone does not keep alive.

    A tensor can be given new storage and a JAX array can be donated, so `hold` is kept as well.
    """

    __slots__ = ("array", "hold")

    array: Any
    hold: Any


def borrow(array: object, hold: object) -> Borrowed:
    """Compiled, this is a C call, where a constructor would be Python's."""
    owner = Borrowed.__new__(Borrowed)
    owner.array = array
    owner.hold = hold
    return owner


def source_of(view: ArrayView) -> Any:
    """The array that `view` describes."""
    return view.owner.array if type(view.owner) is Borrowed else view.owner


def device_view(
    address: int, shape: tuple[int, ...], dtype: np.dtype[Any], owner: object
) -> ArrayView:
    """A writable, contiguous view of device memory."""
    return ArrayView(address, shape, dtype, owner)


def raw_view(pointer: Pointer) -> ArrayView:
    """Bytes of no type, which any pointer may take."""
    return ArrayView(pointer.address, (pointer.nbytes,), _BYTE, pointer)


def opaque_view(identity: int) -> ArrayView:
    """Stands for memory that has no address, such as a CUDA array, so that it can be ordered."""
    return ArrayView(identity | BEYOND_ALL_MEMORY, (1,), _BYTE, None)


def use_in_place(view: ArrayView) -> None:
    """Mark host memory that is pinned, at an address which the device shares."""
    view.host, view.is_pinned = None, True


def on_host(view: ArrayView) -> ArrayView:
    """Mark `view` as host memory, by giving it a NumPy array over the same bytes."""
    if view.nbytes:
        view.host = as_ndarray(view).view(view.dtype)
    else:
        view.host = np.empty(view.shape, view.dtype)
    return view


def as_ndarray(view: ArrayView, typestr: str | None = None) -> NDArray[Any]:
    """A NumPy array with the view's address and layout, which keeps its owner alive.

    Its elements are opaque unless `typestr` says otherwise. Never read one of device memory.
    """
    return np.asarray(_Described(view, typestr or f"|V{view.dtype.itemsize}"))


class _Described:
    def __init__(self, view: ArrayView, typestr: str) -> None:
        self.owner = view.owner
        self.__array_interface__ = {
            "version": 3,
            "data": (view.address, not view.writable),
            "shape": view.shape,
            "strides": view.strides,
            "typestr": typestr,
        }


def producer_of(handle: int, owner: object) -> Producer:
    """The pump's thread has a default stream of its own, so the legacy one stands in for both."""
    return (handle, owner) if handle > PER_THREAD_STREAM else (LEGACY_STREAM, None)


def require_gpu(place: Place, what: str) -> None:
    """Refuse a framework's GPU array where there is no GPU to use it."""
    if not place.is_gpu:
        raise ArgumentError(
            f"{what} is in GPU memory, which the {place.backend_name} backend cannot reach. "
            'Copy it to the host, or use Scheduler(backend="gpu").',
            code=ValidationCode.ARRAY_MEMORY,
        )


def require_device(device: int | None, place: Place, what: str) -> None:
    """Refuse memory of another GPU."""
    if device != place.device:
        raise ArgumentError(
            f"{what} is on device {device}, but this scheduler runs on device {place.device}. "
            f"Copy it there, or use Scheduler(device={device}).",
            code=ValidationCode.ARRAY_MEMORY,
            requested=device,
            limit=place.device,
        )


def masked(what: str) -> ArgumentError:
    """The refusal of an array with a mask."""
    return ArgumentError(
        f"{what} has a mask, which a kernel would not see. Fill the masked elements, or pass the "
        "data and the mask as two arrays.",
        code=ValidationCode.ARRAY_LAYOUT,
    )


def locate(view: ArrayView, place: Place, what: str) -> ArrayView:
    """Ask the backend about memory that no framework vouches for, and use the device's address."""
    first = _reachable(view.start, place, what)
    if view.end - view.start > 1:
        _reachable(view.end - 1, place, what)

    if first.kind is MemoryKind.HOST and first.device_address is not None:
        shift = first.device_address - view.start
        view.address += shift
        view.start += shift
        view.end += shift
    return view


def _reachable(address: int, place: Place, what: str) -> PointerInfo:
    info = place.pointer_info(address)
    unmapped = info.kind is MemoryKind.HOST and info.device_address is None
    if unmapped or info.kind is MemoryKind.UNREGISTERED:
        raise ArgumentError(
            f"{what} covers the address {address:#x}, which is not memory that the "
            f"{place.backend_name} backend's device can reach. Check its address and size, and "
            "that it has not been freed. Pass host memory as a NumPy array.",
            code=ValidationCode.ARRAY_MEMORY,
            requested=address,
        )
    if info.kind is MemoryKind.DEVICE and info.device is not None:
        require_device(info.device, place, what)
    return info


def _is_c_order(shape: Sequence[int], strides: Sequence[int], itemsize: int) -> bool:
    expected = itemsize
    for length, step in zip(reversed(shape), reversed(strides), strict=True):
        if length != 1 and step != expected:
            return False
        expected *= length
    return True
