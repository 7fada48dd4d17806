"""What the guard asks about one kind of array."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..imported import loaded as loaded
from ..views import ArrayView, Place

Reader = Callable[[object, Place, str, int | None], ArrayView | None]
"""Reads any array, for the adapter of something that contains one."""


def spelled(dtype: str) -> str:
    """How a program that uses NumPy's dtypes writes this one."""
    is_extension = dtype.startswith(("bfloat", "float8", "float6_", "float4"))
    return f"ml_dtypes.{dtype}" if is_extension else f'"{dtype}"'


class Adapter:
    """The full reader of one kind of array, which refuses with a reason."""

    def accepts(self, obj: object) -> bool:
        raise NotImplementedError

    def view(self, array: Any, place: Place, what: str, stream: int | None) -> ArrayView:
        """Describe `array`. It may block only if it is given a consumer `stream`."""
        raise NotImplementedError

    def behind(self, array: Any, hold: Any) -> object:
        """The `Lifetime` of the array's memory, or the array from which it borrows that memory.

        `hold` is that of the view's `Borrowed` owner, if it has one.
        """
        raise NotImplementedError

    def device(self, array: Any) -> int:
        """The device that the array is on, if it says."""
        return 0

    def dtype_key(self, view: ArrayView) -> Any:
        """The view's dtype as the quick reader will find it on such an array."""
        return view.dtype

    # Advice, in the framework's own words

    def how_to_convert(self, dtype: str) -> str:
        """An expression for the same values in another dtype. `x` is the array, if it is named."""
        return f".astype({spelled(dtype)})"

    def how_to_reinterpret(self, dtype: str) -> str:
        """An expression for the same bytes as another dtype."""
        return f".view({spelled(dtype)})"

    def how_to_make_contiguous(self) -> str:
        return "np.ascontiguousarray(x)"

    def why_read_only(self, view: ArrayView) -> tuple[str, str]:
        """What makes `view` read-only, and what to pass instead."""
        return "read-only", "a writable copy"


class ProtocolAdapter(Adapter):
    """The advice for an array that may have no methods: wrap it in one that has."""

    def __init__(self, library: str, wrapped: str) -> None:
        self._library, self._wrapped = library, wrapped

    def how_to_convert(self, dtype: str) -> str:
        return self._wrapped + super().how_to_convert(dtype)

    def how_to_reinterpret(self, dtype: str) -> str:
        return self._wrapped + super().how_to_reinterpret(dtype)

    def how_to_make_contiguous(self) -> str:
        return f"{self._library}.ascontiguousarray({self._wrapped})"
