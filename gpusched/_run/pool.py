"""Device or pinned memory, kept for reuse, since asking the driver is slow and can stall."""

from __future__ import annotations

import threading
import time
import traceback
import weakref
from collections import deque
from collections.abc import Callable
from typing import NamedTuple

from .._describe.errors import OutOfMemory
from ..backend import LEGACY_STREAM, Backend, Capability

SMALLEST_BLOCK = 512
CLASSES_PER_DOUBLING = 8
MAX_SPARE_BYTES = 1 << 30


class Block(NamedTuple):
    address: int
    size: int
    nbytes: int  # as asked for
    was_exported: bool


class Lease:
    """The right to a block. Whatever uses the memory holds this, so it is freed after them all."""

    __slots__ = ("__weakref__", "_pool", "address", "is_exported", "nbytes", "released", "size")

    def __init__(self, pool: Pool, address: int, size: int, nbytes: int) -> None:
        self._pool: Pool | None = pool
        self.address = address
        self.size = size
        self.nbytes = nbytes
        self.released = False
        self.is_exported = False

    def give_back(self) -> None:
        """Only enqueues, since a finalizer can run on any thread, inside any lock."""
        pool, self._pool = self._pool, None
        if pool is not None:
            pool.receive(Block(self.address, self.size, self.nbytes, self.is_exported))

    __del__ = give_back


class Pool:
    """`take` never waits. `allocate`, `tidy` and `close` do, and belong on a worker thread."""

    def __init__(self, backend: Backend, *, host: bool, limit: int | None = None) -> None:
        self._backend = backend
        self._host = host
        self._limit = limit
        self._max_spare = 0 if backend.exact_allocations and not host else MAX_SPARE_BYTES
        self._lock = threading.Lock()  # for the accounts: never held across a call to the backend
        self._returned: deque[Block] = deque()
        self._spare: dict[int, list[int]] = {}  # addresses by size, least recently used first
        self._exported: list[Block] = []
        self._leases: weakref.WeakSet[Lease] = weakref.WeakSet()
        self.on_return: Callable[[], object] = lambda: None
        self.used = 0
        self.spare = 0

    def take(self, nbytes: int) -> Lease | None:
        size = self._size_for(nbytes)
        with self._lock:
            self._collect()
            if size not in self._spare or self._exceeds_limit(nbytes):
                return None
            self.used += nbytes
            return self._lease(self._pop_spare(size), size, nbytes)

    def allocate(self, nbytes: int) -> Lease:
        if (lease := self.take(nbytes)) is not None:
            return lease
        size = self._size_for(nbytes)
        if self._exceeds_limit(nbytes):
            self.tidy()
        with self._lock:
            if self._exceeds_limit(nbytes):
                raise OutOfMemory(
                    f"{nbytes} more bytes would exceed this scheduler's memory_limit of "
                    f"{self._limit}, of which {self.used} are in use. Release some arrays, or "
                    "raise the limit."
                )
            self.used += nbytes
        try:
            address = self._ask_backend(size)
        except BaseException:
            with self._lock:
                self.used -= nbytes
            raise
        with self._lock:
            return self._lease(address, size, nbytes)

    def _ask_backend(self, size: int) -> int:
        if self._limit is not None:
            self._trim(self._limit - self.used)
        try:
            return self._backend.allocate(size, host=self._host)
        except OutOfMemory as first:
            # Its frames lead back to the request's arrays, and a cycle through them would hold on.
            traceback.clear_frames(first.__traceback__)
            first.__traceback__ = None
            self.tidy()
            self._trim(0)
        try:
            return self._backend.allocate(size, host=self._host)
        except OutOfMemory as error:
            kind = "pinned" if self._host else "device"
            raise OutOfMemory(
                f"There is no room for {size} bytes of {kind} memory: {error}. Release some "
                "arrays, or empty another library's memory pool."
            ) from error.__cause__ or error

    def receive(self, block: Block) -> None:
        self._returned.append(block)
        if block.was_exported or self.spare + block.size * len(self._returned) > self._max_spare:
            self.on_return()

    def settle_accounts(self) -> None:
        with self._lock:
            self._collect()

    def is_untidy(self) -> bool:
        self.settle_accounts()
        return bool(self._exported) or self.spare > self._max_spare

    def tidy(self) -> None:
        with self._lock:
            self._collect()
            exported, self._exported = self._exported, []
        if exported:
            self._wait_for_frameworks()
            self._returned += [block._replace(was_exported=False) for block in exported]
        self._trim(self._max_spare)

    def close(self) -> bool:
        """Free everything but what a framework still holds, and return whether there is any."""
        self._max_spare = 0
        with self._lock:
            leases = list(self._leases)
        for lease in leases:
            if not lease.is_exported:
                lease.released = True
                lease.give_back()
        self.tidy()
        return any(lease.is_exported for lease in leases)

    def _wait_for_frameworks(self) -> None:
        """A framework drops an array as soon as its last use is queued, not when that has run."""
        backend = self._backend
        if Capability.GPU not in backend.capabilities:
            return
        while backend.is_capturing(LEGACY_STREAM):
            time.sleep(0.001)
        event = backend.create_event()
        try:
            backend.record(LEGACY_STREAM, event)
            while not backend.query(event):
                time.sleep(0.001)
        finally:
            backend.destroy_event(event)

    def _trim(self, keep: int) -> None:
        surplus = []
        with self._lock:
            self._collect()
            while self.spare > max(keep, 0):
                surplus.append(self._pop_spare(next(iter(self._spare))))
        for address in surplus:
            self._backend.free(address, host=self._host)

    def _collect(self) -> None:
        while self._returned:
            block = self._returned.popleft()
            if block.was_exported:
                self._exported.append(block)
                continue
            self._spare[block.size] = addresses = self._spare.pop(block.size, [])
            addresses.append(block.address)
            self.spare += block.size
            self.used -= block.nbytes

    def _pop_spare(self, size: int) -> int:
        address = self._spare[size].pop()
        if not self._spare[size]:
            del self._spare[size]
        self.spare -= size
        return address

    def _lease(self, address: int, size: int, nbytes: int) -> Lease:
        lease = Lease(self, address, size, nbytes)
        self._leases.add(lease)
        return lease

    def _exceeds_limit(self, nbytes: int) -> bool:
        return self._limit is not None and self.used + nbytes > self._limit

    def _size_for(self, nbytes: int) -> int:
        if self._backend.exact_allocations and not self._host:
            return max(nbytes, 1)
        step = max(SMALLEST_BLOCK, (1 << nbytes.bit_length()) // (2 * CLASSES_PER_DOUBLING))
        return max(nbytes + -nbytes % step, SMALLEST_BLOCK)
