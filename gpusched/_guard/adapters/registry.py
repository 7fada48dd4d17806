"""Which adapter reads an object."""

from __future__ import annotations

from ..views import ArrayView, Borrowed, Place, source_of
from .base import Adapter, ProtocolAdapter
from .buffers import BufferAdapter
from .cuda_core import CudaCoreAdapter
from .cupy import CupyAdapter
from .device_array import DeviceArrayAdapter
from .dlpack import DlpackAdapter
from .interface import interface_view
from .jax import JaxAdapter
from .numba import NumbaAdapter
from .numpy import NumpyAdapter
from .pointer import PointerAdapter
from .tensor_map import TensorMapAdapter
from .textures import TextureAdapter
from .torch import TorchAdapter


def adapter_for(obj: object) -> Adapter | None:
    """The adapter that knows this type of object, which says more than any protocol of it."""
    for adapter in _BY_TYPE:
        if adapter.accepts(obj):
            return adapter
    return None


def read_array(obj: object, place: Place, what: str, stream: int | None) -> ArrayView | None:
    """None if `obj` is no array."""
    if (adapter := adapter_for(obj)) is not None:
        return adapter.view(obj, place, what, stream)
    if (interface := getattr(obj, "__cuda_array_interface__", None)) is not None:
        return interface_view(obj, interface, place, what)
    return _DLPACK.view(obj, place, what, stream) if _DLPACK.accepts(obj) else None


def adapter_of(view: ArrayView) -> Adapter:
    """The adapter that has the words for advice about `view`."""
    if hasattr(view.owner, "released"):  # the owner of a DeviceArray's memory
        return _OWN
    if (adapter := adapter_for(source_of(view))) is not None:
        return adapter
    if type(view.owner) is Borrowed:
        return _DLPACK if view.host is None else _HOST_DLPACK
    return _INTERFACE


def is_handle(obj: object) -> bool:
    """Whether `obj` is passed by value, and yet leads to memory."""
    if isinstance(obj, ArrayView):
        return obj.handle is not None
    return any(adapter.accepts(obj) for adapter in _HANDLES)


_OWN = DeviceArrayAdapter()
_HANDLES = (TensorMapAdapter(read_array), TextureAdapter(read_array))
_BY_TYPE: tuple[Adapter, ...] = (
    _OWN,
    NumpyAdapter(),
    PointerAdapter(),
    CupyAdapter(),
    TorchAdapter(),
    JaxAdapter(),
    BufferAdapter(),
    CudaCoreAdapter(),
    NumbaAdapter(),
    *_HANDLES,
)
_DLPACK = DlpackAdapter("cupy", "cupy.from_dlpack(x)")
_HOST_DLPACK = DlpackAdapter("np", "np.from_dlpack(x)")
_INTERFACE = ProtocolAdapter("cupy", "cupy.asarray(x)")
