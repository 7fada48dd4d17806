"""From a call to the commands and spans of an op. Every submission meets the guard here."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from .._describe.errors import UnsupportedFeature, ValidationError
from .._describe.info import DeviceInfo
from .._describe.kernel import Kernel
from .._describe.spans import new_span
from .._guard.arrays import NeedsExport, Place, Producer, check_producer, named_stream
from .batch import Batch, require_kernel
from .calls import Call, CopyCall, LaunchCall
from .escort import Escort
from .loader import Loader, NeedsLoading
from .memory import Memory
from .op import Op
from .recipe import Recipe
from .reuse import Prepared
from .shapes import LoadedKernel, NeedsClusterCount


class Composer:
    def __init__(self, loader: Loader, memory: Memory, place: Place, device: DeviceInfo) -> None:
        self._kernels = loader.kernels
        self._memory = memory
        self._place = place
        self._device = device

    def compose(self, op: Op, request: Any) -> Exception | None:
        """Fill in `op` from a call, or a list of them. Or return what must be waited for first."""
        try:
            if isinstance(request, LaunchCall):
                self._compose_launch(op, request)
            elif isinstance(request, CopyCall):
                op.name = request.name
                self._follow_recipe(op, self._recipe([request]))
            else:
                self._follow_recipe(op, self._recipe(request))
        except (NeedsLoading, NeedsExport, NeedsClusterCount) as need:
            return need.with_traceback(None)
        op.request = None
        return None

    def _compose_launch(self, op: Op, call: LaunchCall) -> None:
        if not isinstance(call.kernel, Kernel):
            self._compose_batch(op, call)
            return

        op.name = call.kernel._name
        loaded = self._loaded(call.kernel)
        bound = loaded.binder.bind(call.args)
        shape = loaded.shape(call)

        has_touches = type(call.touches) is not tuple or len(call.touches) > 0
        if bound.staged or has_touches or shape.attrs is not None or shape.config is None:
            recipe = Recipe(self._place, self._device)
            recipe.add_launch(shape, bound, call.touches)
            self._follow_recipe(op, recipe.seal())
        else:
            op.plan = shape.plan
            op.arguments = bound.arguments
            op.spans = bound.spans
            op.holds = shape
            op.producers = bound.producers

    def _compose_batch(self, op: Op, call: LaunchCall) -> None:
        batch = call.kernel
        if not isinstance(batch, Batch):
            require_kernel(batch)
        if call.has_more_than_a_kernel():
            raise ValidationError(
                "A Batch takes only scheduling options, such as priority. Give arguments and "
                "geometry to batch.launch()."
            )

        op.name = batch._name
        if batch._prepared is None or not batch._prepared.is_current(self._place):
            batch._prepared = None  # so that a refusal leaves it holding nothing stale
            batch._prepared = Prepared(batch, self._recipe(batch._calls))
        producers = batch._prepared.producers()
        self._follow_recipe(op, batch._prepared.recipe)
        op.producers = producers

    def _recipe(self, calls: Sequence[Call]) -> Recipe:
        recipe = Recipe(self._place, self._device)
        for call in calls:
            if isinstance(call, CopyCall):
                recipe.add_copy(call)
            else:
                loaded = self._loaded(call.kernel)
                bound = loaded.binder.bind(call.args)
                recipe.add_launch(loaded.shape(call), bound, call.touches)
        return recipe.seal()

    def _follow_recipe(self, op: Op, recipe: Recipe) -> None:
        op.holds = recipe
        op.spans = [
            new_span(start, end, access, owner)
            for (start, end), (access, owner) in recipe.uses.items()
        ]
        op.weight = recipe.weight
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
