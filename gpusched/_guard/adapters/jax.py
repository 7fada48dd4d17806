"""JAX's arrays."""

from __future__ import annotations

from typing import Any

from ..._describe.errors import ArgumentError, ValidationCode
from ..imported import is_a
from ..lifetimes import watch
from ..views import ArrayView, NeedsExport, Place, on_host
from .base import Adapter
from .dlpack import dlpack_view


class JaxAdapter(Adapter):
    def accepts(self, obj: object) -> bool:
        return is_a(obj, "jax", "Array")

    def view(self, array: Any, place: Place, what: str, stream: int | None) -> ArrayView:
        """With no `stream`, only an array that is ready can be read: it needs no wait.

        It goes through DLPack even then, since only an export holds the buffer against `delete()`.
        """
        if array.is_deleted():
            raise ArgumentError(
                f"{what} is a JAX array that has been deleted or donated. Pass a live one.",
                code=ValidationCode.ARRAY_MEMORY,
            )
        if stream is None and not array.is_ready():
            raise NeedsExport

        view = dlpack_view(array, place, stream, what)
        view.writable = False
        view.dtype = array.dtype  # the type of ml_dtypes, rather than our stand-in for it
        return view if view.host is None else on_host(view)

    def behind(self, array: Any, hold: Any) -> object:
        return watch(array)

    def device(self, array: Any) -> int:
        return getattr(getattr(array, "device", None), "local_hardware_id", None) or 0

    def why_read_only(self, view: ArrayView) -> tuple[str, str]:
        return "a JAX array, which is immutable", "an array from sched.empty() for the result"
