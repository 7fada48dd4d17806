"""The host arrays of one run, on their way through pinned memory and back."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._guard.arrays import ArrayView
from ...backend import Command, Opcode
from .buffer import PIECE, StagingBuffer
from .host_bytes import BYTE, elements_in, packed_in, range_of
from .pool import Pool
from .regions import Region
from .snapshots import Snapshot, Snapshots


class HostStaging:
    __slots__ = (
        "_buffers",
        "_device",
        "_may_write",
        "_pinned",
        "_regions",
        "_snapshots",
        "_taken",
        "_writing",
    )

    def __init__(self, regions: Sequence[Region], pinned: Pool, device: Pool) -> None:
        self._regions = regions
        self._pinned = pinned
        self._device = device
        self._buffers = [StagingBuffer(region.nbytes) for region in regions]
        self._snapshots: Snapshots | None = None
        self._taken: dict[ArrayView, Snapshot] = {}
        self._writing = threading.Lock()
        self._may_write = True

    # Going in

    def snapshot(self, snapshots: Snapshots, has_writer: Callable[[int, int], bool]) -> None:
        """Copy the sources now, for a caller who cannot wait for `copy_in`."""
        self._snapshots = snapshots
        for region in self._regions:
            for view in region.sources:
                self._taken[view] = snapshots.take(
                    view,
                    with_gaps=not region.is_packed,
                    awaits_writer=has_writer(view.start, view.end),
                )

    def acquire(self, *, may_wait: bool) -> bool:
        for region, buffer in zip(self._regions, self._buffers, strict=True):
            device = self._device if region.has_mirror else None
            if not buffer.acquire(self._pinned, device, may_wait=may_wait):
                return False
        return True

    def copy_in(self) -> None:
        for region, buffer in zip(self._regions, self._buffers, strict=True):
            for view in region.sources:
                self._copy_in(view, region, buffer)

    def _copy_in(self, view: ArrayView, region: Region, buffer: StagingBuffer) -> None:
        data = self._taken[view].contents() if self._taken else range_of(view)
        if region.is_packed:
            gathered = np.empty(view.nbytes, BYTE)
            np.copyto(packed_in(gathered, view), elements_in(data, view))
            data = gathered
        for piece, part in buffer.beside(region.offset_of(view.start), data):
            np.copyto(piece, part)

    def drop_snapshots(self) -> None:
        while self._snapshots is not None and self._taken:
            self._snapshots.drop(self._taken.popitem()[1])

    # On the device

    def addresses(self, view: ArrayView, index: int) -> list[tuple[int, int, int]]:
        """Where the device finds a view of the region at `index`: offsets, addresses and sizes."""
        offset, buffer = self._regions[index].offset_of(view.address), self._buffers[index]
        if buffer.mirror is not None:
            return [(0, buffer.mirror.address + offset, view.nbytes)]
        return list(buffer.addresses(offset, view.nbytes))

    def mirror_copies(self) -> tuple[list[Command], list[Command]]:
        """The commands that fill the mirrors, and those that read them back."""
        uploads: list[Command] = []
        downloads: list[Command] = []
        for region, buffer in zip(self._regions, self._buffers, strict=True):
            if buffer.mirror is None:
                continue
            for offset, pinned, size in buffer.addresses(0, region.nbytes):
                uploads.append((Opcode.COPY, buffer.mirror.address + offset, pinned, size))
                if region.targets:
                    downloads.append((Opcode.COPY, pinned, buffer.mirror.address + offset, size))
        return uploads, downloads

    # Coming back

    def copy_back(self) -> None:
        for region, buffer in zip(self._regions, self._buffers, strict=True):
            for view in region.targets:
                for target, source in _parts_to_copy_back(view, region, buffer):
                    with self._writing:
                        if not self._may_write:
                            return
                        np.copyto(target, source)

    def written(self) -> list[ArrayView]:
        """After `copy_back`."""
        return [view for region in self._regions for view in region.targets if self._may_write]

    def forbid_writing(self) -> None:
        """Once this returns, no host array is written."""
        self._may_write = False
        with self._writing:
            pass

    def give_back(self) -> None:
        self.drop_snapshots()
        for buffer in self._buffers:
            buffer.give_back(self._pinned, self._device)


def _parts_to_copy_back(
    view: ArrayView, region: Region, buffer: StagingBuffer
) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    offset = region.offset_of(view.start)
    if view.contiguous:
        for piece, part in buffer.beside(offset, range_of(view)):
            yield part, piece
        return

    data = np.empty(view.nbytes if region.is_packed else view.end - view.start, BYTE)
    for piece, part in buffer.beside(offset, data):
        np.copyto(part, piece)
    source = (packed_in if region.is_packed else elements_in)(data, view)
    yield from _halves(elements_in(range_of(view), view), source)


def _halves(
    target: NDArray[Any], source: NDArray[Any]
) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    if target.nbytes <= PIECE or target.size == 1:
        yield target, source
    elif len(target) == 1:
        yield from _halves(target[0], source[0])
    else:
        half = len(target) // 2
        yield from _halves(target[:half], source[:half])
        yield from _halves(target[half:], source[half:])
