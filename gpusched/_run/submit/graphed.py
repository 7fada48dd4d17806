"""From a call of a graphed function to a `Replay` or, until it has been captured, a `Call`."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from ..._graphed.arguments import Arguments
from ..._graphed.arrays import ArrayMaker
from ..._graphed.graphs import Graphs, run_plainly
from ..._graphed.recorder import Quiet, Recorder
from ..._graphed.recording import Recording
from ..._graphed.results import Fresh
from ..._graphed.streams import CaptureStreams
from ..._graphed.wrapper import Invocation
from ..._guard import caller
from ..._guard.arrays import Place
from ..aio.workers import Workers
from ..calls.spares import Spares, spares_for
from ..current import running_call
from ..device.layout import partition_of
from ..device.opening import OpenDevice
from ..memory.array import DeviceArray, Home
from ..memory.memory import Memory
from ..work.base import Work
from ..work.replay import new_replay
from .calls import CallRequest, callers_streams, check_touches
from .shortcuts import Shortcut, Shortcuts


class NeedsResults(Exception):
    """Leave one of these in the request's `fresh`, once the submission has its place."""

    def __init__(self, spares: Spares) -> None:
        self.spares = spares


class GraphedCalls:
    """What a scheduler does with graphed functions. With no `graphs`, it only calls them."""

    def __init__(
        self,
        device: OpenDevice,
        place: Place,
        memory: Memory,
        home: Home,
        workers: Workers,
        quiet: Quiet,
    ) -> None:
        backend = device.chosen.backend
        self.place = place
        self.runs_on_stream = backend.runs_calls
        self.graphs: Graphs | None = None
        self.shortcuts: Shortcuts | None = None
        self._pump_replays: bool = getattr(device.pump, "launches_graphs", False)
        self._workers = workers
        if backend.runs_calls and place.is_gpu:
            maker = ArrayMaker(place, memory.empty_blocking, partial(DeviceArray, home=home))
            create_in = partial(_create_stream, device) if len(device.sizes) > 1 else None
            recorder = Recorder(maker, CaptureStreams(place.device, create_in), quiet)
            self.graphs = Graphs(backend, maker, recorder, device.chosen.device.total_memory or 0)
            self.shortcuts = Shortcuts(self.graphs.cache, place)

    def close(self) -> None:
        """Blocks."""
        if self.graphs is not None:
            self.graphs.close()

    def can_pump(self, recording: Recording | None) -> bool:
        return recording is not None and self._pump_replays and not recording.is_random

    def spares(self, recording: Recording, torch_stream: int | None, cupy_stream: Any) -> Spares:
        assert self.graphs is not None
        return spares_for(recording, self.graphs.maker, self._workers, torch_stream, cupy_stream)

    def run(self, graphed: Any, arguments: Arguments, key: Hashable, part: int) -> Any:
        """On a call's thread."""
        graphs = self.graphs
        if graphs is None:
            return run_plainly(graphed, arguments, self.place)
        recording = graphs.cache.find(key)
        if recording is None or self.can_pump(recording):  # whose instances are the pump's alone
            return graphs.run(graphed, arguments, key, running_call(), part)
        return graphs.replay_here(recording, arguments, running_call())


def _create_stream(device: OpenDevice, part: int) -> int:
    return device.create_stream(partition_of(part, device.sizes), 0, None)


class GraphedRequest:
    """Made in the caller's task, and first composed there before that task waits."""

    __slots__ = ("_calls", "_invocation", "_need", "_replay", "_touches", "fresh", "name")

    def __init__(self, invocation: Invocation, touches: Any, calls: GraphedCalls) -> None:
        self.name = invocation.graphed.name
        self._invocation = invocation
        self._touches = touches
        self._calls = calls
        self._need: NeedsResults | None = None
        self._replay: Callable[[Fresh], Work]
        self.fresh: Fresh | None = None

    def converted(self, convert: object) -> GraphedRequest:
        return self

    def compose(self, part: int, has_room: bool) -> Work | Exception:
        """Without `has_room` in the queue it takes no results, so a waiting caller holds none."""
        if self._need is not None:
            return self._need if self.fresh is None else self._replay(self.fresh)
        graphed, args, keywords = self._invocation
        shortcuts, touches = self._calls.shortcuts, self._touches
        if keywords or type(touches) is not tuple or touches:
            shortcuts = None
        if shortcuts is not None and has_room and (replay := shortcuts.replay(graphed, args, part)):
            return replay
        return self._compose_in_full(part, has_room, shortcuts)

    def _compose_in_full(
        self, part: int, has_room: bool, shortcuts: Shortcuts | None
    ) -> Work | Exception:
        calls, place, (graphed, args, _) = self._calls, self._calls.place, self._invocation
        check_touches(self.name, self._touches)
        arguments = Arguments(self._invocation, self._touches, place)
        key = graphed.identity, arguments.key, caller.torch_modes(), part
        recording = None if calls.graphs is None else calls.graphs.cache.find(key)
        if recording is None or not calls.can_pump(recording):
            return self._call(arguments, key, part, recording)

        streams = caller.torch_stream(place.device), caller.cupy_stream(place.device)
        theirs = callers_streams(*streams, place, self.name)
        producers = tuple(dict([*arguments.usage.producers, *theirs]).items())
        spares = calls.spares(recording, *streams)
        if shortcuts is not None:
            found = Shortcut(key, recording, spares, *streams)
            shortcuts.learn(graphed, args, part, arguments, found)

        def replay(fresh: Fresh) -> Work:
            leaves, starts, spans = arguments.leaves, arguments.starts(), arguments.usage.spans
            return new_replay(graphed, recording, leaves, starts, fresh, spans, producers)

        if has_room and (fresh := spares.take()) is not None:
            return replay(fresh)
        self._replay, self._need = replay, NeedsResults(spares)
        return self._need

    def _call(
        self, arguments: Arguments, key: Hashable, part: int, recording: Recording | None
    ) -> Work:
        calls, graphed = self._calls, self._invocation.graphed
        if calls.shortcuts is not None:
            calls.shortcuts.tidy()
        request = CallRequest(
            graphed.function, (), arguments.arrays, calls.place, calls.runs_on_stream
        )
        request.name, request.function = self.name, calls.run
        request.args = graphed, arguments, key, part
        call = request.compose()
        assert not isinstance(call, Exception)  # as `Arguments` refuses an array that must wait
        call.kind = graphed.identity, recording is None
        return call
