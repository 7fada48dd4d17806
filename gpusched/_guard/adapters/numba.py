"""Numba's device arrays, which are read through their interface."""

from __future__ import annotations

from typing import Any

from ..imported import is_a
from ..lifetimes import watch
from ..views import ArrayView, Place
from .base import ProtocolAdapter
from .interface import interface_view


class NumbaAdapter(ProtocolAdapter):
    def __init__(self) -> None:
        super().__init__("cupy", "cupy.asarray(x)")

    def accepts(self, obj: object) -> bool:
        return is_a(obj, "numba.cuda.cudadrv.devicearray", "DeviceNDArrayBase")

    def view(self, array: Any, place: Place, what: str, stream: int | None) -> ArrayView:
        return interface_view(array, array.__cuda_array_interface__, place, what)

    def behind(self, array: Any, hold: Any) -> object:
        owner = array.gpu_data.owner  # its allocation, or what `as_cuda_array` was given
        return watch(owner) if is_a(owner, "numba.cuda.cudadrv.driver", "MemoryPointer") else owner
