"""From a call of a graphed function to a `Replay` or, until it has been captured, a `Call`."""

from __future__ import annotations

from collections.abc import Hashable
from functools import partial
from typing import Any

from ..._graphed.arguments import Arguments
from ..._graphed.arrays import ArrayMaker
from ..._graphed.graphs import Graphs, run_plainly
from ..._graphed.recorder import Quiet, Recorder
from ..._graphed.recording import Recording
from ..._graphed.streams import CaptureStreams
from ..._graphed.wrapper import Graphed, Invocation, invocation_of
from ..._guard import caller
from ..._guard.arrays import Place
from ..aio.workers import Workers
from ..calls.spares import Spares, room_for_a_refill, spares_for
from ..current import running_call
from ..device.layout import partition_of
from ..device.opening import OpenDevice
from ..memory.array import DeviceArray, Home
from ..memory.memory import Memory
from ..work.base import Work
from .calls import CallRequest, callers_streams, check_touches
from .replays import NeedsResults, replay_or_need
from .shortcuts import Shortcut, Shortcuts


class GraphedCalls:
    """What a scheduler does with graphed functions. With no `graphs`, it only calls them."""

    def __init__(
        self,
        device: OpenDevice,
        place: Place,
        memory: Memory,
        memory_limit: int | None,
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
        total = device.chosen.device.total_memory or 0
        self._room = room_for_a_refill(total, memory_limit)
        if backend.runs_calls and place.is_gpu:
            maker = ArrayMaker(place, memory.empty_blocking, partial(DeviceArray, home=home))
            create_in = partial(_create_stream, device) if len(device.sizes) > 1 else None
            recorder = Recorder(maker, CaptureStreams(place.device, create_in), quiet)
            self.graphs = Graphs(backend, maker, recorder, total)
            self.shortcuts = Shortcuts(self.graphs.cache, place)

    def close(self) -> None:
        """Blocks."""
        if self.graphs is not None:
            self.graphs.close()

    def request(self, function: Any, args: tuple[Any, ...], touches: Any) -> GraphedRequest | None:
        """None if there is no graphed function in `function`."""
        keywords = None
        if type(function) is not Graphed:
            if (invocation := invocation_of(function, args)) is None:
                return None
            function, args, keywords = invocation
        request = GraphedRequest.__new__(GraphedRequest)
        request._graphed, request._args, request._keywords = function, args, keywords
        request._touches, request._calls, request._need = touches, self, None
        return request

    def can_pump(self, recording: Recording | None) -> bool:
        return recording is not None and self._pump_replays and not recording.is_random

    def spares(self, recording: Recording, torch_stream: int | None, cupy_stream: Any) -> Spares:
        assert self.graphs is not None
        maker, workers = self.graphs.maker, self._workers
        return spares_for(recording, maker, workers, self._room, torch_stream, cupy_stream)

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

    __slots__ = ("_args", "_calls", "_graphed", "_keywords", "_need", "_touches")

    _graphed: Any
    _args: tuple[Any, ...]
    _keywords: dict[str, Any] | None
    _touches: Any
    _calls: GraphedCalls
    _need: NeedsResults | None

    @property
    def name(self) -> str:
        return self._graphed.name  # type: ignore[no-any-return]

    def converted(self, convert: object) -> GraphedRequest:
        return self

    def compose(self, part: int, has_room: bool) -> Work | Exception:
        if self._need is not None:
            return self._need.replay()
        shortcuts, touches = self._calls.shortcuts, self._touches
        if self._keywords or type(touches) is not tuple or touches:
            shortcuts = None
        work: Work | Exception | None = None
        if shortcuts is not None:
            work = shortcuts.replay(self._graphed, self._args, part, has_room)
        if work is None:
            work = self._compose_in_full(part, has_room, shortcuts)
        if type(work) is NeedsResults:
            self._need = work
        return work

    def _compose_in_full(
        self, part: int, has_room: bool, shortcuts: Shortcuts | None
    ) -> Work | Exception:
        calls, place, graphed, args = self._calls, self._calls.place, self._graphed, self._args
        check_touches(self.name, self._touches)
        arguments = Arguments(Invocation(graphed, args, self._keywords or {}), self._touches, place)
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
        leaves, starts, spans = arguments.leaves, arguments.starts(), arguments.usage.spans
        return replay_or_need(
            graphed, recording, leaves, starts, spans, producers, spares, has_room
        )

    def _call(
        self, arguments: Arguments, key: Hashable, part: int, recording: Recording | None
    ) -> Work:
        calls, graphed = self._calls, self._graphed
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
