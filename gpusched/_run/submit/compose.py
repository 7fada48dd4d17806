"""From a request to the work that it asks for. Every submission meets the guard here."""

from __future__ import annotations

import weakref
from collections.abc import Sequence
from typing import Any

from ..._describe.errors import ValidationError
from ..._describe.info import DeviceInfo
from ..._describe.kernel import Kernel
from ..._describe.parameters import Parameter
from ..._guard.arrays import NeedsExport, Place, announce_writes
from ..device.kernels import LaunchPlan, LoadedKernel, NeedsClusterCount
from ..device.loader import Loader, NeedsLoading
from ..memory.memory import Memory
from ..work.base import Work
from ..work.launch import new_launch
from ..work.program import Program
from ..work.runs import new_run
from .batch import Batch, require_kernel, resolved
from .prepared import PreparedBatch
from .request import CopyRequest, LaunchRequest, NewArrayRequest, Step, StepsRequest
from .transfers import destination_of
from .triton import NeedsScratch, ordinary_launch


class Composer:
    def __init__(self, loader: Loader, memory: Memory, place: Place, device: DeviceInfo) -> None:
        self._kernels = loader.kernels
        self._memory = memory
        self._place = place
        self._device = device
        self._prepared: weakref.WeakKeyDictionary[Batch, PreparedBatch]
        self._prepared = weakref.WeakKeyDictionary()

    def compose(self, request: Any) -> Work | Exception:
        """The work, or else what must be waited for first. It raises if the request is refused."""
        try:
            if isinstance(request, LaunchRequest):
                return self._compose_launch(request)
            if isinstance(request, NewArrayRequest):
                return destination_of(request, self._place, self._memory)
            if isinstance(request, StepsRequest):
                request.steps = self._resolved(request.steps)  # which may be given their scratch
                return self._run(request.name, self._program(request.steps))
            work = self._run(request.name, self._program([request]))
        except (NeedsLoading, NeedsExport, NeedsClusterCount, NeedsScratch) as need:
            return need.with_traceback(None)
        work.result = request.result
        return work

    def forget_batches(self) -> None:
        self._prepared.clear()

    def _compose_launch(self, request: LaunchRequest) -> Work:
        if not isinstance(request.kernel, Kernel):
            return self._compose_batch(request)
        request = self._ordinary(request)
        name = request.kernel._name
        loaded = self._loaded(request.kernel)
        bound = loaded.binder.bind(request.args, request.touches)
        plan = self._plan(loaded, request)
        if not (bound.staged or plan.attrs is not None or plan.config is None):
            return new_launch(name, plan, bound)
        program = Program(self._place, self._device)
        program.add_launch(plan, bound)
        return self._run(name, program.seal())

    def _compose_batch(self, request: LaunchRequest) -> Work:
        batch = request.kernel
        if not isinstance(batch, Batch):
            require_kernel(batch)
        if request.has_more_than_a_kernel():
            raise ValidationError(
                "A Batch takes only scheduling options, such as priority. Give arguments and "
                "geometry to batch.launch()."
            )

        prepared = self._prepared.pop(batch, None)  # so that a refusal leaves nothing stale
        producers = prepared.producers() if prepared and prepared.length == len(batch) else None
        if prepared is None or producers is None:
            steps = self._resolved(list(batch._steps))
            prepared = PreparedBatch(batch._name, steps, self._program(steps))
            producers = tuple(prepared.program.producers.items())
        else:
            announce_writes(prepared.program.spans + prepared.program.outputs)
        self._prepared[batch] = prepared
        return new_run(batch._name, prepared.program, producers, self._memory)

    def _resolved(self, steps: Sequence[Step]) -> list[Step]:
        """The steps, with each small NumPy array as what its parameter takes."""
        return [resolved(step, self._parameters) for step in steps]

    def _parameters(self, kernel: Kernel) -> Sequence[Parameter]:
        return self._loaded(kernel).info.parameters if kernel._triton is None else ()

    def _program(self, steps: Sequence[Step]) -> Program:
        program = Program(self._place, self._device)
        for step in steps:
            if isinstance(step, CopyRequest):
                program.add_copy(step.name, step.ends)
                continue
            launch = self._ordinary(step)
            loaded = self._loaded(launch.kernel)
            bound = loaded.binder.bind(launch.args, launch.touches)
            program.add_launch(self._plan(loaded, launch), bound)
        return program.seal()

    def _run(self, name: str, program: Program) -> Work:
        return new_run(name, program, tuple(program.producers.items()), self._memory)

    def _ordinary(self, request: LaunchRequest) -> LaunchRequest:
        if request.kernel._triton is None:
            return request
        return ordinary_launch(request, self._kernels, self._place, self._memory)

    def _loaded(self, kernel: Kernel) -> LoadedKernel:
        loaded = self._kernels.get(kernel._key)
        if loaded is None:
            raise NeedsLoading(kernel)
        return loaded

    def _plan(self, loaded: LoadedKernel, request: LaunchRequest) -> LaunchPlan:
        kernel = request.kernel
        return loaded.plan(
            request.grid,
            kernel._block if request.block is None else request.block,
            request.total,
            kernel._shared_bytes if request.shared is None else request.shared,
            kernel._attrs if request.attrs is None else request.attrs,
        )
