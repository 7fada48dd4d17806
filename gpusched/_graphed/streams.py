"""The streams that graphs are captured on. No work ever runs on one.

PyTorch keeps a cuBLAS workspace for each stream, and every graph captured there uses it. So each
graph has a stream to itself while it lives. Some versions keep the workspace after the graph and
even the stream have gone, so streams are reused: those of the whole device, by any scheduler.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from .._guard.imported import loaded
from .._guard.views import LEGACY_STREAM
from . import cuda, with_torch

WHOLE_DEVICE = 0
_NON_BLOCKING = 1

_spare_by_device: defaultdict[int, list[int]] = defaultdict(list)
_in_use: set[int] = set()


class CaptureStreams:
    """A graph keeps to the partition of the stream that it was captured on."""

    def __init__(self, device: int, create_in: Callable[[int], int] | None) -> None:
        """`create_in` makes a stream of the scheduler's in a part, if the device has several."""
        self._create_in = create_in
        self._parts: dict[int, int] = {}  # of each stream that has been taken
        self._spare: defaultdict[int, list[int]] = defaultdict(list)
        if create_in is None:
            self._spare[WHOLE_DEVICE] = _spare_by_device[device]

    def take(self, part: int) -> int:
        try:
            stream = self._spare[part].pop()
        except IndexError:
            create_in = self._create_in
            stream = create_in(part) if create_in else cuda.call("cuStreamCreate", _NON_BLOCKING)
        self._parts[int(stream)] = part
        _in_use.add(int(stream))
        return int(stream)

    def give_back(self, stream: int) -> None:
        _in_use.discard(stream)
        self._spare[self._parts.pop(stream)].append(stream)


@contextmanager
def current_streams(device: int, torch_stream: int | None, cupy_stream: Any) -> Iterator[None]:
    """Make them current on this thread, in each framework that is in use."""
    with ExitStack() as stack:
        if torch_stream is not None and with_torch.is_started():
            torch = loaded("torch", "cuda")
            is_default = torch_stream <= LEGACY_STREAM
            theirs = (
                torch.default_stream(device)
                if is_default
                else torch.ExternalStream(torch_stream, device)
            )
            stack.enter_context(torch.stream(theirs))
        if cupy_stream is not None and (kind := loaded("cupy.cuda", "Stream")):
            is_cupys = type(cupy_stream).__module__.startswith("cupy")
            stack.enter_context(cupy_stream if is_cupys else kind.from_external(cupy_stream))
        yield


def is_captured_by_another(is_capturing: Callable[[int], bool], stream: int) -> bool:
    """The guard refuses a stream that is being captured, unless the capture is ours."""
    return stream not in _in_use and is_capturing(stream)
