"""One scheduler's graphs, and what a call of a graphed function does on its thread."""

from __future__ import annotations

import traceback
from collections.abc import Hashable
from typing import Any

from .._describe.errors import DeviceFault, GpuSchedError, UnsupportedFeature
from .._guard.views import Place
from ..backend import Backend, Opcode
from . import cuda, with_cupy, with_torch
from .arguments import Arguments
from .arrays import ArrayMaker
from .cache import GraphCache
from .capture import one_at_a_time
from .recorder import Recorder, RunningCall
from .recording import Recording
from .results import Results
from .wrapper import Graphed

MAX_INSTANCES = 5
"""Of one recording. So many of its replays can overlap, as small ones must to fill a device.

It is the number of hardware queues that one tenant usually gets.
"""

# Beyond these, a recording gets no more instances than it has.
MAX_RECORDING_BYTES = 256 << 20
MAX_RECORDINGS_WITH_SEVERAL = 12

SHARE_OF_MEMORY = 4
"""All the recordings together may take one part in so many of the device's memory."""

_NOT_THE_USERS = {"contextlib", "cupy", "cupy_backends", "gpusched", "torch", "triton"}


class Graphs:
    def __init__(
        self, backend: Backend, maker: ArrayMaker, recorder: Recorder, total_memory: int
    ) -> None:
        self.cache: GraphCache[Recording] = GraphCache(total_memory // SHARE_OF_MEMORY)
        self.maker = maker
        self._backend = backend
        self._recorder = recorder

    def run(
        self,
        graphed: Graphed[..., Any],
        arguments: Arguments,
        key: Hashable,
        call: RunningCall,
        part: int,
        most: int = MAX_INSTANCES,
    ) -> Any:
        """Call the function. If the key is warm enough, capture it too, which runs nothing."""
        if not self.cache.claim(key):
            return run_plainly(graphed, arguments, self.maker.place)

        outcome: Recording | GpuSchedError | None = None
        try:
            # This run also readies the thread, as a capture cannot make a cuBLAS handle or a plan.
            with with_cupy.own_fft_plans() as plans:
                state = with_torch.random_state(self.maker.place.device)
                result = run_plainly(graphed, arguments, self.maker.place)
                is_random = with_torch.random_state(self.maker.place.device) != state
                outcome = self._record(graphed, arguments, call, part, is_random, most)
            call.hold(plans)
            if isinstance(outcome, GpuSchedError):
                raise outcome
            if outcome is not None and plans:
                outcome.instances[0].holds.append(plans)
                cuda.call("cuStreamSynchronize", call.stream)  # it is using their work areas
            return result
        finally:
            self.cache.settle(key, outcome)

    def _record(
        self,
        graphed: Graphed[..., Any],
        arguments: Arguments,
        call: RunningCall,
        part: int,
        is_random: bool,
        most: int,
    ) -> Recording | GpuSchedError | None:
        """None if memory has run out, which may pass."""
        if is_random or with_cupy.has_fft_plans() or len(self.cache) >= MAX_RECORDINGS_WITH_SEVERAL:
            most = 1

        def wants_another(count: int, nbytes: int) -> bool:
            return count < most and nbytes + nbytes // count <= MAX_RECORDING_BYTES

        # Twice, since another thread spoils a capture if it waits for the whole device meanwhile.
        for _ in range(2):
            try:
                return self._recorder.record(
                    graphed, arguments, call, part, wants_another=wants_another, is_random=is_random
                )
            except DeviceFault:
                raise
            except Exception as error:
                if "OutOfMemory" in type(error).__name__:  # ours, PyTorch's or CuPy's
                    return None
                refusal = _cannot_capture(graphed.name, error)
        return refusal

    def replay_here(self, recording: Recording, arguments: Arguments, call: RunningCall) -> Any:
        """Replay on the call's thread, where the pump cannot."""
        call.hold(recording)
        instance, (fresh,) = recording.instances[0], recording.results.allocate(self.maker, 1)
        with one_at_a_time(call.stream, self.maker.place.device):
            for opcode, *operands in recording.commands(instance, arguments.starts(), fresh):
                if opcode == Opcode.GRAPH:
                    instance.graph.launch(call.stream, is_random=recording.is_random)
                else:
                    self._backend.copy(call.stream, *operands)
        return recording.result(arguments.leaves, fresh)

    def close(self) -> None:
        """Blocks. No work is left."""
        self.cache.clear()
        self._recorder.free_dropped(everything=True)


def run_plainly(graphed: Graphed[..., Any], arguments: Arguments, place: Place) -> Any:
    """Call the function, and refuse a result that a replay could not give."""
    result = arguments.call(graphed.function, arguments.leaves)
    Results(result, arguments.leaves, place, graphed.name)
    return result


def _cannot_capture(name: str, error: Exception) -> GpuSchedError:
    """It is remembered, so it has the place of the fault but none of its frames."""
    where = ""
    for frame, line in traceback.walk_tb(error.__traceback__):
        if frame.f_globals.get("__name__", "").partition(".")[0] not in _NOT_THE_USERS:
            where = f", at {frame.f_code.co_filename}:{line}"
    reason = (str(error).strip().splitlines() or [""])[0].rstrip(".")
    if not isinstance(error, GpuSchedError):
        reason = f"{type(error).__name__}: {reason}"
    return UnsupportedFeature(
        f"{name} cannot be captured as a graph{where}: {reason}. A graphed function may only queue "
        "work, and never wait for it or read a result. Move that part out, or remove `graphed`."
    )
