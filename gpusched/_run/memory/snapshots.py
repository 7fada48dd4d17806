"""Copies of host inputs, for a caller who cannot wait for earlier launches to write them.

Every byte is copied at the call. Whatever earlier work then really writes is noted as that work
finishes, and laid over the copy. So nothing that the caller changes afterwards is ever read, and a
writer that dies changes nothing.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..._guard.arrays import ArrayView
from ..._plan.ranges import RangeIndex
from .host_bytes import BYTE, Bytes, bytes_at, elements_in, layout_of, range_of


class Patch(NamedTuple):
    number: int
    offset: int
    data: Bytes
    mask: NDArray[np.bool_] | bool  # which of those bytes were written


class Watch:
    """A range whose snapshots await writers. A newer patch replaces one of the same layout."""

    def __init__(self, start: int, end: int) -> None:
        self.start = start
        self.end = end
        self.snapshots = 0
        self.patches: dict[object, Patch] = {}


class Snapshot:
    def __init__(self, view: ArrayView, with_gaps: bool, watch: Watch | None, number: int) -> None:
        self.watch = watch
        self._number = number
        if with_gaps or view.nbytes >= view.end - view.start:
            self._data = range_of(view).copy()
        else:  # the gaps may be far larger than the elements, and untouched zeros cost nothing
            self._data = np.zeros(view.end - view.start, BYTE)
            np.copyto(elements_in(self._data, view), elements_in(range_of(view), view))

    def contents(self) -> Bytes:
        """The view's range. Ask once the earlier writers have finished, and before any later."""
        for patch in self.watch.patches.values() if self.watch else ():
            if patch.number > self._number:
                target = self._data[patch.offset : patch.offset + len(patch.data)]
                np.copyto(target, patch.data, where=patch.mask)
        return self._data


class Snapshots:
    def __init__(self) -> None:
        self.watches: dict[tuple[int, int], Watch] = {}
        self._index: RangeIndex[Watch] = RangeIndex()
        self._writes = 0

    def take(self, view: ArrayView, *, with_gaps: bool, awaits_writer: bool) -> Snapshot:
        """Each must be dropped."""
        if not awaits_writer:
            return Snapshot(view, with_gaps, None, 0)
        watch = self.watches.get((view.start, view.end)) or Watch(view.start, view.end)
        snapshot = Snapshot(view, with_gaps, watch, self._writes)
        if not watch.snapshots:
            self.watches[view.start, view.end] = watch
            self._index.add(watch)
        watch.snapshots += 1
        return snapshot

    def drop(self, snapshot: Snapshot) -> None:
        if (watch := snapshot.watch) is not None:
            watch.snapshots -= 1
            if not watch.snapshots:
                del self.watches[watch.start, watch.end]
                self._index.remove(watch)

    def note_written(self, view: ArrayView) -> None:
        """Work has written `view`, and its caller has not yet heard so."""
        self._writes += 1
        for watch in self._index.overlapping(view.start, view.end):
            start, end = max(view.start, watch.start), min(view.end, watch.end)
            mask = view.contiguous or _mask_of(view)[start - view.start : end - view.start]
            patch = Patch(self._writes, start - watch.start, bytes_at(start, end).copy(), mask)
            watch.patches.pop(layout_of(view), None)
            watch.patches[layout_of(view)] = patch


def _mask_of(view: ArrayView) -> NDArray[np.bool_]:
    mask = np.zeros(view.end - view.start, bool)
    elements_in(mask, view)[...] = np.void(b"\1" * view.dtype.itemsize)
    return mask
