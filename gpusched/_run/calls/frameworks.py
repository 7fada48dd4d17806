"""Making a stream current in PyTorch and CuPy, and keeping their results safe on another.

Both pool memory by stream, and take a block to be free for that stream as soon as its array is
dropped. A call's result is used and dropped on its caller's stream, so the next call could
overwrite it while that use is still queued.
"""

from __future__ import annotations

import sys
from collections.abc import Iterable
from contextlib import ExitStack
from functools import cache, lru_cache, partial
from typing import Any, NamedTuple

from ..._guard.arrays import Producer
from ..._guard.imported import is_a, loaded
from ..._guard.streams import StreamHandle
from ..._guard.views import LEGACY_STREAM, producer_of
from .streams import LibraryStream

MOST_STREAMS = 64  # that a thread remembers as PyTorch's objects


class Imported(NamedTuple):
    torch: bool
    cupy: bool


NEITHER = Imported(False, False)


class Frameworks:
    """For one thread. A framework is set up only if the program has imported it."""

    def __init__(self, device: int) -> None:
        self._device = device
        self._torch_stream = lru_cache(MOST_STREAMS)(partial(_torch_stream, device))
        self._cupy_streams: dict[int, Any] = {}
        self._cupy_block = ExitStack()  # open from one call until the next

    def imported(self) -> Imported:
        return Imported(_has_torch(), loaded("cupy.cuda", "using_allocator") is not None)

    def make_current(self, stream: int, imported: Imported) -> None:
        if imported.torch:
            sys.modules["torch"].cuda.set_stream(self._torch_stream(stream))
        if imported.cupy:
            if stream not in self._cupy_streams:
                wrap = sys.modules["cupy"].cuda.Stream.from_external
                self._cupy_streams[stream] = wrap(StreamHandle(stream))
            # Not `use()`, which the end of any later `with stream:` block would undo.
            self._cupy_block.close()
            self._cupy_block.enter_context(self._cupy_streams[stream])

    def hand_results_to(self, results: Iterable[object], torch_stream: int | None) -> None:
        """PyTorch can be told who else uses a tensor. For CuPy, see `CupyAllocator`."""
        for result in results:
            if is_a(result, "torch", "Tensor"):
                tensor: Any = result
                if tensor.is_cuda and tensor.get_device() == self._device:
                    tensor.record_stream(self._torch_stream(torch_stream or 0))


def _torch_stream(device: int, handle: int) -> Any:
    cuda = sys.modules["torch"].cuda
    if handle <= LEGACY_STREAM:
        return cuda.default_stream(device)
    return cuda.ExternalStream(handle, device)


def _has_torch() -> bool:
    return loaded("torch.cuda", "ExternalStream") is not None and _torch_sees_a_gpu()


@cache
def _torch_sees_a_gpu() -> bool:
    return bool(sys.modules["torch"].cuda.is_available())


class CupyAllocator:
    """One call's allocator. What outlives the function is freed behind its caller's stream.

    CuPy has no `record_stream`. Following the caller's stream when the next call begins would not
    do, as a result may be dropped while that call is allocating.
    """

    def __init__(self, stream: LibraryStream, callers_streams: Iterable[Any]) -> None:
        self._cuda = sys.modules["cupy"].cuda
        self._allocate = self._cuda.get_allocator()
        self._stream = stream
        self._users: list[Producer] = [
            producer_of(user.ptr if user else 0, user) for user in callers_streams
        ]
        self._context = self._cuda.using_allocator(self)
        self._is_inside = True

    def __enter__(self) -> None:
        self._context.__enter__()

    def __exit__(self, *_: object) -> None:
        self._is_inside = False
        self._context.__exit__(None, None, None)
        self._context = None

    def __call__(self, size: int) -> Any:
        pointer = self._allocate(size)
        if not pointer.ptr:
            return pointer
        memory = self._cuda.UnownedMemory(
            pointer.ptr, size, _Block(self, pointer), pointer.device_id
        )
        return self._cuda.MemoryPointer(memory, 0)

    def free(self, pointer: object) -> None:
        if not self._is_inside:
            for user in self._users:
                self._stream.free_after(user, pointer)


class _Block:
    __slots__ = ("__weakref__", "_allocator", "_pointer")

    def __init__(self, allocator: CupyAllocator, pointer: object) -> None:
        self._allocator = allocator
        self._pointer = pointer

    def __del__(self) -> None:
        self._allocator.free(self._pointer)
