"""The buffers of cuda.core, which are bytes of no type."""

from __future__ import annotations

from typing import Any

from ..._describe.access import Pointer
from ..._describe.errors import ArgumentError, ValidationCode
from ..imported import is_a
from ..lifetimes import watch, watch_wrapper
from ..views import LEGACY_STREAM, ArrayView, Place, locate, raw_view, require_gpu
from .base import Adapter


class CudaCoreAdapter(Adapter):
    def accepts(self, obj: object) -> bool:
        return is_a(obj, "cuda.core", "Buffer") or is_a(obj, "cuda.core.experimental", "Buffer")

    def view(self, array: Any, place: Place, what: str, stream: int | None) -> ArrayView:
        require_gpu(place, what)
        if getattr(array, "is_closed", False) or (array.size and not _address(array)):
            raise ArgumentError(
                f"{what} is a Buffer that has been closed. Close it only after its last use.",
                code=ValidationCode.ARRAY_MEMORY,
            )
        view = raw_view(Pointer(_address(array), array.size, array))
        view.producer = LEGACY_STREAM, None  # cuda.core has no current stream
        return locate(view, place, what) if array.size else view

    def behind(self, array: Any, hold: Any) -> object:
        if array.memory_resource is not None:
            return watch(array, _address)
        lender = getattr(array, "owner", None)
        return watch_wrapper(array, _address(array), array.size) if lender is None else lender


def _address(buffer: Any) -> int:
    return int(buffer.handle or 0)
