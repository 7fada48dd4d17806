"""An array in device memory that a scheduler owns."""

from __future__ import annotations

import copy
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ..._guard.arrays import (
    ArrayView,
    Place,
    SchedulerArray,
    dtype_name,
    export_capsule,
    inspect,
)
from ..._guard.lifetimes import note_export
from ..._guard.slicing import indexed
from ...backend import LEGACY_STREAM
from ..current import running_call
from .allocation import Allocation, Export
from .exports import consumer_stream, interface_dtype, interface_of
from .layouts import reinterpreted, reshaped

DLPACK_CPU, DLPACK_CUDA = 1, 2


class Home(NamedTuple):
    """What an array needs of its scheduler."""

    place: Place
    check_written: Callable[[int, int, int | None], int | None]  # as `Client` has it
    follow_default_stream: Callable[[int], None]


class DeviceArray(SchedulerArray):
    """Made by `Scheduler.to_device`, `empty`, `zeros` and `symbol`.

    Its memory is freed once it, its slices and the launches that use it have all gone.
    """

    __slots__ = ("__weakref__", "_allocation", "_dtype", "_export", "_home", "_shape")

    def __init__(self, view: ArrayView, home: Home) -> None:
        self._view = view
        self._place = home.place
        self._home = home
        self._allocation: Allocation = view.owner
        self._shape = view.shape
        self._dtype = view.dtype
        self._export: Export | None = None

    @property
    def shape(self) -> tuple[int, ...]:
        return self._shape

    @property
    def dtype(self) -> np.dtype[Any]:
        return self._dtype

    @property
    def ndim(self) -> int:
        return len(self._shape)

    @property
    def size(self) -> int:
        return math.prod(self._shape)

    @property
    def nbytes(self) -> int:
        return self.size * self._dtype.itemsize

    def __len__(self) -> int:
        if not self._shape:
            raise TypeError("A 0-dimensional array has no length.")
        return self._shape[0]

    def __getitem__(self, key: Any) -> DeviceArray:
        """A view, by NumPy's basic indexing: integers, slices, `...` and `None`."""
        if self._allocation.released:
            self._checked_view()  # which has the words for that
        return DeviceArray(indexed(self._view, key), self._home)

    def reshape(self, *shape: int | Sequence[int]) -> DeviceArray:
        """A view with another shape, in which one size may be -1. It raises rather than copy."""
        wanted = shape[0] if len(shape) == 1 else shape
        return DeviceArray(reshaped(self._checked_view(), wanted), self._home)

    def view(self, dtype: DTypeLike) -> DeviceArray:
        """The same bytes as another dtype. If its size differs, so does the last axis's length."""
        return DeviceArray(reinterpreted(self._checked_view(), dtype), self._home)

    def release(self) -> None:
        """Free the memory as soon as admitted launches are done with it. Its slices end too."""
        self._allocation.release()

    def _as_part(self) -> DeviceArray:
        """The same elements, in an array that can be released alone."""
        view = copy.copy(self._view)
        view.owner = self._allocation.part()
        return DeviceArray(view, self._home)

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "A DeviceArray cannot be pickled or copied this way. Use `await sched.to_host(array)` "
            "or `await sched.to_device(array)`."
        )

    def __array__(self, *args: object, **kwargs: object) -> NDArray[Any]:
        raise TypeError("A DeviceArray is not on the host. Use `await sched.to_host(array)`.")

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if not self._place.is_gpu:
            raise AttributeError(
                f"The {self._place.backend_name} backend's arrays are not on a GPU."
            )
        dtype = interface_dtype(self._dtype)
        view, ready_on = self._exported_view(None)
        note_export(view.address, view.owner)
        if (call := self._lending_call()) is not None:
            call.note_described(self)
            if call.captured is not None:  # CuPy would synchronize the stream, and end the capture
                ready_on = None
        else:
            self._export = view.owner  # whoever reads this interface holds on to the array itself
        return interface_of(view, dtype, ready_on)

    def __dlpack_device__(self) -> tuple[int, int]:
        return (DLPACK_CUDA, self._place.device) if self._place.is_gpu else (DLPACK_CPU, 0)

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("A DeviceArray is exported only as it is. Copy it with sched.copy().")
        consumer = consumer_stream(stream, self._place.is_gpu)
        was_lent = self._allocation.producer is not None
        view, _ = self._exported_view(consumer)
        capsule = export_capsule(view, self.__dlpack_device__(), max_version)
        if (call := self._lending_call()) is not None:
            call.lead(consumer)
        elif was_lent and consumer is not None and consumer != LEGACY_STREAM:
            self._home.follow_default_stream(consumer)
        return capsule

    def _checked_view(self) -> ArrayView:
        return inspect(self, self._place, "This DeviceArray")

    def _lending_call(self) -> Any:
        """The call that this thread is in, if that is one of this array's own scheduler."""
        call = running_call()
        return call if call is not None and call.place is self._place else None

    def _exported_view(self, stream: int | None) -> tuple[ArrayView, int | None]:
        """The view for a consumer, and the stream that it must use if not every one will do."""
        view = self._checked_view()
        if (call := self._lending_call()) is not None:
            export, ready_on = call.lend(view), call.stream
        else:
            ready_on = self._home.check_written(view.start, view.end, stream)
            export = self._allocation.export((LEGACY_STREAM, None) if self._place.is_gpu else None)
        return ArrayView(
            view.address, view.shape, view.dtype, export, strides=view.strides
        ), ready_on

    def __repr__(self) -> str:
        is_released = self._allocation.released
        where = "released" if is_released else f"on device {self._place.device}"
        return f"<DeviceArray {dtype_name(self._dtype)} {self._shape} {where}>"
