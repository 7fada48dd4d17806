"""CuPy's arrays and memory pointers."""

from __future__ import annotations

from typing import Any

from ..._describe.access import Pointer
from ..._describe.info import MemoryKind
from ..._describe.spans import Span, new_span
from ..accepted import AcceptedDtypes
from ..caller import cupy_stream
from ..getters import Getter
from ..imported import is_a, loaded
from ..lifetimes import watch, watch_wrapper
from ..views import ArrayView, Place, Producer, producer_of, raw_view, require_device, require_gpu
from .base import Adapter


class CupyReader:
    """The quick reader, for one device. It can be made once CuPy has been imported."""

    def __init__(self, device: int) -> None:
        self.array_type = loaded("cupy", "ndarray")
        self._device = device
        self._data = Getter(self.array_type, "data")
        self._dtype = Getter(self.array_type, "dtype")
        self._size = Getter(self.array_type, "size")  # which takes a third as long as `nbytes`
        self._is_contiguous = Getter(self.array_type, "_c_contiguous")
        self._address = Getter(loaded("cupy.cuda", "MemoryPointer"), "ptr")
        self._device_id = Getter(loaded("cupy.cuda", "MemoryPointer"), "device_id")
        self._current_stream = loaded("cupy.cuda", "get_current_stream")

    def span(self, array: Any, dtypes: AcceptedDtypes, access: int) -> Span | None:
        """None leaves the array to the full reader."""
        memory = self._data.of(array)
        if not (dtypes.tune_to(self._dtype.of(array), array) and self._is_contiguous.of(array)):
            return None
        if self._device_id.of(memory) != self._device:
            return None
        start, size = self._address.of(memory), self._size.of(array)
        return new_span(start, start + size * dtypes.itemsize, access, array)

    def current_stream(self) -> Any:
        return self._current_stream(self._device)


class CupyAdapter(Adapter):
    def accepts(self, obj: object) -> bool:
        return is_a(obj, "cupy", "ndarray") or is_a(obj, "cupy.cuda", "MemoryPointer")

    def view(self, array: Any, place: Place, what: str, stream: int | None) -> ArrayView:
        require_gpu(place, what)
        start = _memory_pointer(array)
        if start is array:  # it has no length, so it may reach to the end of its allocation
            rest = max(start.mem.ptr + start.mem.size - start.ptr, 0)
            view = raw_view(Pointer(start.ptr, rest, array))
        else:
            view = ArrayView(start.ptr, array.shape, array.dtype, array, strides=array.strides)

        elsewhere = view.nbytes and start.device_id != place.device
        if elsewhere and place.pointer_info(start.ptr).kind is not MemoryKind.MANAGED:
            require_device(start.device_id, place, what)
        view.producer = current_producer(place)
        return view

    def behind(self, array: Any, hold: Any) -> object:
        start = _memory_pointer(array)
        memory = start.mem
        lender = getattr(memory, "_owner", None)  # what `cupy.asarray` was given
        if lender is not None:
            return lender
        if type(memory).__name__ in ("UnownedMemory", "DLPackMemory"):
            return watch_wrapper(memory, memory.ptr, memory.size)
        return watch(memory)

    def device(self, array: Any) -> int:
        return max(int(_memory_pointer(array).device_id), 0)

    def how_to_make_contiguous(self) -> str:
        return "cupy.ascontiguousarray(x)"


def current_producer(place: Place) -> Producer:
    stream = cupy_stream(place.device)
    return producer_of(stream.ptr, stream)


def _memory_pointer(array: Any) -> Any:
    return getattr(array, "data", array)
