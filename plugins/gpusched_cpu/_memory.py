"""Device and pinned memory: one address space for the process, as in CUDA.

Each allocation is a mapping of its own, with a margin on each side that belongs to nobody. A table
gives, for every 64 KiB page, the bounds of the allocation that the page is part of. Generated code
checks each access against it.
"""

from __future__ import annotations

import ctypes
import mmap
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from gpusched import OutOfMemory

from ._lower.values import Value
from ._ptx.syntax import align

_PAGE = 1 << 16
_ENTRIES = 1 << 16  # in each of the table's two levels, which covers 48-bit addresses
_ENTRY_BYTES = 16
_MARGINS = 1 << 18, 1 << 28  # a margin is as large as its allocation, within these bounds
_QUARANTINE = 256  # freed allocations whose addresses are not reused, so that stale pointers fault

# Not Python's `mmap`, which would unmap at exit, under the feet of a kernel that still runs.
_libc = ctypes.CDLL(None)
_libc.mmap.restype = ctypes.c_ssize_t
_libc.mmap.argtypes = (ctypes.c_size_t, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_int64)
_libc.munmap.argtypes = ctypes.c_size_t, ctypes.c_size_t
_libc.madvise.argtypes = ctypes.c_size_t, ctypes.c_size_t, ctypes.c_int


def _map(nbytes: int) -> int:
    protection, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_PRIVATE | mmap.MAP_ANONYMOUS
    address: int = _libc.mmap(0, nbytes, protection, flags, -1, 0) if nbytes < 1 << 47 else -1
    if address == -1:
        raise OutOfMemory(f"The host could not map {nbytes:,} bytes for the cpu backend.")
    return address


def _entries(address: int) -> NDArray[np.int64]:
    return np.asarray((ctypes.c_int64 * 2 * _ENTRIES).from_address(address))


@dataclass(frozen=True, slots=True)
class Allocation:
    address: int
    size: int
    device: int
    host: bool
    mapping: tuple[int, int]

    @property
    def end(self) -> int:
        return self.address + self.size

    @property
    def pages(self) -> range:
        return range(self.address // _PAGE, (self.address + max(self.size, 1) - 1) // _PAGE + 1)


class AddressSpace:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._by_page: dict[int, Allocation] = {}
        self._freed: deque[Allocation] = deque()
        self._frees = 0
        self._keepers: list[int] = []  # for each running kernel, `_frees` when it started
        # The upper level holds distances from a lower level that stays empty. So zeros mean
        # "nothing here" on both, and a lookup needs no branch.
        self._upper, self._empty = _map(_ENTRY_BYTES * _ENTRIES), _map(_ENTRY_BYTES * _ENTRIES)

    def allocate(self, nbytes: int, device: int, *, host: bool = False) -> Allocation:
        """Return zeroed memory."""
        margin = min(max(nbytes, _MARGINS[0]), _MARGINS[1])
        length = align(nbytes + 2 * margin + _PAGE, _PAGE)
        start = _map(length)
        allocation = Allocation(align(start + margin, _PAGE), nbytes, device, host, (start, length))
        with self._lock:
            self._by_page.update(dict.fromkeys(allocation.pages, allocation))
            self._mark(allocation.pages, (allocation.address, allocation.end))
        return allocation

    def free(self, allocation: Allocation) -> None:
        with self._lock:
            self._mark(allocation.pages, (0, 0))
            for page in allocation.pages:
                del self._by_page[page]
        _libc.madvise(*allocation.mapping, mmap.MADV_DONTNEED)
        with self._lock:
            self._freed.append(allocation)
            unseen = min(self._keepers, default=self._frees + 1)
            self._frees += 1
            while len(self._freed) > max(_QUARANTINE, self._frees - unseen):
                _libc.munmap(*self._freed.popleft().mapping)

    @contextmanager
    def kept_mapped(self) -> Iterator[None]:
        """Unmap nothing that is freed from now on: a running kernel remembers what it has found."""
        with self._lock:
            start = self._frees
            self._keepers.append(start)
        try:
            yield
        finally:
            with self._lock:
                self._keepers.remove(start)

    def find(self, address: int) -> Allocation | None:
        """The allocation that holds this address or ends at it. Takes no lock."""
        allocation = self._by_page.get(address // _PAGE) or self._by_page.get(address // _PAGE - 1)
        return allocation if allocation and address <= allocation.end else None

    def was_freed(self, address: int) -> bool:
        with self._lock:
            return any(old.address <= address < old.end for old in self._freed)

    def _mark(self, pages: range, bounds: tuple[int, int]) -> None:
        upper = _entries(self._upper)[:, 0]
        for index in range(pages[0] // _ENTRIES, pages[-1] // _ENTRIES + 1):
            if not upper[index]:
                upper[index] = _map(_ENTRY_BYTES * _ENTRIES) - self._empty
            lower, first = _entries(self._empty + int(upper[index])), index * _ENTRIES
            lower[max(pages.start - first, 0) : pages.stop - first] = bounds

    def emit_lookup(self, address: Value) -> tuple[Value, Value]:
        """Generate the lookup: the bounds of the allocation on this address's page, or zeros."""
        page = address / _PAGE
        lower = (page / _ENTRIES % _ENTRIES * _ENTRY_BYTES + self._upper).load(64)
        entry = lower + page % _ENTRIES * _ENTRY_BYTES + self._empty
        start, end = entry.load(64, volatile=True), (entry + 8).load(64, volatile=True)
        # Another thread may be halfway through changing the entry.
        return start, start.eq(0).select(0, end.at_least(start))


MEMORY = AddressSpace()
