"""CuPy's arrays."""

from __future__ import annotations

from typing import Any

from ..._describe.info import MemoryKind
from ..._describe.spans import Span, new_span
from ..accepted import AcceptedDtypes
from ..lifetimes import watch, watch_wrapper
from ..views import ArrayView, Place, producer_of, require_device, require_gpu
from .base import Adapter, is_a, loaded


class CupyReader:
    """The quick reader, for one device. It can be made once CuPy has been imported."""

    def __init__(self, device: int) -> None:
        self.array_type = loaded("cupy", "ndarray")
        self._device = device
        self._current_stream = loaded("cupy.cuda", "get_current_stream")

    def span(self, array: Any, dtypes: AcceptedDtypes, access: int) -> Span | None:
        """None leaves the array to the full reader."""
        memory = array.data
        if not (dtypes.tune_to(array) and array._c_contiguous and memory.device_id == self._device):
            return None
        start, size = memory.ptr, array.size  # which takes a third as long as `nbytes`
        return new_span(start, start + size * dtypes.itemsize, access, array)

    def current_stream(self) -> Any:
        return self._current_stream(self._device)


class CupyAdapter(Adapter):
    def accepts(self, obj: object) -> bool:
        return is_a(obj, "cupy", "ndarray")

    def view(self, array: Any, place: Place, what: str, stream: int | None) -> ArrayView:
        require_gpu(place, what)
        memory = array.data
        elsewhere = array.nbytes and memory.device_id != place.device
        if elsewhere and place.pointer_info(memory.ptr).kind is not MemoryKind.MANAGED:
            require_device(memory.device_id, place, what)

        current = loaded("cupy.cuda", "get_current_stream")(place.device)
        return ArrayView(
            memory.ptr,
            array.shape,
            array.dtype,
            array,
            strides=array.strides,
            producer=producer_of(current.ptr, current),
        )

    def behind(self, array: Any, hold: Any) -> object:
        memory = array.data.mem
        lender = getattr(memory, "_owner", None)  # what `cupy.asarray` was given
        if lender is not None:
            return lender
        if type(memory).__name__ in ("UnownedMemory", "DLPackMemory"):
            return watch_wrapper(memory, array.data.ptr, memory.size)
        return watch(memory)

    def device(self, array: Any) -> int:
        return max(int(array.data.device_id), 0)
