"""PyTorch's tensors."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from operator import methodcaller
from typing import TYPE_CHECKING, Any

import numpy as np

from ..._describe.access import READ
from ..._describe.errors import ArgumentError, ValidationCode
from ..._describe.spans import Span, new_span
from ..accepted import AcceptedDtypes
from ..caller import torch_stream, torch_stream_reader
from ..dtypes import stand_in
from ..getters import Getter
from ..imported import is_a, loaded
from ..lifetimes import watch, watch_wrapper
from ..views import (
    ArrayView,
    Borrowed,
    Place,
    borrow,
    on_host,
    producer_of,
    require_device,
    require_gpu,
)
from .base import Adapter

if TYPE_CHECKING:  # the compiled module has this from its .pxd
    contiguous_range: Callable[[object, object, int], Any]

IS_COMPILED = not __file__.endswith(".py")

_SHARED_WITH_NUMPY = {
    *("bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64"),
    *("float16", "float32", "float64", "complex64", "complex128"),
}


class TorchReader:
    """The quick reader, for one device. It can be made once PyTorch has been imported."""

    def __init__(self, device: int) -> None:
        self.tensor_type = tensor = loaded("torch", "Tensor")
        self.parameter_type = loaded("torch.nn", "Parameter")
        self._device = device
        self._current_stream = torch_stream_reader()
        self._increment_version = loaded("torch._C", "_increment_version")
        # DLPack's exchange API tells in one C call what takes five of Python's.
        self._exchange = getattr(tensor, "__dlpack_c_exchange_api__", None) if IS_COMPILED else None
        # Found once here, rather than on every tensor.
        self._dtype = Getter(tensor, "dtype")
        self._requires_grad = Getter(tensor, "requires_grad")
        self._data_ptr = tensor.data_ptr
        self._get_device = tensor.get_device
        self._is_contiguous = tensor.is_contiguous
        self._is_neg = tensor.is_neg
        self._untyped_storage = tensor.untyped_storage

    def span(self, tensor: Any, dtypes: AcceptedDtypes, access: int) -> Span | None:
        """None leaves the tensor to the full reader."""
        if (
            not dtypes.tune_to(self._dtype.of(tensor), tensor)
            or (access != READ and self._requires_grad.of(tensor))
            or (dtypes.is_complex and tensor.is_conj())
            or self._is_neg(tensor)
        ):
            return None
        if self._exchange is not None:
            found = contiguous_range(self._exchange, tensor, self._device)  # noqa: F821
            start, nbytes = found.start, found.nbytes
        elif self._get_device(tensor) == self._device and self._is_contiguous(tensor):
            start, nbytes = self._data_ptr(tensor), 0 if tensor.is_nested else tensor.nbytes
        else:
            return None
        storage = self._untyped_storage(tensor)
        base, room = storage.data_ptr(), storage.nbytes()
        if not (base and nbytes) or start + nbytes > base + room:  # as if its storage has shrunk
            return None
        return new_span(start, start + nbytes, access, borrow(tensor, storage))

    def current_stream(self) -> int:
        return self._current_stream(self._device)

    def announce_writes(self, spans: list[Span]) -> None:
        for span in spans:
            if span.access != READ and type(span.owner) is Borrowed:
                owner = span.owner
                self._increment_version((owner.array,))


def announce_write(owner: object) -> None:
    """Tell autograd of a write to a span's owner, so that it refuses to use a value it saved."""
    if type(owner) is Borrowed and is_a(owner.array, "torch", "Tensor"):
        with suppress(RuntimeError):  # before 2.5, for an inference tensor, which is never saved
            loaded("torch.autograd.graph", "increment_version")(owner.array)


class TorchAdapter(Adapter):
    def accepts(self, obj: object) -> bool:
        return is_a(obj, "torch", "Tensor")

    def view(self, array: Any, place: Place, what: str, stream: int | None) -> ArrayView:
        _require_plain_elements(array, what)
        dtype, storage = torch_dtype(array.dtype), array.untyped_storage()
        view = ArrayView(
            array.data_ptr(),
            tuple(array.shape),
            dtype,
            borrow(array, storage),
            strides=tuple(step * dtype.itemsize for step in array.stride()),
            # Autograd could not differentiate the write.
            writable=not array.requires_grad,
        )
        if view.nbytes and (not view.address or view.end > storage.data_ptr() + storage.nbytes()):
            raise ArgumentError(
                f"{what} is a tensor with no memory behind its elements: it is a wrapper, or its "
                "storage has been freed or shrunk. Pass a plain tensor that holds the data.",
                code=ValidationCode.ARRAY_MEMORY,
            )
        if not array.is_cuda:
            return on_host(view)

        require_gpu(place, what)
        require_device(array.get_device(), place, what)
        view.producer = producer_of(torch_stream(place.device) or 0, None)
        return view

    def behind(self, array: Any, hold: Any) -> object:
        storage = array.untyped_storage() if hold is None else hold
        if storage.resizable():  # which PyTorch allows only of memory that it allocated
            return watch(storage, methodcaller("data_ptr"))
        return watch_wrapper(storage, storage.data_ptr(), storage.nbytes())

    def device(self, array: Any) -> int:
        return int(array.get_device())

    def dtype_key(self, view: ArrayView) -> Any:
        return view.owner.array.dtype

    def how_to_convert(self, dtype: str) -> str:
        return f".to(torch.{dtype})"

    def how_to_reinterpret(self, dtype: str) -> str:
        return f".view(torch.{dtype})"

    def how_to_make_contiguous(self) -> str:
        return ".contiguous()"

    def why_read_only(self, view: ArrayView) -> tuple[str, str]:
        return "a tensor that requires gradients", "x.detach() if it may be overwritten"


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
