"""Recording the work that a function queues as one CUDA graph."""

from __future__ import annotations

import functools
import gc
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar

from .._describe.errors import GpuSchedError
from .._describe.info import MemoryKind
from .._guard.views import Place
from . import cuda, with_cupy, with_torch

T = TypeVar("T")

_LOCK = threading.RLock()
_NO_TIMING = 2


class Graph:
    """An executable graph, and the pools that hold its intermediate and final results."""

    def __init__(self, captured: Any, handle: int, cupy_pool: Any) -> None:
        self.handle = handle
        self.nbytes: int = captured.pool_bytes() + (cupy_pool.total_bytes() if cupy_pool else 0)
        self._captured = captured
        self._cupy_pool = cupy_pool

    def launch(self, stream: int, *, is_random: bool) -> None:
        """Only within `one_at_a_time`, with `stream` current."""
        if is_random:
            self._captured.replay()
        else:
            cuda.launch(self.handle, stream)

    def close(self) -> None:
        """Blocks. No replay may be unfinished."""
        with _LOCK:
            cuda.call("cuGraphExecDestroy", self.handle)
            self._captured.close()
            self._captured = self._cupy_pool = None


@contextmanager
def one_at_a_time(stream: int, device: int) -> Iterator[None]:
    """Exclude every other such block in the process, on the host and on the device.

    PyTorch's generator holds the state of a capture, and one seed on the device for all its graphs,
    which each capture and each replay sets.
    """
    with _LOCK:
        cuda.call("cuStreamWaitEvent", stream, _last_turn(device), 0)
        try:
            yield
        finally:
            cuda.call("cuEventRecord", _last_turn(device), stream)


@functools.cache
def _last_turn(device: int) -> Any:
    return cuda.call("cuEventCreate", _NO_TIMING)


def release_pools() -> None:
    """Give the memory of closed graphs back to the device. It waits for every running kernel."""
    with _LOCK:
        with_torch.release_pools()


def capture(work: Callable[[], T], stream: int, place: Place) -> tuple[Graph, T]:
    """Record `work`, and run none of it. `stream` is current, and has no other use."""
    with one_at_a_time(stream, place.device), _no_collections(), with_cupy.own_pool() as cupy_pool:
        kind = with_torch.TorchCapture if with_torch.is_started() else cuda.DriverCapture
        captured, seed = kind(stream), with_cupy.random_state(place.device)
        try:
            captured.begin()
            with cuda.capture_mode("THREAD_LOCAL"):
                result = work()
            graph = captured.end()
            if with_cupy.random_state(place.device) != seed:
                raise GpuSchedError("cupy.random would give the same numbers on every replay")
            _check_copies(graph, place)
            return Graph(captured, cuda.instantiate(graph), cupy_pool), result
        except BaseException:
            captured.close()
            raise


def _check_copies(graph: int, place: Place) -> None:
    for address in cuda.copied_addresses(graph):
        if place.pointer_info(address).kind is MemoryKind.UNREGISTERED:
            raise GpuSchedError("it copies a host array, which may be gone when it is replayed")


@contextmanager
def _no_collections() -> Iterator[None]:
    """Any finalizer that freed device memory on this thread would fail the capture."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
