"""The three kinds of array that a graph copies in and out, and how to make each."""

from __future__ import annotations

from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from .._describe.dimensions import round_up
from .._guard.imported import loaded
from .._guard.views import ArrayView, Place, SchedulerArray
from .regions import ALIGNMENT


class Layout(NamedTuple):
    """All about an array but its address. `dtype` is its framework's, and `strides` in bytes."""

    framework: str
    dtype: Any
    shape: tuple[int, ...]
    strides: tuple[int, ...] | None
    requires_grad: bool


class Buffer(NamedTuple):
    """Device memory. `owner` keeps it alive, and is its framework's own kind of handle."""

    address: int
    owner: Any


def layout_of(array: Any, view: ArrayView) -> Layout | None:
    """None for an array that a copy would not stand for, such as one of a subclass."""
    kind = type(array)
    if kind is loaded("torch", "Tensor") or kind is loaded("torch.nn", "Parameter"):
        return Layout("torch", array.dtype, view.shape, view.strides, array.requires_grad)
    if kind is loaded("cupy", "ndarray"):
        return Layout("cupy", view.dtype, view.shape, view.strides, False)
    if isinstance(array, SchedulerArray):
        return Layout("gpusched", view.dtype, view.shape, view.strides, False)
    return None


class ArrayMaker:
    """Makes arrays on one scheduler's device. Any method may block."""

    def __init__(
        self, place: Place, empty: Callable[..., Any], device_array: Callable[[ArrayView], Any]
    ) -> None:
        """`empty` takes a shape and a dtype. Both functions give a `DeviceArray`."""
        self.place = place
        self._empty = empty
        self._device_array = device_array

    def allocate(self, framework: str, nbytes: int) -> Buffer:
        """From the framework's own pool, for its current stream."""
        nbytes = _whole(nbytes)
        if framework == "torch":
            uint8 = loaded("torch", "uint8")
            tensor = loaded("torch", "empty")(nbytes, dtype=uint8, device=self._torch_device())
            return Buffer(tensor.data_ptr(), tensor)
        if framework == "cupy":
            memory = loaded("cupy.cuda", "alloc")(nbytes)
            return Buffer(memory.ptr, memory)
        view = self._empty((nbytes,), np.dtype(np.uint8))._view
        return Buffer(view.address, view.owner)

    def lend(self, framework: str, ours: Buffer, nbytes: int) -> Buffer:
        """A buffer of the scheduler's, as one of the framework's."""
        address, nbytes = ours.address, _whole(nbytes)
        if framework == "torch":
            interface = {
                "version": 2,
                "shape": (nbytes,),
                "typestr": "|u1",
                "data": (address, False),
            }
            lender = SimpleNamespace(__cuda_array_interface__=interface, owner=ours.owner)
            return Buffer(
                address, loaded("torch", "as_tensor")(lender, device=self._torch_device())
            )
        if framework == "cupy":
            cuda = loaded("cupy", "cuda")
            memory = cuda.UnownedMemory(address, nbytes, ours.owner, self.place.device)
            return Buffer(address, cuda.MemoryPointer(memory, 0))
        return ours

    def view(self, buffer: Buffer, offset: int, layout: Layout) -> Any:
        """An array in a buffer of its own framework, with its first element at `offset`."""
        framework, dtype, shape, strides, requires_grad = layout
        if framework == "torch":
            size = dtype.itemsize
            steps = () if strides is None else [step // size for step in strides]
            tensor = buffer.owner.new_empty(0, dtype=dtype)
            tensor.set_(buffer.owner.untyped_storage(), offset // size, shape, steps)
            return tensor.requires_grad_() if requires_grad else tensor
        if framework == "cupy":
            return loaded("cupy", "ndarray")(shape, dtype, buffer.owner + offset, strides)
        address = buffer.address + offset
        return self._device_array(ArrayView(address, shape, dtype, buffer.owner, strides=strides))

    def tensors(self, layout: Layout, count: int) -> list[Any]:
        """So many new contiguous tensors."""
        with loaded("torch.jit", "optimized_execution")(False):
            return list(_script().empties(layout.shape, layout.dtype, self._torch_device(), count))

    def _torch_device(self) -> Any:
        return loaded("torch", "device")(
            f"cuda:{self.place.device}" if self.place.is_gpu else "cpu"
        )


@cache
def _script() -> Any:
    """Each `torch.empty` gives up the GIL, and a busy event loop is slow to give it back.

    A loop in TorchScript gives it up once for them all.
    """
    import torch  # the script finds its names in this frame

    return torch.jit.CompilationUnit(
        "def empties(shape: List[int], dtype: int, device: Device, count: int):\n"
        "    return [torch.empty(shape, dtype=dtype, device=device) for _ in range(count)]\n"
    )


def _whole(nbytes: int) -> int:
    return round_up(max(nbytes, 1), ALIGNMENT)
