"""Host arrays on their way through pinned memory."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._describe.access import READ, READWRITE, WRITE
from .._describe.errors import ArgumentError, ValidationCode
from .._describe.spans import Span, new_span
from .._guard.arrays import ArrayView
from ..backend import Command, Opcode
from .memory import Memory
from .pool import Lease

CHUNK_BYTES = 2 << 20
"""A cancelled launch waits for at most one chunk of its copy-back."""


class HostUse(NamedTuple):
    view: ArrayView
    access: int
    by_kernel: bool  # rather than by a copy


@dataclass(slots=True)
class Region:
    """Host arrays that overlap. They share one buffer, so they alias there as they do here."""

    start: int
    end: int
    uses: list[HostUse] = field(default_factory=list)

    @property
    def is_packed(self) -> bool:
        """A strided array that is copied, not passed to a kernel, loses its gaps on the way."""
        return any(not use.by_kernel and not use.view.contiguous for use in self.uses)

    @property
    def has_mirror(self) -> bool:
        return any(use.by_kernel for use in self.uses)

    @property
    def nbytes(self) -> int:
        return self.uses[0].view.nbytes if self.is_packed else self.end - self.start

    def sources(self) -> list[ArrayView]:
        # A kernel's write() is uploaded too. Were its promise broken, the array would otherwise be
        # filled with what another request left in the pool.
        return _distinct([u.view for u in self.uses if u.by_kernel or u.access != WRITE])

    def targets(self) -> list[ArrayView]:
        return _distinct([use.view for use in self.uses if use.access != READ])


def without_repeats(view: ArrayView) -> ArrayView:
    """The same host memory, with each broadcast axis cut to one element."""
    if view.strides is None or 0 not in view.strides:
        return view
    assert view.host is not None
    host = view.host[tuple(slice(None if step else 1) for step in view.strides)]
    return ArrayView(
        view.address, host.shape, view.dtype, view.owner, strides=view.strides, host=host
    )


def _distinct(views: list[ArrayView]) -> list[ArrayView]:
    return list({(v.address, v.shape, v.strides, v.nbytes): v for v in views}.values())


def group(uses: Sequence[HostUse]) -> list[Region]:
    regions: list[Region] = []
    for use in sorted(uses, key=lambda use: use.view.start):
        if not regions or use.view.start >= regions[-1].end:
            regions.append(Region(use.view.start, use.view.end))
        regions[-1].end = max(regions[-1].end, use.view.end)
        regions[-1].uses.append(use)

    for region in regions:
        if region.is_packed and len(region.uses) > 1:
            raise ArgumentError(
                "A batch copies a host array that is not contiguous and overlaps another of its "
                "host arrays. Use np.ascontiguousarray(), or a separate copy.",
                code=ValidationCode.ARRAY_LAYOUT,
            )
    return regions


def read_spans(regions: Sequence[Region]) -> tuple[list[Span], list[Span]]:
    """What the snapshot reads, and the part of it whose contents matter."""
    everything = [_span(view, READ) for region in regions for view in region.sources()]
    uses = [use for region in regions for use in region.uses if use.access != WRITE]
    return everything, [_span(use.view, READ) for use in uses]


def written_spans(regions: Sequence[Region]) -> list[Span]:
    return [
        _span(view, WRITE if view.contiguous else READWRITE)
        for region in regions
        for view in region.targets()
    ]


def _span(view: ArrayView, access: int) -> Span:
    return new_span(view.start, view.end, access, view.owner)


class Staging:
    """The buffers of one run. A region has pinned memory and, for a kernel, a device mirror."""

    def __init__(self, regions: Sequence[Region], memory: Memory) -> None:
        self._regions = regions
        self._memory = memory
        self._pinned: list[Lease | None] = [None] * len(regions)
        self._mirrors: list[Lease | None] = [None] * len(regions)
        self._frozen: dict[ArrayView, NDArray[Any]] = {}
        self._writing = threading.Lock()
        self._may_write = True

    def acquire(self, *, may_wait: bool) -> bool:
        """Get the buffers. Without `may_wait`, get those at hand and say whether that was all."""
        for index, region in enumerate(self._regions):
            wanted = [(self._pinned, self._memory.pinned)]
            if region.has_mirror:
                wanted.append((self._mirrors, self._memory.device))
            for leases, pool in wanted:
                if leases[index] is None:
                    leases[index] = (pool.allocate if may_wait else pool.take)(region.nbytes)
                if leases[index] is None:
                    return False
        return True

    def freeze(self, view: ArrayView) -> None:
        """Copy a source now, for a caller who cannot wait for the snapshot."""
        self._frozen[view] = _bytes_of(view).copy()

    def snapshot(self) -> None:
        for index, region in enumerate(self._regions):
            for view in region.sources():
                source = self._frozen.pop(view) if view in self._frozen else _bytes_of(view)
                np.copyto(self._pinned_image(index, view), source)

    def copy_back(self) -> None:
        for index, region in enumerate(self._regions):
            for view in region.targets():
                for target, source in _chunks(_bytes_of(view), self._pinned_image(index, view)):
                    with self._writing:
                        if not self._may_write:
                            return
                        np.copyto(target, source)

    def forbid_writing(self) -> None:
        """Once this returns, no host array is written."""
        self._may_write = False
        with self._writing:
            pass

    def address(self, view: ArrayView) -> int:
        """Where the device finds a host array."""
        for index, region in enumerate(self._regions):
            if region.start <= view.start < region.end:
                buffer = self._mirrors[index] or self._pinned[index]
                assert buffer is not None
                return buffer.address + (0 if region.is_packed else view.address - region.start)
        raise AssertionError("every host array is in a region")

    def uploads(self) -> list[Command]:
        return [(Opcode.COPY, mirror, pinned, r.nbytes) for r, pinned, mirror in self._mirrored()]

    def downloads(self) -> list[Command]:
        return [
            (Opcode.COPY, pinned, mirror, region.nbytes)
            for region, pinned, mirror in self._mirrored()
            if region.targets()
        ]

    def _mirrored(self) -> Iterator[tuple[Region, int, int]]:
        for region, pinned, mirror in zip(self._regions, self._pinned, self._mirrors, strict=True):
            if pinned is not None and mirror is not None:
                yield region, pinned.address, mirror.address

    def _pinned_image(self, index: int, view: ArrayView) -> NDArray[Any]:
        region, lease = self._regions[index], self._pinned[index]
        assert lease is not None
        buffer = memoryview((ctypes.c_char * lease.size).from_address(lease.address))
        dtype = f"V{view.dtype.itemsize}"
        if region.is_packed:
            return np.ndarray(view.shape, dtype, buffer)
        return np.ndarray(view.shape, dtype, buffer, view.address - region.start, view.strides)


def _bytes_of(view: ArrayView) -> NDArray[Any]:
    """The array with opaque elements, so that a copy converts nothing and keeps any padding."""
    assert view.host is not None
    return view.host.view(f"V{view.dtype.itemsize}")


def _chunks(
    target: NDArray[Any], source: NDArray[Any]
) -> Iterator[tuple[NDArray[Any], NDArray[Any]]]:
    if target.nbytes <= CHUNK_BYTES or target.size == 1:
        yield target, source
    elif len(target) == 1:
        yield from _chunks(target[0], source[0])
    else:
        half = len(target) // 2
        yield from _chunks(target[:half], source[:half])
        yield from _chunks(target[half:], source[half:])
