"""DLPack, in both directions."""

from __future__ import annotations

import ctypes
from typing import Any

import numpy as np

from ..._describe.errors import ArgumentError, ValidationCode
from ..dtypes import BFLOAT16, FLOAT8_NAMES, canonical, dtype_name, stand_in
from ..lifetimes import note_export
from ..views import (
    ArrayView,
    Borrowed,
    NeedsExport,
    Place,
    as_ndarray,
    borrow,
    on_host,
    producer_of,
    require_device,
    require_gpu,
)
from .base import ProtocolAdapter

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13

_READ_ONLY, _IS_COPY = 1, 2
_MAX_DIMENSIONS = 64

_DTYPES: dict[tuple[int, int], np.dtype[Any]] = {
    **{(0, bits): np.dtype(f"int{bits}") for bits in (8, 16, 32, 64)},
    **{(1, bits): np.dtype(f"uint{bits}") for bits in (8, 16, 32, 64)},
    **{(2, bits): np.dtype(f"float{bits}") for bits in (16, 32, 64)},
    **{(5, bits): np.dtype(f"complex{bits}") for bits in (64, 128)},
    (4, 16): BFLOAT16,
    (6, 8): np.dtype(bool),
    **{(code, 8): stand_in(name, 1) for code, name in enumerate(FLOAT8_NAMES, 7)},
}
_CODES = {dtype: code for (code, _), dtype in _DTYPES.items()}


class Tensor(ctypes.Structure):
    """`DLTensor`. An unversioned capsule points to a struct that begins with one."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("lanes", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class VersionedTensor(ctypes.Structure):
    """`DLManagedTensorVersioned`."""

    _fields_ = (
        ("major", ctypes.c_uint32),
        ("minor", ctypes.c_uint32),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", Tensor),
    )


# Prototypes of our own, since the functions on `ctypes.pythonapi` are shared with everyone.
_is_capsule = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_capsule_address = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class DlpackAdapter(ProtocolAdapter):
    def accepts(self, obj: object) -> bool:
        return hasattr(obj, "__dlpack__")

    def view(self, array: Any, place: Place, what: str, stream: int | None) -> ArrayView:
        if stream is None:
            raise NeedsExport
        return dlpack_view(array, place, stream, what)

    def why_read_only(self, view: ArrayView) -> tuple[str, str]:
        if _is_capsule(view.owner.hold, b"dltensor"):
            cause = "a DLPack capsule from before 1.0, which cannot say whether it may be written"
            return cause, "torch.from_dlpack(x) or cupy.from_dlpack(x), if you know that it may"
        return super().why_read_only(view)


def refuse_reversed(view: ArrayView) -> None:
    """Both protocols allow a negative stride, but PyTorch ends the process on one."""
    if min(view.strides or (0,)) < 0:
        raise BufferError("A reversed view cannot be exported. Export it unreversed, and flip it.")


def export_capsule(
    view: ArrayView, device: tuple[int, int], max_version: tuple[int, int] | None
) -> object:
    """A capsule for `__dlpack__` to return, which keeps the view's owner alive."""
    code = _CODES.get(canonical(view.dtype))
    if code is None:
        raise BufferError(f"DLPack has no type for {dtype_name(view.dtype)}. Export a view of it.")
    refuse_reversed(view)

    # NumPy makes the capsule, with a deleter that is safe on any thread. We correct its labels.
    size = view.dtype.itemsize
    array = as_ndarray(view, "<c16" if size == 16 else f"<u{size}")
    capsule = array.__dlpack__(max_version=max_version) if max_version else array.__dlpack__()
    tensor, _ = _open(capsule)
    tensor.device_type, tensor.device_id = device
    tensor.code = code
    note_export(view.address, view.owner)
    return capsule


def dlpack_view(array: Any, place: Place, stream: int | None, what: str) -> ArrayView:
    """Borrow `array`, whose producer makes `stream` wait for its contents. This can block."""
    device_type, device = array.__dlpack_device__()
    is_host = device_type in (CPU, CUDA_HOST)
    if is_host:
        stream = None
    elif device_type in (CUDA, CUDA_MANAGED):
        # Judged first, because another device's producer would choke on our stream.
        require_gpu(place, what)
        if device_type == CUDA:
            require_device(device, place, what)
    else:
        raise ArgumentError(
            f"{what} is on a device of DLPack type {int(device_type)}, which is neither CUDA nor "
            "the host. Copy it to one of those.",
            code=ValidationCode.ARRAY_MEMORY,
        )

    try:
        capsule = array.__dlpack__(stream=stream, max_version=(1, 0), copy=False)
    except TypeError:  # a producer from before DLPack 1.0
        capsule = array.__dlpack__(stream=stream)

    tensor, flags = _open(capsule)
    if (tensor.device_type in (CPU, CUDA_HOST)) != is_host:
        raise BufferError("its capsule and its __dlpack_device__ name different devices")

    # The capsule is never marked as used, so it calls the deleter itself when its owner goes.
    view = _describe(tensor, borrow(array, capsule))
    view.writable = not flags & (_READ_ONLY | _IS_COPY)
    if stream is not None:
        view.producer = producer_of(stream, None)
    return on_host(view) if is_host else view


def held_view(owner: Borrowed) -> ArrayView:
    """Describe again the memory of a capsule that `dlpack_view` took."""
    return _describe(_open(owner.hold)[0], owner)


def _open(capsule: object) -> tuple[Tensor, int]:
    """The tensor and its flags. An unversioned capsule has none, and may be of mapped memory."""
    if _is_capsule(capsule, b"dltensor"):
        return Tensor.from_address(_capsule_address(capsule, b"dltensor")), _READ_ONLY
    if not _is_capsule(capsule, b"dltensor_versioned"):
        raise BufferError("its __dlpack__ did not return an unused DLPack capsule")
    managed = VersionedTensor.from_address(_capsule_address(capsule, b"dltensor_versioned"))
    if managed.major != 1:
        raise BufferError(f"it uses DLPack {managed.major}.{managed.minor}, and not 1.x")
    return managed.tensor, managed.flags


def _describe(tensor: Tensor, owner: Borrowed) -> ArrayView:
    if not tensor.bits or tensor.bits % 8 or not tensor.lanes:
        raise BufferError(f"its {tensor.bits}-bit elements are not whole bytes")
    if not 0 <= tensor.ndim <= _MAX_DIMENSIONS or (tensor.ndim and not tensor.shape):
        raise BufferError("its capsule has no valid shape")

    dtype = _DTYPES.get((tensor.code, tensor.bits))
    if dtype is None:
        dtype = stand_in(f"dlpack_type_{tensor.code}", tensor.bits // 8)

    shape = tuple(tensor.shape[: tensor.ndim])
    strides = None
    if tensor.strides:
        element = dtype.itemsize * tensor.lanes
        strides = tuple(step * element for step in tensor.strides[: tensor.ndim])
    if tensor.lanes > 1:
        shape += (tensor.lanes,)
        strides = None if strides is None else (*strides, dtype.itemsize)

    if min(shape, default=0) < 0 or (all(shape) and not tensor.data):
        raise BufferError("its capsule has a negative length or no data")
    return ArrayView((tensor.data or 0) + tensor.byte_offset, shape, dtype, owner, strides=strides)
