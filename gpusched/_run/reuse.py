"""What a scheduler made of a batch, and whether that still holds on the batch's next run."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from .._describe.access import Marked
from .._guard.arrays import Place, Producer, find_view
from .._guard.frameworks import is_a
from .calls import Call
from .device_array import DeviceArray
from .recipe import Recipe

if TYPE_CHECKING:
    from .batch import Batch


class Prepared:
    def __init__(self, batch: Batch, recipe: Recipe) -> None:
        self.recipe = recipe
        self._what = f"{batch._name}: an array"
        self._staged = {id(use.view.owner) for region in recipe.regions for use in region.uses}
        self._movable: list[Any] = []
        with_streams: dict[object, object] = {}

        for array in _arrays_in(batch._calls):
            is_tensor = is_a(array, "torch", "Tensor")
            if is_tensor or isinstance(array, np.ndarray):
                self._movable.append(array)
            if is_a(array, "cupy", "ndarray") or (is_tensor and array.is_cuda):
                with_streams[type(array)] = array  # a framework's arrays share its current stream
            elif not is_tensor and not isinstance(array, np.ndarray):
                with_streams[id(array)] = array
            if isinstance(array, DeviceArray):
                array._tell_on_release(batch)

        self._with_streams = list(with_streams.values())
        self._placements = [self._placement(array) for array in self._movable]

    def is_current(self, place: Place) -> bool:
        return self.recipe.place is place and self._placements == [
            self._placement(array) for array in self._movable
        ]

    def _placement(self, array: Any) -> tuple[object, ...]:
        """All that the recipe assumes of an array, and that its owner can change in place."""
        if not isinstance(array, np.ndarray):
            return array.data_ptr(), array.shape, array.stride(), array.dtype, array.requires_grad
        passed_by_value = None if id(array) in self._staged else array.tobytes()
        return array.shape, array.strides, array.dtype, array.flags.writeable, passed_by_value

    def producers(self) -> tuple[Producer, ...]:
        """The streams that are current now. It also refuses an array that has been released."""
        views = [find_view(array, self.recipe.place, self._what) for array in self._with_streams]
        return tuple({v.producer[0]: v.producer for v in views if v and v.producer}.values())


def _arrays_in(calls: Sequence[Call]) -> list[Any]:
    arguments = (argument for call in calls for argument in call.arrays())
    bare = (a.target if isinstance(a, Marked) else a for a in arguments)
    return list({id(a): a for a in bare if not isinstance(a, int | float | np.generic)}.values())
