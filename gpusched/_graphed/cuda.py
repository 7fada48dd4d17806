"""The driver calls of a capture. Every GPU backend shares the driver, so they are made directly."""

from __future__ import annotations

import importlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from .._describe.errors import GpuSchedError, OutOfMemory

_AUTO_FREE_ON_LAUNCH = 1  # for a graph with allocations of its own, as under cudaMallocAsync


def _driver() -> Any:
    return importlib.import_module("cuda.bindings.driver")


def call(name: str, *args: Any) -> Any:
    code, *values = getattr(_driver(), name)(*args)
    if code:
        kind = OutOfMemory if code.name == "CUDA_ERROR_OUT_OF_MEMORY" else GpuSchedError
        raise kind(f"{name} failed with {code.name}")
    return values[0] if len(values) == 1 else values


def _mode(name: str) -> Any:
    return getattr(_driver().CUstreamCaptureMode, f"CU_STREAM_CAPTURE_MODE_{name}")


@contextmanager
def capture_mode(name: str) -> Iterator[None]:
    """Set what this thread may do during a capture.

    With "THREAD_LOCAL", a call that a replay would leave out, such as a blocking copy, fails the
    thread's own capture. With "RELAXED" nothing is refused. Neither affects any other thread.
    """
    former = call("cuThreadExchangeStreamCaptureMode", _mode(name))
    try:
        yield
    finally:
        call("cuThreadExchangeStreamCaptureMode", former)


def begin_capture(stream: int) -> None:
    call("cuStreamBeginCapture", stream, _mode("THREAD_LOCAL"))


def instantiate(graph: int) -> int:
    """An executable graph, which runs at the priority of the stream that it is launched on."""
    return int(call("cuGraphInstantiate", graph, _AUTO_FREE_ON_LAUNCH))


def launch(handle: int, stream: int) -> None:
    call("cuGraphLaunch", handle, stream)


def copied_addresses(graph: int) -> Iterator[int]:
    """Both ends of each copy in a graph."""
    _, count = call("cuGraphGetNodes", graph, 0)
    nodes, _ = call("cuGraphGetNodes", graph, count) if count else ((), 0)
    for node in nodes:
        if call("cuGraphNodeGetType", node).name == "CU_GRAPH_NODE_TYPE_MEMCPY":
            copy = call("cuGraphMemcpyNodeGetParams", node)
            for end in "src", "dst":
                is_host = int(getattr(copy, f"{end}MemoryType")) == 1
                if address := int(getattr(copy, end + ("Host" if is_host else "Device"))):
                    yield address


class DriverCapture:
    """A capture in a program that has not started PyTorch."""

    def __init__(self, stream: int) -> None:
        self._stream = stream
        self._graph = 0

    def begin(self) -> None:
        begin_capture(self._stream)

    def end(self) -> int:
        self._graph = int(call("cuStreamEndCapture", self._stream))
        return self._graph

    def pool_bytes(self) -> int:
        return 0

    def close(self) -> None:
        with suppress(GpuSchedError):  # the capture has been spoiled, or never began
            call("cuGraphDestroy", self._graph or self.end())
