"""Making a `Recording` on a call's thread, and freeing its graphs once nothing holds it."""

from __future__ import annotations

import threading
import weakref
from collections import deque
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, Protocol

from .._describe.access import READ
from .._describe.errors import GpuSchedError
from .._guard.arrays import inspect
from .._guard.imported import loaded
from .._guard.streams import StreamHandle
from . import with_torch
from .arguments import Arguments
from .arrays import ArrayMaker, layout_of
from .capture import capture, release_pools
from .recording import Instance, Recording
from .results import Results
from .streams import CaptureStreams, current_streams
from .wrapper import Graphed

RELEASE_AFTER_BYTES = 256 << 20
"""Giving memory back to the device stalls it, so that waits until so much has been dropped."""

Quiet = Callable[[], AbstractContextManager[object]]
"""Waits for a moment when a driver call that stalls the device will hold up little work."""


class RunningCall(Protocol):
    """What a capture or a replay needs of the call that it runs in."""

    stream: int

    def hold(self, obj: object) -> None:
        """Keep `obj` until the call's work has finished."""

    def diverted(self, stream: int, arrays: Sequence[Any]) -> AbstractContextManager[object]:
        """Send its launches to `stream`, with these arrays declared. Gives what they need kept."""


class Recorder:
    """Every method blocks."""

    def __init__(self, maker: ArrayMaker, streams: CaptureStreams, quiet_moment: Quiet) -> None:
        self._quiet_moment = quiet_moment
        self._maker = maker
        self._streams = streams
        self._dropped: deque[Sequence[Instance]] = deque()
        self._finalizers: weakref.WeakKeyDictionary[Recording, Any] = weakref.WeakKeyDictionary()
        self._freeing = threading.Lock()  # as several calls' threads may be recording
        self._unreleased_bytes = 0

    def record(
        self,
        graphed: Graphed[..., Any],
        arguments: Arguments,
        call: RunningCall,
        part: int,
        *,
        wants_another: Callable[[int, int], bool],
        is_random: bool,
    ) -> Recording:
        """Capture instances for as long as `wants_another(count, nbytes)` of those so far.

        They are all captured now, so that what they freeze is the same.
        """
        self.free_dropped()
        first, results, writes = self._instance(graphed, arguments, call, part)
        instances = [first]
        while wants_another(len(instances), sum(instance.nbytes for instance in instances)):
            try:
                instance, its_results, _ = self._instance(graphed, arguments, call, part)
            except Exception:
                break  # as when memory has run out. Those that there are will do
            if not its_results.is_like(results):
                self._dropped.append([instance])
                break
            instances.append(instance)

        recording = Recording(instances, arguments, results, writes, is_random)
        # A finalizer may run on the event loop's thread, so it only enqueues.
        self._finalizers[recording] = weakref.finalize(recording, self._dropped.append, instances)
        return recording

    def _instance(
        self, graphed: Graphed[..., Any], arguments: Arguments, call: RunningCall, part: int
    ) -> tuple[Instance, Results, list[int]]:
        place = self._maker.place
        leaves, inputs, buffers = self._static_leaves(arguments)
        versions = [with_torch.version_of(leaf) for leaf in leaves]

        def describe(result: object) -> tuple[Results, list[int]]:
            now = [with_torch.version_of(leaf) for leaf in leaves]
            writes = [leaf for leaf, version in enumerate(versions) if now[leaf] != version]
            self._check_arguments(arguments, leaves, writes)
            return Results(result, leaves, place, graphed.name), writes

        stream = self._streams.take(part)
        try:
            with (
                call.diverted(stream, leaves) as launched,
                current_streams(place.device, stream, StreamHandle(stream)),
            ):
                graph, (results, writes) = capture(
                    lambda: describe(arguments.call(graphed.function, leaves)), stream, place
                )
        except BaseException:
            self._streams.give_back(stream)
            raise
        nbytes = graph.nbytes + sum(region.nbytes for region in arguments.regions)
        instance = Instance(graph, stream, inputs, results.starts, nbytes, [buffers, launched])
        return instance, results, writes

    def _static_leaves(self, arguments: Arguments) -> tuple[list[Any], list[int], object]:
        """The leaves with arrays over new buffers in place of those that are copied."""
        maker, leaves = self._maker, list(arguments.leaves)
        sizes = [region.padding + region.nbytes for region in arguments.regions]
        buffers = [maker.allocate("gpusched", nbytes) for nbytes in sizes]
        made: dict[int, Any] = {}  # an array that is passed twice stays one object

        # PyTorch counts the writes to a tensor only if it was made outside inference mode.
        mode = loaded("torch", "inference_mode")
        with nullcontext() if mode is None else mode(False):
            for array, (number, offset) in zip(arguments.copied, arguments.places, strict=True):
                original = id(arguments.leaves[array.leaf])
                if original not in made:
                    buffer = maker.lend(array.layout.framework, buffers[number], sizes[number])
                    made[original] = maker.view(buffer, offset, array.layout)
                leaves[array.leaf] = made[original]
        return leaves, [buffer.address for buffer in buffers], buffers

    def _check_arguments(self, arguments: Arguments, leaves: list[Any], writes: list[int]) -> None:
        written = {id(leaves[a.leaf]) for a in arguments.copied if a.access != READ}
        for array in arguments.copied:
            static = leaves[array.leaf]
            if layout_of(static, inspect(static, self._maker.place, "An argument")) != array.layout:
                raise GpuSchedError("it changes the shape or the strides of an argument in place")
            if array.leaf in writes and id(static) not in written:
                raise GpuSchedError("it writes to an argument that counts as only read")

    def free_dropped(self, *, everything: bool = False) -> None:
        """With `everything`, no replay may be unfinished."""
        if everything:
            for finalizer in list(self._finalizers.values()):
                finalizer()
        with self._freeing:
            while self._dropped:
                for instance in self._dropped.popleft():
                    instance.holds.clear()
                    instance.graph.close()
                    self._streams.give_back(instance.stream)
                    self._unreleased_bytes += instance.nbytes
        if self._unreleased_bytes > (0 if everything else RELEASE_AFTER_BYTES):
            self._unreleased_bytes = 0
            with self._quiet_moment():
                release_pools()
