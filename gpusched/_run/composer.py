"""From a call to the commands and spans of an op. Every submission meets the guard here."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from .._describe.access import Marked
from .._describe.errors import UnsupportedFeature, ValidationError
from .._describe.info import DeviceInfo
from .._describe.kernel import Kernel
from .._guard.arrays import Place, Producer, check_producer, find_view, named_stream
from .._guard.frameworks import is_a
from ..backend import Opcode
from .batch import Batch, Call, CopyCall, LaunchCall, require_kernel
from .escort import Escort
from .loader import Loader
from .memory import Memory
from .op import Op
from .recipe import Recipe
from .shapes import LoadedKernel

LAUNCH = Opcode.LAUNCH


class NeedsLoading(Exception):
    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel


class Composer:
    """Never waits. Where it would have to, it raises one of the `Needs...` exceptions."""

    def __init__(self, loader: Loader, memory: Memory, place: Place, device: DeviceInfo) -> None:
        self._kernels = loader.kernels
        self._memory = memory
        self._place = place
        self._device = device

    def compose(self, op: Op, call: Any) -> None:
        """Fill in `op` from one call, or from a list of them."""
        if type(call) is CopyCall:
            op.name = call.name
            self._follow_recipe(op, self._recipe([call]))
        elif type(call) is list:
            self._follow_recipe(op, self._recipe(call))
        elif isinstance(call.kernel, Kernel):
            self._compose_launch(op, call)
        else:
            self._compose_batch(op, call)

    def calls_in(self, call: Call) -> list[Call]:
        if isinstance(call, LaunchCall) and isinstance(call.kernel, Batch):
            return call.kernel._calls
        return [call]

    def _compose_launch(self, op: Op, call: LaunchCall) -> None:
        kernel = call.kernel
        op.name = kernel.name
        loaded = self._loaded(kernel)
        bound = loaded.binder.bind(call.args)
        shape = loaded.shape(kernel, call.grid, call.block, call.total, call.shared, call.attrs)

        has_touches = type(call.touches) is not tuple or len(call.touches) > 0
        if bound.staged or has_touches or shape.attrs is not None or shape.config is None:
            recipe = Recipe(self._place, self._device)
            recipe.add_launch(shape, bound, call.touches)
            self._follow_recipe(op, recipe.seal())
            return

        op.commands = ((LAUNCH, shape.plan, bound.arguments),)
        op.spans = bound.spans
        op.holds = shape
        op.producers = bound.producers

    def _compose_batch(self, op: Op, call: LaunchCall) -> None:
        batch = call.kernel
        if not isinstance(batch, Batch):
            require_kernel(batch)
        own = (call.grid, call.block, call.total, call.shared, call.attrs)
        if call.args or len(call.touches) or any(value is not None for value in own):
            raise ValidationError(
                "A Batch takes only scheduling options, such as priority. Give arguments and "
                "geometry to batch.launch()."
            )

        op.name = batch._name
        recipe: Recipe | None = batch._recipe
        if recipe is None or recipe.place is not self._place:
            recipe = self._recipe(batch._calls)
            recipe.changeable = _changeable(batch._calls)
            batch._recipe = recipe
        self._follow_recipe(op, recipe)

        views = [
            find_view(array, self._place, f"{op.name}: an array") for array in recipe.changeable
        ]
        producers = dict(view.producer for view in views if view and view.producer)
        op.producers = tuple(producers.items())

    def _recipe(self, calls: Sequence[Call]) -> Recipe:
        recipe = Recipe(self._place, self._device)
        for call in calls:
            if isinstance(call, CopyCall):
                recipe.add_copy(call)
                continue
            kernel = call.kernel
            loaded = self._loaded(kernel)
            bound = loaded.binder.bind(call.args)
            shape = loaded.shape(kernel, call.grid, call.block, call.total, call.shared, call.attrs)
            recipe.add_launch(shape, bound, call.touches)
        return recipe.seal()

    def _follow_recipe(self, op: Op, recipe: Recipe) -> None:
        op.holds = recipe
        op.spans = recipe.spans
        op.weight = max(recipe.weight, 1)
        op.is_cooperative = recipe.is_cooperative
        op.producers = tuple(recipe.producers.items())
        if recipe.fixed is not None:
            op.commands, op.eager_commands = recipe.fixed
        else:
            op.escort = Escort(op, recipe, self._memory)

    def _loaded(self, kernel: Kernel) -> LoadedKernel:
        loaded = self._kernels.get(kernel._key)
        if loaded is None:
            raise NeedsLoading(kernel)
        return loaded

    def producer(self, stream: object, what: str) -> Producer:
        """A stream that the caller names."""
        producer = named_stream(stream)
        if not self._place.is_gpu:
            raise UnsupportedFeature(
                f"{what} names a CUDA stream, which the {self._place.backend_name} backend cannot "
                'use. Leave it out, or use Scheduler(backend="gpu").'
            )
        check_producer(producer, self._place, what)
        return producer


def _changeable(calls: Sequence[Call]) -> list[object]:
    """The arrays that may have been released, or be on another stream, by a batch's next run."""
    arrays: dict[object, object] = {}
    for call in calls:
        for marked in call.arrays():
            array: Any = marked.target if isinstance(marked, Marked) else marked
            if is_a(array, "cupy", "ndarray") or (is_a(array, "torch", "Tensor") and array.is_cuda):
                arrays[type(array)] = array  # all of a framework's arrays share its current stream
            elif not isinstance(array, int | float | np.generic | np.ndarray):
                arrays[id(array)] = array
    return list(arrays.values())
