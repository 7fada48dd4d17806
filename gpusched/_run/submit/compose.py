"""From a request to the work that it asks for. Every submission meets the guard here."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

from ..._describe.errors import ValidationError
from ..._describe.info import DeviceInfo
from ..._describe.kernel import Kernel
from ..._guard.arrays import NeedsExport, Place
from ..device.kernels import NeedsClusterCount
from ..device.loader import Loader, NeedsLoading
from ..memory.memory import Memory
from ..work.base import Work
from ..work.launch import new_launch
from ..work.program import Program
from ..work.runs import new_run
from ..work.single import new_staged_launch
from .batch import Batch, require_kernel, resolved
from .checking import Checker
from .placeholders import name_parameters, wrong_count
from .prepared import PreparedBatch
from .request import LaunchRequest, NewArrayRequest, Step, StepsRequest
from .transfers import NeedsDestination, transfer
from .triton import NeedsScratch


class Composer:
    def __init__(self, loader: Loader, memory: Memory, place: Place, device: DeviceInfo) -> None:
        self._checker = Checker(loader, memory, place, device)
        self._memory = memory
        self._place = place
        self._prepared: weakref.WeakKeyDictionary[Batch, PreparedBatch]
        self._prepared = weakref.WeakKeyDictionary()

    def compose(self, request: Any) -> Work | Exception:
        """The work, or else what must be waited for first. It raises if the request is refused."""
        try:
            if isinstance(request, LaunchRequest):
                return self._compose_launch(request)
            if isinstance(request, NewArrayRequest):
                return NeedsDestination(request, self._place, self._memory)
            if isinstance(request, StepsRequest):
                return self._compose_steps(request)
            return transfer(request, self._place, self._memory)
        except (NeedsLoading, NeedsExport, NeedsClusterCount, NeedsScratch) as need:
            return need.with_traceback(None)

    def forget_batches(self) -> None:
        self._prepared.clear()

    def _compose_launch(self, request: LaunchRequest) -> Work:
        if not isinstance(request.kernel, Kernel):
            return self._compose_batch(request)
        request = self._checker.ordinary(request)
        name = request.kernel._name
        loaded = self._checker.loaded(request.kernel)
        bound = loaded.binder.bind(request.args, request.touches)
        plan = self._checker.plan(loaded, request)
        if plan.is_simple and not bound.staged:
            return new_launch(name, plan, bound)
        if plan.is_simple and plan.attrs is None:
            return new_staged_launch(name, plan, bound, self._memory)
        program = self._checker.new_program()
        program.add_launch(plan, bound)
        return self._run(name, program.seal())

    def _compose_batch(self, request: LaunchRequest) -> Work:
        batch, values = request.kernel, request.args
        if not isinstance(batch, Batch):
            require_kernel(batch)
        if request.has_launch_options():
            raise ValidationError(
                "A Batch takes only its values and scheduling options, such as priority. Give "
                "geometry, attributes and touches to batch.launch()."
            )
        if len(values) != len(batch._parameters):
            raise wrong_count(batch._name, batch._parameters, len(values))

        prepared = self._prepared.get(batch)
        if prepared is not None:
            work = prepared.later_run(values) if prepared.length == len(batch._steps) else None
            if work is not None:
                return work
            self._prepared.pop(batch, None)  # now, so that a refusal leaves nothing stale

        steps = self._resolved(list(batch._steps))
        prepared = PreparedBatch(batch._name, steps, self._checker, self._memory)
        work = prepared.first_run(values)
        self._prepared[batch] = prepared
        return work

    def _compose_steps(self, request: StepsRequest) -> Work:
        request.steps = self._resolved(request.steps)  # which may be given their scratch
        program = self._checker.new_program()
        for step, as_added in zip(request.steps, request.as_added, strict=True):
            try:
                self._checker.add_step(program, step)
            except ValidationError as error:
                name_parameters(error, request.name, as_added)
                raise
        return self._run(request.name, program.seal())

    def _resolved(self, steps: Sequence[Step]) -> list[Step]:
        """The steps, with each small NumPy array as what its parameter takes."""
        return [resolved(step, self._checker.parameters) for step in steps]

    def _run(self, name: str, program: Program) -> Work:
        return new_run(name, program, tuple(program.producers.items()), self._memory)
