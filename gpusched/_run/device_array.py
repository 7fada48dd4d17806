"""An array in device memory that a scheduler owns."""

from __future__ import annotations

import ctypes
import math
import operator
import weakref
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from .._describe.access import READ
from .._describe.errors import ArgumentError, ValidationCode
from .._describe.spans import new_span
from .._guard.arrays import BFLOAT16, ArrayView, SchedulerArray, canonical, dtype_name, inspect
from .._plan.node import HOST, Node
from ..backend import LEGACY_STREAM

if TYPE_CHECKING:
    from .batch import Batch
    from .session import Session

DLPACK_CPU, DLPACK_CUDA = 1, 2
DLPACK_BFLOAT = 4
USER_DEFINED = 2  # as a value of `dtype.isbuiltin`


class DeviceArray(SchedulerArray):
    """Made by `Scheduler.to_device`, `empty`, `zeros` and `symbol`.

    Its memory is freed once it, its slices and the launches that use it have all gone.
    """

    __slots__ = ("__weakref__", "_batches", "_dtype", "_family", "_session", "_shape")

    def __init__(self, view: ArrayView, session: Session) -> None:
        self._view = view
        self._place = session.place
        self._session = session
        self._shape = view.shape
        self._dtype = view.dtype
        self._family: weakref.WeakSet[DeviceArray] | None = None  # once it has been sliced
        self._batches: weakref.WeakSet[Batch] | None = None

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
        part = _stand_in(view, f"V{self._dtype.itemsize}")[tuple(parts)]
        address = part.__array_interface__["data"][0]
        sliced = ArrayView(address, part.shape, self._dtype, view.owner, strides=part.strides)
        sliced.producer = view.producer

        if self._family is None:
            self._family = weakref.WeakSet([self])
        child = DeviceArray(sliced, self._session)
        child._family = self._family
        self._family.add(child)
        return child

    def release(self) -> None:
        """Free the memory as soon as admitted launches are done with it. Its slices end too."""
        for array in self._family or (self,):
            array._view = None
            for batch in array._batches or ():
                batch._prepared = None

    def _tell_on_release(self, batch: Batch) -> None:
        """A batch that has run holds the memory, and must let go of it on `release`."""
        if self._batches is None:
            self._batches = weakref.WeakSet()
        self._batches.add(batch)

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
        is_bfloat = canonical(self._dtype) == BFLOAT16
        # NumPy makes the capsule, with a deleter that is safe on any thread. We fix its label.
        array = _stand_in(self._exported_view(), np.uint16 if is_bfloat else self._dtype)
        capsule = array.__dlpack__()
        tensor = _TensorHead.from_address(_capsule_pointer(capsule, b"dltensor"))
        tensor.device_type, tensor.device_id = self.__dlpack_device__()
        if is_bfloat:
            tensor.type_code = DLPACK_BFLOAT
        return capsule

    def _checked_view(self) -> ArrayView:
        return inspect(self, self._place, "This DeviceArray")

    def _exported_view(self) -> ArrayView:
        session, view = self._session, self._checked_view()
        if not session.closed.is_done:
            session.intake.check_thread()
        planner = session.engine.planner
        if view.nbytes and planner.hazards.has_writer(view.start, view.end):
            raise BufferError(
                "A launch that writes this array has not finished. Await it, or "
                "`await sched.drain()`, before giving the array to another library."
            )
        reader = Node(HOST, [new_span(view.start, view.end, READ, None)])
        reader.serial = planner.serial + 1
        if (failure := planner.blame(reader)) is not None:
            failure.tell(planner.serial)
            raise BufferError(f"This array was never written: {failure.error}") from failure.error

        view.owner.is_exported = True
        for array in self._family or (self,):
            if array._view is not None and self._place.is_gpu:  # a framework may write it now
                array._view.producer = (LEGACY_STREAM, None)
        return view

    def __repr__(self) -> str:
        is_released = self._view is None or self._view.owner.released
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


class _Described:
    def __init__(self, view: ArrayView, dtype: Any) -> None:
        self.owner = view.owner
        self.__array_interface__ = {
            "version": 3,
            "data": (view.address, False),
            "shape": view.shape,
            "strides": view.strides,
            "typestr": _describable(np.dtype(dtype)).str,
        }


def _stand_in(view: ArrayView, dtype: Any) -> NDArray[Any]:
    """A NumPy array with the view's address and layout, for arithmetic on those. Never read it."""
    return np.asarray(_Described(view, dtype))


class _TensorHead(ctypes.Structure):
    """The start of DLPack's DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
    )


_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
