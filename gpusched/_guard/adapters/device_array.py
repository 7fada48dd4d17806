"""A scheduler's own arrays."""

from __future__ import annotations

from typing import Any

from ..._describe.errors import ArgumentError, ValidationCode
from ..._describe.spans import Span, new_span
from ..accepted import AcceptedDtypes
from ..lifetimes import watch
from ..owned import OwnedMemory
from ..views import LEGACY_STREAM, ArrayView, Place, SchedulerArray
from .base import Adapter, spelled


class DeviceArrayReader:
    """The quick reader, for one scheduler."""

    def __init__(self, place: Place) -> None:
        self._place = place
        self.saw_exported = False  # such an array follows the default stream

    def span(self, array: SchedulerArray, dtypes: AcceptedDtypes, access: int) -> Span | None:
        """None leaves the array to the full reader."""
        view = array._view
        owner: OwnedMemory = view.owner
        if array._place is not self._place or owner.released:
            return None
        if not (view.contiguous and view.writable and dtypes.tune_to(view.dtype, view)):
            return None
        if owner.producer is not None:
            if owner.producer[0] != LEGACY_STREAM:
                return None
            self.saw_exported = True
        return new_span(view.start, view.end, access, owner)


class DeviceArrayAdapter(Adapter):
    def accepts(self, obj: object) -> bool:
        return isinstance(obj, SchedulerArray)

    def view(self, array: Any, place: Place, what: str, stream: int | None) -> ArrayView:
        view: ArrayView = array._view
        if view.owner.released and (view.owner.is_freed or not view.owner.is_held_by_this_call()):
            raise ArgumentError(
                f"{what} was released when its scheduler closed. Copy or export it before that."
                if view.owner.was_closed
                else f"{what} has been released. Call release() only after the array's last use.",
                code=ValidationCode.ARRAY_MEMORY,
            )
        if array._place is not place:
            raise ArgumentError(
                f"{what} belongs to another scheduler, whose work this one cannot order. Pass it "
                "through cupy.asarray() or torch.from_dlpack(), or copy it by way of the host.",
                code=ValidationCode.ARRAY_MEMORY,
            )
        view.producer = view.owner.producer
        return view

    def behind(self, array: Any, hold: Any) -> object:
        return watch(array._view.owner)

    def how_to_convert(self, dtype: str) -> str:
        return f"a kernel, or on the host: to_host, then astype({spelled(dtype)}), then to_device"

    def how_to_make_contiguous(self) -> str:
        return "the scheduler's to_device"
