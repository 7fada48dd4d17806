"""What a scheduler made of a batch, and whether that still holds on the batch's next run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._describe.access import Marked
from ..._guard.adapters.base import is_a
from ..._guard.arrays import ArrayView, Producer, find_view
from ..memory.array import DeviceArray
from ..work.program import Program
from .request import Step


class PreparedBatch:
    """It must not hold its batch, whose death is what drops it."""

    def __init__(self, name: str, steps: Sequence[Step], program: Program) -> None:
        self.program = program
        self.length = len(steps)
        self._what = f"{name}: an array"
        self._own: list[DeviceArray] = []  # which never move
        self._movable: list[tuple[Any, object]] = []  # with all that the program assumes of each
        self._with_streams: dict[type, Any] = {}  # a framework's arrays share its current stream
        self._others: list[tuple[Any, object]] = []

        for array in _arrays_in(steps):
            if isinstance(array, DeviceArray):
                self._own.append(array)
            elif (view := self._view(array)) is None:
                continue
            elif (placement := _quick_placement(array)) is None:
                self._others.append((array, _placement(view)))
            else:
                self._movable.append((array, placement))
                if view.producer is not None:
                    self._with_streams[type(array)] = array

    def producers(self) -> tuple[Producer, ...] | None:
        """The streams that are current now, or None if the batch must be prepared again."""
        found: list[Producer | None] = []
        for own in self._own:
            if own._allocation.released:
                return None
            found.append(own._allocation.producer)
        for array, placement in self._movable:
            if _quick_placement(array) != placement:
                return None
        for array, placement in self._others:
            view = self._view(array)
            if view is None or _placement(view) != placement:
                return None
            found.append(view.producer)
        for array in self._with_streams.values():
            view = self._view(array)
            found.append(view.producer if view else None)
        return tuple({producer[0]: producer for producer in found if producer}.values())

    def _view(self, array: object) -> ArrayView | None:
        return find_view(array, self.program.place, self._what)


def _placement(view: ArrayView) -> object:
    return view.address, view.shape, view.strides, view.dtype, view.writable, view.host is None


def _quick_placement(array: Any) -> object:
    """What `_placement` depends on, for the arrays that a batch has many of."""
    if is_a(array, "torch", "Tensor"):
        layout = array.data_ptr(), array.shape, array.stride(), array.untyped_storage().nbytes()
        return layout, array.dtype, array.requires_grad
    if is_a(array, "cupy", "ndarray"):
        return array.data.ptr, array.shape, array.strides, array.dtype
    return None


def _arrays_in(steps: Sequence[Step]) -> list[Any]:
    arguments = (argument for step in steps for argument in step.arrays())
    bare = (a.target if isinstance(a, Marked) else a for a in arguments)
    return list({id(a): a for a in bare if not isinstance(a, int | float)}.values())
