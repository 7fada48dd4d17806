"""Checking one step against its kernel and its device."""

from __future__ import annotations

from collections.abc import Sequence

from ..._describe.info import DeviceInfo
from ..._describe.kernel import Kernel
from ..._describe.parameters import Parameter
from ..._guard.arrays import Place
from ..device.kernels import LaunchPlan, LoadedKernel
from ..device.loader import Loader, NeedsLoading
from ..memory.memory import Memory
from ..work.program import Program
from .request import CopyRequest, LaunchRequest, Step
from .triton import ordinary_launch


class Checker:
    """Nothing here waits. It raises a refusal, or else what must be waited for first."""

    def __init__(self, loader: Loader, memory: Memory, place: Place, device: DeviceInfo) -> None:
        self.place = place
        self._kernels = loader.kernels
        self._memory = memory
        self._device = device

    def ordinary(self, request: LaunchRequest) -> LaunchRequest:
        if request.kernel._triton is None:
            return request
        return ordinary_launch(request, self._kernels, self.place, self._memory)

    def loaded(self, kernel: Kernel) -> LoadedKernel:
        loaded = self._kernels.get(kernel._key)
        if loaded is None:
            raise NeedsLoading(kernel)
        return loaded

    def parameters(self, kernel: Kernel) -> Sequence[Parameter]:
        return self.loaded(kernel).info.parameters if kernel._triton is None else ()

    def plan(self, loaded: LoadedKernel, request: LaunchRequest) -> LaunchPlan:
        kernel = request.kernel
        return loaded.plan(
            request.grid,
            kernel._block if request.block is None else request.block,
            request.total,
            kernel._shared_bytes if request.shared is None else request.shared,
            kernel._attrs if request.attrs is None else request.attrs,
        )

    def new_program(self) -> Program:
        return Program(self.place, self._device)

    def add_step(self, program: Program, step: Step) -> None:
        if isinstance(step, CopyRequest):
            program.add_copy(step.name, step.ends)
            return
        launch = self.ordinary(step)
        loaded = self.loaded(launch.kernel)
        bound = loaded.binder.bind(launch.args, launch.touches)
        program.add_launch(self.plan(loaded, launch), bound)
