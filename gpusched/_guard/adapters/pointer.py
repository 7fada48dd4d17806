"""Raw addresses, as `pointer` gives them."""

from __future__ import annotations

from typing import Any

from ..._describe.access import Pointer
from ..lifetimes import UNKNOWN
from ..views import ArrayView, Place, locate, raw_view
from .base import Adapter


class PointerAdapter(Adapter):
    def accepts(self, obj: object) -> bool:
        return isinstance(obj, Pointer)

    def view(self, array: Any, place: Place, what: str, stream: int | None) -> ArrayView:
        view = raw_view(array)
        return locate(view, place, what) if array.address else view

    def behind(self, array: Any, hold: Any) -> object:
        return UNKNOWN if array.owner is None else array.owner
