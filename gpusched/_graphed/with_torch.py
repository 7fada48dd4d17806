"""What PyTorch needs of a capture: its own graph object, for its pool and its generator."""

from __future__ import annotations

import warnings
from contextlib import suppress
from typing import Any

from .._describe.errors import GpuSchedError
from .._guard.imported import loaded
from .cuda import begin_capture


def is_started() -> bool:
    """Whether the program has used PyTorch on a GPU."""
    is_initialized = loaded("torch.cuda", "is_initialized")
    return bool(is_initialized and is_initialized())


def random_state(device: int) -> int:
    """A number that changes whenever PyTorch draws random numbers on the device."""
    if not is_started():
        return 0
    return int(loaded("torch.cuda", "default_generators")[device].get_offset())


def release_pools() -> None:
    """PyTorch keeps a dropped graph's memory, and reuses none of it, until this is called."""
    if is_started():
        loaded("torch.cuda", "empty_cache")()


def version_of(array: Any) -> int | None:
    """The count of PyTorch's writes to a tensor, by which autograd notices them."""
    is_counted = hasattr(array, "is_inference") and not array.is_inference()
    return array._version if is_counted else None


def count_write(tensor: Any) -> None:
    loaded("torch.autograd.graph", "increment_version")(tensor)


class TorchCapture:
    """`stream` is PyTorch's current one, until the capture has ended."""

    def __init__(self, stream: int) -> None:
        self._stream = stream
        # The executable graph that PyTorch would make keeps the priority of the capture's stream.
        self._graph = loaded("torch.cuda", "CUDAGraph")(keep_graph=True)
        self._is_capturing = False

    def begin(self) -> None:
        # Autocast keeps the weights that it has cast. One cast earlier would be freed under the
        # graph, and one cast in the capture holds nothing until the first replay.
        loaded("torch", "clear_autocast_cache")()
        # `torch.cuda.graph` would wait for the whole device, and empty the allocator's cache.
        self._graph.capture_begin(capture_error_mode="thread_local")
        self._is_capturing = True

    def end(self) -> int:
        loaded("torch", "clear_autocast_cache")()
        self._graph.capture_end()
        self._is_capturing = False
        return int(self._graph.raw_cuda_graph())

    def replay(self) -> None:
        """On the current stream. Unlike a launch by the driver, it draws new random numbers."""
        self._graph.replay()

    def pool_bytes(self) -> int:
        segments = loaded("torch.cuda", "memory_snapshot")(self._graph.pool())
        return sum(segment["total_size"] for segment in segments)

    def close(self) -> None:
        # If the driver will not end a capture, PyTorch leaves its allocators and its generator
        # expecting one, and then refuses every random op. So it is given an empty one to end.
        for attempt in range(2):
            if self._is_capturing:
                with (
                    suppress(RuntimeError, GpuSchedError),
                    warnings.catch_warnings(action="ignore"),
                ):
                    if attempt:
                        begin_capture(self._stream)
                    self.end()
        self._graph.reset()
