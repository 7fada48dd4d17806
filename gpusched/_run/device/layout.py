"""The streams of each part of a device that is shared by time."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

from ..._plan.dispatch.streams import PRIORITIES
from ..._plan.timing.parts import FIRST_PARTITION, SHARED, Layout
from ...backend import Backend

QUEUES_VARIABLE = "CUDA_DEVICE_MAX_CONNECTIONS"
USUAL_QUEUES = 8
MOST_QUEUES = 32
LINK_SIZE = 0.25
"""What copying in one direction is charged at, beside kernels that fill the device."""
LINK_STREAMS = 2
"""One for long copies, and one for a short copy to pass them."""


def lay_out(
    sizes: Sequence[int], streams: int, create_stream: Callable[[int | None, int], int]
) -> list[Layout]:
    """`sizes` has each partition's multiprocessors, and the shared part's last.

    `create_stream` takes the index of a partition, or None for the whole device, and a priority.
    """

    def layout(size: float, partition: int | None, count: int, spare: int) -> Layout:
        groups = [[create_stream(partition, p) for _ in range(count + spare)] for p in PRIORITIES]
        return Layout(size, groups, spare)

    *own, shared = [size / sum(sizes) for size in sizes]
    return [
        layout(shared, len(own) if own else None, streams, streams // 4),
        layout(LINK_SIZE, None, min(streams, LINK_STREAMS), 0),
        layout(LINK_SIZE, None, min(streams, LINK_STREAMS), 0),
        *(layout(size, index, streams, 0) for index, size in enumerate(own)),
    ]


def partition_of(part: int, sizes: Sequence[int]) -> int | None:
    """The backend's index for a tenant's part, or None if the device is not split."""
    if len(sizes) == 1:
        return None
    return len(sizes) - 1 if part == SHARED else part - FIRST_PARTITION


def create_stream(
    backend: Backend, partition: int | None, rank: int, sync_policy: str | None
) -> int:
    """`rank` is a priority in CUDA's terms."""
    if partition is None:
        return backend.create_stream(rank, sync_policy)
    return backend.create_partition_stream(partition, rank, sync_policy)


def hardware_queues() -> int:
    """CUDA read the variable once, when some library started it, and cannot be asked what it found.

    So a value that the program has set itself counts only if it is lower.
    """
    at_start = None
    with suppress(OSError):
        for entry in Path("/proc/self/environ").read_text(errors="replace").split("\0"):
            name, _, value = entry.partition("=")
            at_start = value if name == QUEUES_VARIABLE else at_start
    return min(_as_queues(at_start), _as_queues(os.environ.get(QUEUES_VARIABLE)))


def _as_queues(value: str | None) -> int:
    try:
        count = int(value or 0)
    except ValueError:
        return USUAL_QUEUES
    return min(count, MOST_QUEUES) if count > 0 else USUAL_QUEUES
