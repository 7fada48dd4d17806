"""The texture and surface objects of CuPy and cuda.core."""

from __future__ import annotations

from typing import Any

from ..._describe.access import READ, READWRITE, Pointer
from ..._describe.errors import ArgumentError, ValidationCode
from ..imported import is_a
from ..views import LEGACY_STREAM, ArrayView, Handle, Place, Producer, opaque_view, require_gpu
from .base import Adapter, Reader
from .cupy import current_producer

_CUPY, _CUDA_CORE = "cupy.cuda.texture", "cuda.core.texture"


class TextureAdapter(Adapter):
    """Such an object is ordered on the memory behind it, so a texture waits for its surface."""

    def __init__(self, read_array: Reader) -> None:
        self._read_array = read_array

    def accepts(self, obj: object) -> bool:
        names = ("TextureObject", "SurfaceObject")
        return any(is_a(obj, module, name) for module in (_CUPY, _CUDA_CORE) for name in names)

    def view(self, array: Any, place: Place, what: str, stream: int | None) -> ArrayView:
        require_gpu(place, what)
        is_cupy = hasattr(array, "ResDesc")
        source = self.behind(array, None)
        if not _handle(array):
            raise ArgumentError(
                f"{what} has been closed. Close it only after its last use.",
                code=ValidationCode.ARRAY_MEMORY,
            )

        producer: Producer = current_producer(place) if is_cupy else (LEGACY_STREAM, None)
        linear = self._read_array(source, place, what, None)
        if linear is None:
            view = opaque_view(_handle(source))
        else:
            view = opaque_view(0)
            view.address, view.start, view.end = linear.address, linear.start, linear.end
            view.writable = linear.writable
        view.owner, view.producer = Pointer(view.start, view.end - view.start, array), producer

        data = _handle(array).to_bytes(8, "little")
        if any(is_a(array, module, "SurfaceObject") for module in (_CUPY, _CUDA_CORE)):
            view.handle = Handle("a surface object", data, READWRITE)
        else:
            view.handle = Handle("a texture object", data, READ)
        return view

    def behind(self, array: Any, hold: Any) -> object:
        if not hasattr(array, "ResDesc"):
            return array.resource.source
        return array.ResDesc.arr if array.ResDesc.cuArr is None else array.ResDesc.cuArr


def _handle(obj: Any) -> int:
    return int(obj.ptr if hasattr(obj, "ptr") else obj.handle)
