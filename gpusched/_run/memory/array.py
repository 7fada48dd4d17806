"""An array in device memory that a scheduler owns."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn

import numpy as np
from numpy.typing import NDArray

from ..._describe.errors import ArgumentError, ValidationCode
from ..._guard.arrays import (
    ArrayView,
    Place,
    SchedulerArray,
    as_ndarray,
    dtype_name,
    export_capsule,
    inspect,
)
from ..._guard.lifetimes import note_export
from ...backend import LEGACY_STREAM
from .allocation import Allocation, Export

DLPACK_CPU, DLPACK_CUDA = 1, 2
USER_DEFINED = 2  # as a value of `dtype.isbuiltin`


class Home(NamedTuple):
    """What an array needs of its scheduler."""

    place: Place
    check_written: Callable[[int, int], None]  # raises unless a range is ready for others to read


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
        parts = [_basic_index(part) for part in (key if isinstance(key, tuple) else (key,))]
        if ... not in parts:
            parts.append(...)  # or NumPy would read a lone element
        view = self._checked_view()
        part = as_ndarray(view)[tuple(parts)]
        address = part.__array_interface__["data"][0]
        sliced = ArrayView(address, part.shape, self._dtype, view.owner, strides=part.strides)
        return DeviceArray(sliced, self._home)

    def release(self) -> None:
        """Free the memory as soon as admitted launches are done with it. Its slices end too."""
        self._allocation.release()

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
        view, dtype = self._exported_view(), _describable(self._dtype)
        note_export(view.address, view.owner)
        self._export = view.owner  # whoever reads this interface holds on to the array itself
        return {
            "version": 3,
            "data": (view.address if view.nbytes else 0, False),
            "shape": view.shape,
            "strides": view.strides,
            "typestr": dtype.str,
            "descr": dtype.descr,
            "stream": None,  # there is nothing left to wait for
        }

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
        return export_capsule(self._exported_view(), self.__dlpack_device__(), max_version)

    def _checked_view(self) -> ArrayView:
        return inspect(self, self._place, "This DeviceArray")

    def _exported_view(self) -> ArrayView:
        view = self._checked_view()
        self._home.check_written(view.start, view.end)
        export = self._allocation.export((LEGACY_STREAM, None) if self._place.is_gpu else None)
        return ArrayView(view.address, view.shape, view.dtype, export, strides=view.strides)

    def __repr__(self) -> str:
        is_released = self._allocation.released
        where = "released" if is_released else f"on device {self._place.device}"
        return f"<DeviceArray {dtype_name(self._dtype)} {self._shape} {where}>"


def _basic_index(part: Any) -> Any:
    if part is None or part is ... or isinstance(part, slice):
        return part
    if isinstance(part, int | np.integer) and not isinstance(part, bool):
        return operator.index(part)
    raise ArgumentError(
        f"A DeviceArray takes integers and slices as indices, not {type(part).__name__}. "
        "Gather with a kernel, or give the array to CuPy or PyTorch.",
        code=ValidationCode.ARGUMENT_TYPE,
    )


def _describable(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """An extension's type, as plain bytes. Its own type string, such as "<f1", may mean nothing."""
    return np.dtype(f"V{dtype.itemsize}") if dtype.isbuiltin == USER_DEFINED else dtype
