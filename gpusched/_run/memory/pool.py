"""Device or pinned memory, kept for reuse, since asking the driver is slow and can stall."""

from __future__ import annotations

import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext, suppress

from ..._describe.errors import DeviceFault, OutOfMemory
from ...backend import LEGACY_STREAM, Backend, Capability

SMALLEST_BLOCK = 512
CLASSES_PER_DOUBLING = 8
MAX_SPARE_BYTES = 1 << 30


class Block:
    """One of the backend's allocations. Whoever takes it from its pool must give it back."""

    __slots__ = ("address", "nbytes", "size", "was_exported")

    def __init__(self, address: int, size: int, nbytes: int) -> None:
        self.address = address
        self.size = size
        self.nbytes = nbytes  # as last asked for
        self.was_exported = False


class Pool:
    """`take` and `give_back` never wait. The other calls do, and belong on a worker thread."""

    def __init__(self, backend: Backend, *, host: bool, limit: int | None = None) -> None:
        self._backend = backend
        self._host = host
        self._limit = limit
        self.is_exact = backend.exact_allocations and not host
        self._max_spare = 0 if self.is_exact else MAX_SPARE_BYTES
        self._lock = threading.Lock()  # for the accounts: never held across a call to the backend
        self._freeing = threading.RLock()  # held while memory is on its way back to the backend
        self._pinning = threading.Lock()
        self._returned: deque[Block] = deque()
        self._spare: dict[int, list[Block]] = {}  # by size, least recently used first
        self._exported: list[Block] = []
        self.on_untidy: Callable[[], object] = lambda: None
        self.quiet_moment: Callable[[], AbstractContextManager[object]] = nullcontext  # to free in
        self.used = 0
        self.spare = 0

    def take(self, nbytes: int) -> Block | None:
        if self._returned and (block := self._take_latest(nbytes)) is not None:
            return block
        size = self._size_for(nbytes)
        with self._lock:
            self._collect()
            if size not in self._spare or self._exceeds_limit(nbytes):
                return None
            block = self._pop_spare(size)
            block.nbytes = nbytes
            self.used += nbytes
            return block

    def _take_latest(self, nbytes: int) -> Block | None:
        """A block counts as used until it is collected, so one of the same size needs no lock."""
        try:
            block = self._returned.pop()
        except IndexError:  # another thread has just collected it
            return None
        if block.nbytes == nbytes and not block.was_exported:
            return block
        self.give_back(block)
        return None

    def give_back(self, block: Block) -> None:
        """Only enqueues, since a finalizer can run on any thread, inside any lock."""
        self._returned.append(block)
        if block.was_exported or self.spare + block.size * len(self._returned) > self._max_spare:
            self.on_untidy()

    def allocate(self, nbytes: int) -> Block:
        if (block := self.take(nbytes)) is not None:
            return block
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
            return Block(self._ask_twice(size), size, nbytes)
        except BaseException:
            with self._lock:
                self.used -= nbytes
            raise

    def _ask_twice(self, size: int) -> int:
        if self._limit is not None and self.used + self.spare > self._limit:
            self._trim(self._limit - self.used)
        try:
            return self._ask(size)
        except OutOfMemory as first:
            # Its frames lead back to the request's arrays, and a cycle through them would hold on.
            traceback.clear_frames(first.__traceback__)
            first.__traceback__ = None
        self.tidy()  # which also waits for what other threads are freeing
        self._trim(0)
        try:
            return self._ask(size)
        except OutOfMemory as error:
            kind = "pinned" if self._host else "device"
            raise OutOfMemory(
                f"There is no room for {size} bytes of {kind} memory: {error}. Release some "
                "arrays, or empty another library's memory pool."
            ) from error.__cause__ or error

    def _ask(self, size: int) -> int:
        if not self._host:
            return self._backend.allocate(size, host=False)
        # Pinning holds the process's memory map. One at a time, the loop waits for one at most.
        with self._pinning:
            return self._backend.allocate(size, host=True)

    def settle_accounts(self) -> None:
        with self._lock:
            self._collect()

    def is_untidy(self) -> bool:
        self.settle_accounts()
        return bool(self._exported) or self.spare > self._max_spare

    def tidy(self) -> None:
        with self._freeing:
            with self._lock:
                self._collect()
                exported, self._exported = self._exported, []
            if exported:
                with suppress(DeviceFault):  # after which nothing runs
                    self._wait_for_frameworks()
                for block in exported:
                    block.was_exported = False
                self._returned += exported
            self._trim(self._max_spare)

    def close(self) -> None:
        """Free what has been given back, and from now on keep nothing spare."""
        self._max_spare = 0
        self.tidy()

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
        with self._freeing:
            with self._lock:
                self._collect()
                while self.spare > max(keep, 0):
                    surplus.append(self._pop_spare(next(iter(self._spare))))
            with self.quiet_moment() if surplus else nullcontext():
                for block in surplus:
                    self._backend.free(block.address, host=self._host)

    def _collect(self) -> None:
        while self._returned:
            block = self._returned.popleft()
            if block.was_exported:
                self._exported.append(block)
                continue
            blocks = self._spare.pop(block.size, None) or []
            blocks.append(block)
            self._spare[block.size] = blocks
            self.spare += block.size
            self.used -= block.nbytes

    def _pop_spare(self, size: int) -> Block:
        blocks = self._spare[size]
        block = blocks.pop()
        if not blocks:
            del self._spare[size]
        self.spare -= size
        return block

    def _exceeds_limit(self, nbytes: int) -> bool:
        return self._limit is not None and self.used + nbytes > self._limit

    def _size_for(self, nbytes: int) -> int:
        if self.is_exact:
            return max(nbytes, 1)
        if nbytes <= SMALLEST_BLOCK:
            return SMALLEST_BLOCK
        step = max(SMALLEST_BLOCK, (1 << nbytes.bit_length()) // (2 * CLASSES_PER_DOUBLING))
        return nbytes + -nbytes % step
