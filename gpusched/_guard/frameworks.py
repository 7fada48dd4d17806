"""Reading the arrays of NumPy, CuPy, PyTorch and JAX.

No framework is imported here. If one is missing from `sys.modules`, nothing can be its array.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._describe.errors import ArgumentError, ValidationCode
from .._describe.info import MemoryKind
from .dlpack import dlpack_view
from .dtypes import dtype_name, stand_in
from .interface import masked
from .views import (
    ArrayView,
    Borrowed,
    NeedsExport,
    Place,
    on_host,
    producer_of,
    require_device,
    require_gpu,
)

_SHARED_WITH_NUMPY = {
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
}


def loaded(module: str, name: str) -> Any:
    """Something from a module, or None if the program has not imported that module."""
    return getattr(sys.modules.get(module), name, None)


def is_a(obj: object, module: str, name: str) -> bool:
    """Whether `obj` is an instance of a framework's class."""
    cls = loaded(module, name)
    return cls is not None and isinstance(obj, cls)


def numpy_view(array: NDArray[Any], what: str) -> ArrayView:
    if type(array) is not np.ndarray and is_a(array, "numpy.ma", "MaskedArray"):
        raise masked(what)
    return ArrayView(
        array.ctypes.data,
        array.shape,
        array.dtype,
        array,
        strides=None if array.flags.c_contiguous else array.strides,
        writable=array.flags.writeable,
        host=np.asarray(array).view(),  # whose shape its owner cannot change
    )


def cupy_view(array: Any, place: Place, what: str) -> ArrayView:
    require_gpu(place, what)
    memory = array.data
    elsewhere = array.nbytes and memory.device_id != place.device
    if elsewhere and place.pointer_info(memory.ptr).kind is not MemoryKind.MANAGED:
        require_device(memory.device_id, place, what)

    stream = loaded("cupy.cuda", "get_current_stream")(place.device)
    return ArrayView(
        memory.ptr,
        array.shape,
        array.dtype,
        array,
        strides=array.strides,
        producer=producer_of(stream.ptr, stream),
    )


def torch_view(tensor: Any, place: Place, what: str) -> ArrayView:
    _require_plain_elements(tensor, what)
    dtype = torch_dtype(tensor.dtype)
    view = ArrayView(
        tensor.data_ptr(),
        tuple(tensor.shape),
        dtype,
        Borrowed(tensor, tensor.untyped_storage()),
        strides=tuple(step * dtype.itemsize for step in tensor.stride()),
        # Autograd would not know of the write, and would go on to compute wrong gradients.
        writable=not tensor.requires_grad,
    )
    storage = view.owner.hold
    if view.nbytes and (not view.address or view.end > storage.data_ptr() + storage.nbytes()):
        raise ArgumentError(
            f"{what} is a tensor with no memory behind its elements: it is a wrapper, or its "
            "storage has been freed or shrunk. Pass a plain tensor that holds the data.",
            code=ValidationCode.ARRAY_MEMORY,
        )
    if not tensor.is_cuda:
        return on_host(view)

    require_gpu(place, what)
    require_device(tensor.get_device(), place, what)
    view.producer = producer_of(torch_stream_reader()(place.device), None)
    return view


def _require_plain_elements(tensor: Any, what: str) -> None:
    code = ValidationCode.ARRAY_LAYOUT
    if not (tensor.is_cuda or tensor.is_cpu):
        problem = f"on the {tensor.device.type} device"
        remedy, code = "Pass a CUDA or CPU tensor", ValidationCode.ARRAY_MEMORY
    elif tensor.is_nested:
        problem, remedy = "of nested rows", "Pass .values() or .to_padded_tensor(0)"
    elif tensor.layout is not loaded("torch", "strided"):
        problem, remedy = f"with the layout {tensor.layout}", "Pass .to_dense(), or its parts"
    elif tensor.is_quantized:
        problem, remedy = "of quantized values", "Pass .int_repr() or .dequantize()"
    elif tensor.is_conj():
        problem, remedy = "whose memory has not been conjugated yet", "Pass .resolve_conj()"
    elif tensor.is_neg():
        problem, remedy = "whose memory has not been negated yet", "Pass .resolve_neg()"
    else:
        return
    raise ArgumentError(f"{what} is a tensor {problem}. {remedy}.", code=code)


@cache
def torch_dtype(dtype: Any) -> np.dtype[Any]:
    name = str(dtype).removeprefix("torch.")
    return np.dtype(name) if name in _SHARED_WITH_NUMPY else stand_in(name, dtype.itemsize)


def torch_stream_reader() -> Callable[[int], int]:
    """A function from a device to PyTorch's current stream, which PyTorch never destroys."""
    # The public way builds a Stream object. Triton and torch.compile use the private one too.
    raw: Callable[[int], int] | None = loaded("torch._C", "_cuda_getCurrentRawStream")
    return raw or (lambda device: int(loaded("torch.cuda", "current_stream")(device).cuda_stream))


def jax_view(array: Any, place: Place, stream: int | None, what: str) -> ArrayView:
    """With no `stream`, only an array that is ready can be read: its export has no wait to make.

    It goes through DLPack even then, since only an export holds the buffer against `delete()`.
    """
    if array.is_deleted():
        raise ArgumentError(
            f"{what} is a JAX array that has been deleted or donated. Pass a live one.",
            code=ValidationCode.ARRAY_MEMORY,
        )
    if stream is None and not array.is_ready():
        raise NeedsExport

    view = dlpack_view(array, place, stream, what)
    view.writable = False
    view.dtype = array.dtype  # ml_dtypes knows bfloat16 and its kin better than our stand-ins do
    return view if view.host is None else on_host(view)


def source_of(view: ArrayView) -> object:
    """The array that `view` describes."""
    return view.owner.array if type(view.owner) is Borrowed else view.owner


def how_to_convert(view: ArrayView, dtype: np.dtype[Any]) -> str:
    name = dtype_name(dtype)
    if is_a(source_of(view), "torch", "Tensor"):
        return f".to(torch.{name})"
    return ".astype(ml_dtypes.bfloat16)" if name == "bfloat16" else f'.astype("{name}")'


def how_to_make_contiguous(view: ArrayView) -> str:
    if is_a(source_of(view), "torch", "Tensor"):
        return ".contiguous()"
    return "ascontiguousarray()"


def why_read_only(view: ArrayView) -> tuple[str, str]:
    """What makes `view` read-only, and what to pass instead."""
    source = source_of(view)
    if is_a(source, "torch", "Tensor"):
        return "a tensor that requires gradients", "x.detach() to write behind autograd's back"
    if is_a(source, "jax", "Array"):
        return "a JAX array, which is immutable", "an array from sched.empty() for the result"
    return "read-only", "a writable copy"
