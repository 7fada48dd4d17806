"""Which adapter reads an object."""

from __future__ import annotations

from ..views import ArrayView, Borrowed, Place, source_of
from .base import Adapter
from .buffers import BufferAdapter
from .cupy import CupyAdapter
from .device_array import DeviceArrayAdapter
from .dlpack import DlpackAdapter
from .interface import interface_view
from .jax import JaxAdapter
from .numpy import NumpyAdapter
from .pointer import PointerAdapter
from .torch import TorchAdapter

_BY_TYPE: tuple[Adapter, ...] = (
    DeviceArrayAdapter(),
    NumpyAdapter(),
    PointerAdapter(),
    CupyAdapter(),
    TorchAdapter(),
    JaxAdapter(),
    BufferAdapter(),
)
_DLPACK = DlpackAdapter()
_GENERAL = Adapter()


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
    return adapter_for(source_of(view)) or (_DLPACK if type(view.owner) is Borrowed else _GENERAL)
