"""`current_stream().launch`: the usual guard, and then straight to the backend."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from ..._describe.access import Marked
from ..._describe.errors import ArgumentError, UnsupportedFeature, ValidationCode
from ..._describe.info import DeviceInfo
from ..._guard.arrays import Place, Producer
from ..._guard.deferred import export
from ..._guard.imported import is_a
from ..._guard.views import Borrowed
from ...backend import Command
from ..calls.running import RunningCall
from ..calls.streams import follow
from ..calls.thread import CallThread
from ..device.commands import execute
from ..device.kernels import LoadedKernel, NeedsClusterCount
from ..device.loader import Loader, NeedsLoading
from ..memory.allocation import Allocation
from ..memory.array import DeviceArray
from ..memory.memory import Memory
from ..work.base import StagedWork, Work
from .batch import require_kernel
from .compose import Composer
from .request import LaunchRequest, launch_request
from .triton import SCRATCH_DTYPE, NeedsScratch


class DirectLauncher:
    """For one call thread. Binding keeps state, so it has its own copy of each loaded kernel."""

    def __init__(
        self,
        thread: CallThread,
        loader: Loader,
        memory: Memory,
        place: Place,
        device: DeviceInfo,
    ) -> None:
        self._thread = thread
        self._backend = thread.backend
        self._loader = loader
        self.kernels: dict[str, LoadedKernel] = {}
        self._composer = Composer(self, memory, place, device)  # type: ignore[arg-type]
        self._memory = memory
        self._evictions = 0

    def launch(self, call: RunningCall, kernel: Any, *rest: Any) -> None:
        require_kernel(kernel)
        work = self._compose(call, request := launch_request(kernel, *rest))
        try:
            if isinstance(work, StagedWork):
                _check_staging(work, call.place)
            spans = work.spans
            if (
                kernel._triton is not None
            ):  # its scratch memory is ours, and no argument of the user's
                given = {array._allocation for array in _own_arrays(request)}
                spans = [s for s in spans if type(s.owner) is Allocation and s.owner in given]
            call.check_declared(spans, f"{work.name}: the launch")
        except BaseException:
            work.let_go()
            raise
        call.call.undo.append(work.let_go)
        if call.captured is not None:
            # The graph needs the code and any scratch memory. Each replay follows the producers.
            scratch = [span.owner for span in work.spans if span not in spans]
            call.captured += *self.kernels.values(), *filter(_is_ours, scratch)
            work.producers = ()
        if isinstance(work, StagedWork):
            work.before(True)
        work.issue(self, call.stream, (), False)  # type: ignore[arg-type]
        if not call.place.is_gpu:  # the rest of the function runs on the host, and at once
            self._backend.record(call.stream, self._thread.scratch_event)
            self._thread.wait_for(self._thread.scratch_event)
        if isinstance(work, StagedWork):
            work.after(True)

    def submit(
        self,
        stream: int,
        commands: Sequence[Command],
        waits: Sequence[int],
        producers: Sequence[Producer],
    ) -> int:
        """As a pump would."""
        follow(self._backend, self._thread.scratch_event, stream, producers)
        for command in commands:
            execute(self._backend, stream, command)
        return 0

    def _compose(self, call: RunningCall, request: LaunchRequest) -> Work:
        if self._evictions != self._loader.evictions:
            self._evictions = self._loader.evictions
            self.kernels.clear()
        while not isinstance(work := self._composer.compose(request), Work):
            if isinstance(work, NeedsLoading):
                self.kernels[work.kernel._key] = self._loader.load_blocking(work.kernel).twin()
            elif isinstance(work, NeedsClusterCount):
                count = work.kernel.count_clusters(work.config)
                work.kernel.remember_cluster_count(work.config, count)
            elif isinstance(work, NeedsScratch):
                with self._backend.attached():  # which allows it during a capture
                    scratch = self._memory.empty_blocking((work.nbytes,), SCRATCH_DTYPE)
                work.request.scratch = scratch
            else:
                request = request.converted(lambda args: export(args, call.place, call.stream))
        return work


def _is_ours(owner: object) -> bool:
    return type(owner) is Allocation


def _own_arrays(request: LaunchRequest) -> Iterator[DeviceArray]:
    bare = (a.target if isinstance(a, Marked) else a for a in request.arrays())
    return (array for array in bare if isinstance(array, DeviceArray))


def _check_staging(work: StagedWork, place: Place) -> None:
    """Only tensors are staged, and only with no GPU, where they stand for those on the device."""
    if work.event_watches():
        raise UnsupportedFeature(
            f"{work.name}: a launch inside a call cannot fire a LaunchEvent. Use sched.launch."
        )
    if place.is_gpu or not all(_is_tensor(span.owner) for span in (*work.inputs, *work.outputs)):
        raise ArgumentError(
            f"{work.name}: a launch inside a call takes no host array. Copy it to the device "
            "first, with sched.to_device before the call or with the library inside it.",
            code=ValidationCode.ARRAY_MEMORY,
        )


def _is_tensor(owner: object) -> bool:
    return type(owner) is Borrowed and is_a(owner.array, "torch", "Tensor")
