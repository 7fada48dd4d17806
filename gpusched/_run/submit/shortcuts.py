"""The short way to a replay, for arguments that are plain values and separate, contiguous arrays.

It knows only what the full way has shown it, and never refuses: None leaves a call to that way.
"""

from __future__ import annotations

import weakref
from collections.abc import Hashable
from typing import Any

from ..._describe.access import ACCUMULATE, READ, READWRITE, Marked
from ..._describe.spans import Span
from ..._graphed.arguments import EXACT_TYPES, Arguments
from ..._graphed.cache import GraphCache
from ..._graphed.recording import Recording
from ..._guard import caller
from ..._guard.accepted import AcceptedDtypes
from ..._guard.arrays import Place
from ..._guard.imported import loaded
from ..._guard.quick import QuickReader
from ..calls.spares import Spares
from ..work.replay import Replay
from .replays import NeedsResults, replay_or_need

MOST_SHORTCUTS = 128
MOST_ARGUMENTS = 32


class Shortcut:
    """To the recording with `key`, for callers on the streams that `spares` is for."""

    __slots__ = ("cupy_stream", "key", "recording", "spares", "torch_stream")

    def __init__(
        self,
        key: Hashable,
        recording: Recording,
        spares: Spares,
        torch_stream: int | None,
        cupy_stream: Any,
    ) -> None:
        self.key = key
        self.recording = weakref.ref(recording)  # neither may outlast its place in the cache
        self.spares = weakref.ref(spares)
        self.torch_stream = torch_stream
        self.cupy_stream = cupy_stream


class Shortcuts:
    def __init__(self, cache: GraphCache[Recording], place: Place) -> None:
        self._cache = cache
        self._device = place.device
        self._reader = QuickReader(place)
        self._dtypes = AcceptedDtypes()
        self._known: dict[Hashable, Shortcut] = {}
        self._last: Shortcut | None = None
        self._acting_for = caller.ACTING_FOR.get
        self._torch_stream: Any = None
        self._cupy_stream: Any = None
        self._is_grad: Any = None
        self._is_inference: Any = None
        self._is_autocast: Any = None

    def replay(
        self, graphed: Any, args: tuple[Any, ...], part: int, has_room: bool
    ) -> Replay | NeedsResults | None:
        leaves: list[Any] = []
        spans: list[Span] = []
        shortcut = self._known.get(self._read(graphed, args, part, leaves, spans))
        if shortcut is None:
            return None
        recording, spares = shortcut.recording(), shortcut.spares()
        if recording is None or spares is None:
            return None
        if shortcut is not self._last:  # the cache learns of its use, and says if it is still there
            if not self._cache.touch(shortcut.key, recording):
                return None
            self._last = shortcut

        self._reader.follow(shortcut.cupy_stream is not None, shortcut.torch_stream is not None)
        producers = self._reader.producers()
        if producers is None:
            return None
        starts = [span.start for span in spans]
        return replay_or_need(
            graphed, recording, leaves, starts, spans, producers, spares, has_room
        )

    def learn(
        self, graphed: Any, args: tuple[Any, ...], part: int, arguments: Arguments, found: Shortcut
    ) -> None:
        """The full way has read these arguments, and found their recording."""
        self._meet_frameworks(found)
        for array in arguments.copied:
            self._dtypes.add(array.layout.dtype, array.view.dtype.itemsize, 1)
        spans: list[Span] = []
        key = self._read(graphed, args, part, [], spans)
        if key is not None and len(spans) == len(arguments.arrays) == len(arguments.regions):
            self._known[key] = found
            if len(self._known) > MOST_SHORTCUTS:
                del self._known[next(iter(self._known))]

    def tidy(self) -> None:
        """A call has gone the full way to a thread, where it may evict a recording."""
        self._last = None
        self._known = {key: known for key, known in self._known.items() if known.recording()}

    def _read(
        self, graphed: Any, args: tuple[Any, ...], part: int, leaves: list[Any], spans: list[Span]
    ) -> Hashable:
        """Fill the two lists, and give all that the call's key and its spares depend on."""
        if len(args) > MOST_ARGUMENTS:
            return None
        key = [graphed.identity, part]
        self._add_caller(key)
        self._reader.begin()
        for value in args:
            access, is_marked = READWRITE, type(value) is Marked
            if is_marked:
                if value.unordered or value.access == ACCUMULATE:
                    return None
                access, value = value.access or access, value.target
            leaves.append(value)
            kind: Any = type(value)
            key.append(kind)

            span = None if kind in EXACT_TYPES else self._span(value, access)
            if span is not None:
                for other in spans:
                    if span.start < other.end and other.start < span.end:
                        return None
                spans.append(span)
                needs_grad = access == READ and getattr(value, "requires_grad", False)
                key.append((value.shape, value.dtype, access, needs_grad))
            elif is_marked or not (kind in EXACT_TYPES or kind.__hash__ is object.__hash__):
                return None
            else:
                key.append(value)
        return tuple(key)

    def _span(self, value: Any, access: int) -> Span | None:
        try:
            span = self._reader.span(value, self._dtypes, access)
        except Exception:
            return None  # a sparse tensor, say
        return None if span is None or span.start == span.end else span

    def _add_caller(self, key: list[Any]) -> None:
        """What the functions of `caller` would give, in a fifth of their time."""
        acting_for = self._acting_for()
        if acting_for is not None:
            cupy_stream = acting_for.cupy_stream
            key += acting_for.torch_modes, acting_for.torch_stream, cupy_stream and cupy_stream.ptr
            return
        if self._is_grad is not None:
            is_autocast = self._is_autocast()
            key.append(caller.torch_modes() if is_autocast else self._is_grad())
            key.append(self._is_inference())
        if self._torch_stream is not None:
            key.append(self._torch_stream(self._device))
        if self._cupy_stream is not None:
            key.append(self._cupy_stream(self._device).ptr)

    def _meet_frameworks(self, found: Shortcut) -> None:
        """Keys that were made before a framework was met are shorter, and match no more."""
        self._reader.meet_frameworks()
        self._is_grad = loaded("torch", "is_grad_enabled")
        self._is_inference = loaded("torch", "is_inference_mode_enabled")
        self._is_autocast = loaded("torch._C", "_is_any_autocast_enabled") or _always
        if found.torch_stream is not None:
            self._torch_stream = caller.torch_stream_reader()
        if found.cupy_stream is not None:
            self._cupy_stream = loaded("cupy.cuda", "get_current_stream")


def _always() -> bool:
    return True
