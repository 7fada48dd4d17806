"""Whether the arrays that a batch holds are still as they were when it was checked."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from numpy import ndarray

from ..._describe.access import Marked
from ..._guard.adapters.numpy import numpy_address
from ..._guard.arrays import find_view
from ..._guard.imported import is_a
from ..._guard.views import ArrayView, Place, Producer
from ..memory.array import DeviceArray
from .request import Step


class Placements:
    def __init__(self, name: str, steps: Sequence[Step], place: Place) -> None:
        self._place = place
        self._what = f"{name}: an array"
        self._allocations: list[Any] = []  # of our own arrays, which never move
        self._movable: list[tuple[Any, object]] = []  # with all that the program assumes of each
        self._with_streams: dict[type, Any] = {}  # a framework's arrays share its current stream
        self._others: list[tuple[Any, object]] = []

        for array in _arrays_in(steps):
            if isinstance(array, DeviceArray):
                self._allocations.append(array._allocation)
            elif (view := self._view(array)) is None:
                continue
            elif (placement := _quick_placement(array)) is None:
                self._others.append((array, _placement(view)))
            else:
                self._movable.append((array, placement))
                if view.producer is not None:
                    self._with_streams[type(array)] = array

    def producers(self) -> dict[int, object] | None:
        """The streams that are current now, or None if the batch must be checked again."""
        found: dict[int, object] = {}
        for allocation in self._allocations:
            if allocation.released:
                return None
            _note(found, allocation.producer)
        for array, placement in self._movable:
            if _quick_placement(array) != placement:
                return None
        for array, placement in self._others:
            view = self._view(array)
            if view is None or _placement(view) != placement:
                return None
            _note(found, view.producer)
        for array in self._with_streams.values():
            view = self._view(array)
            _note(found, None if view is None else view.producer)
        return found

    def _view(self, array: object) -> ArrayView | None:
        return find_view(array, self._place, self._what)


def _note(found: dict[int, object], producer: Producer | None) -> None:
    if producer is not None:
        found[producer[0]] = producer[1]


def _placement(view: ArrayView) -> object:
    return view.address, view.shape, view.strides, view.dtype, view.writable, view.host is None


def _quick_placement(array: Any) -> object:
    """What `_placement` depends on, for the arrays that a batch has many of."""
    if type(array) is ndarray:
        layout = numpy_address(array), array.shape, array.strides
        return layout, array.dtype, array.flags.writeable
    if is_a(array, "torch", "Tensor"):
        storage = array.data_ptr(), array.untyped_storage().nbytes()
        return storage, array.shape, array.stride(), array.dtype, array.requires_grad
    if is_a(array, "cupy", "ndarray"):
        return array.data.ptr, array.shape, array.strides, array.dtype
    return None


def _arrays_in(steps: Sequence[Step]) -> list[Any]:
    arguments = (argument for step in steps for argument in step.arrays())
    bare = (a.target if isinstance(a, Marked) else a for a in arguments)
    return list({id(a): a for a in bare if not isinstance(a, int | float)}.values())
