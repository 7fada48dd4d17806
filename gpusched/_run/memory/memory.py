"""A scheduler's pools and arrays, and the tidying that finalizers may not do themselves."""

from __future__ import annotations

import math
import queue
import threading
import weakref
from collections import deque
from collections.abc import Sequence
from contextlib import nullcontext, suppress
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..._describe.errors import GpuSchedError, OutOfMemory
from ..._guard.adapters.numpy import numpy_address
from ..._guard.arrays import device_view
from ..._guard.lifetimes import note_export
from ..._guard.views import BEYOND_ALL_MEMORY
from ...backend import Backend
from ..aio.loops import Loop
from ..aio.workers import Workers
from .allocation import Allocation
from .array import DeviceArray, Home
from .host_bytes import INLINE_BYTES, Bytes, bytes_at
from .pool import Block, Pool


class Memory:
    def __init__(
        self,
        backend: Backend,
        loop: Loop,
        workers: Workers,
        home: Home,
        limit: int | None,
        total: int | None,
    ) -> None:
        self._backend = backend
        self._loop = loop
        self._workers = workers
        self._home = home
        self._total = total
        self._allocations: dict[Block, weakref.ref[Allocation]] = {}
        self._events: list[int] = []
        self._spare_events: deque[int] = deque()
        self._may_tidy = True
        self._is_tidying = False
        self.is_pinned = backend.is_pinned
        self.device = Pool(backend, host=False, limit=limit)
        self.pinned = Pool(backend, host=True)
        self.device.on_untidy = self.pinned.on_untidy = self._ask_for_tidying

    # Arrays

    def check_fits(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> int:
        """Return the size of such an array."""
        nbytes = math.prod(shape) * dtype.itemsize
        if nbytes > (self._total or 1 << 62):
            raise OutOfMemory(
                f"An array of shape {shape} takes {nbytes} bytes, and the device has {self._total}."
            )
        return nbytes

    def empty_nowait(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray | None:
        """None if the pool has no block at hand."""
        block = self.device.take(self.check_fits(shape, dtype))
        return None if block is None else self._array(block, shape, dtype)

    def empty_blocking(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        return self._array(self.device.allocate(self.check_fits(shape, dtype)), shape, dtype)

    async def empty(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        if (array := self.empty_nowait(shape, dtype)) is not None:
            return array
        # If the caller is cancelled, the array is dropped, and so its memory comes back.
        made = self._workers.start(partial(self.empty_blocking, shape, dtype))
        try:
            return await made.result()
        finally:
            del made

    def variable(self, address: int, length: int, dtype: np.dtype[Any], image: Any) -> DeviceArray:
        allocation = Allocation(lambda was_exported: None, image)
        return DeviceArray(device_view(address, (length,), dtype, allocation), self._home)

    def _array(self, block: Block, shape: tuple[int, ...], dtype: np.dtype[Any]) -> DeviceArray:
        allocation = Allocation(partial(self._free, block))
        self._allocations[block] = weakref.ref(allocation)
        return DeviceArray(device_view(block.address, shape, dtype, allocation), self._home)

    def _free(self, block: Block, was_exported: bool) -> None:
        del self._allocations[block]
        block.was_exported = was_exported
        self.device.give_back(block)

    async def pinned_array(self, shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
        nbytes = math.prod(shape) * dtype.itemsize
        if nbytes > BEYOND_ALL_MEMORY:
            raise OutOfMemory(f"An array of shape {shape} would take {nbytes} bytes.")
        if nbytes <= INLINE_BYTES and (block := self.pinned.take(nbytes)) is not None:
            data = self._lend(block)
        else:  # if the caller is cancelled, the array is dropped, and so its memory comes back
            made = self._workers.start(lambda: self._lend(self.pinned.allocate(nbytes)))
            data = await made.result()
        address, place = numpy_address(data), self._home.place
        if place.pointer_info(address).device_address == address:  # or else it must be staged
            place.pinned.add(address, address + len(data), data)
        return np.ndarray(shape, dtype, data)

    def _lend(self, block: Block) -> Bytes:
        """Nothing can end a NumPy array, so the block is its own even after closing."""
        block.was_exported = True  # a framework may be copying from it when it is dropped
        pool = self.pinned
        allocation = Allocation(lambda _: pool.give_back(block))
        note_export(block.address, allocation)
        data = bytes_at(block.address, block.address + max(block.nbytes, 1), allocation)
        data.fill(0)
        return data

    # Events, for launch attributes

    def take_event(self, *, may_wait: bool) -> int | None:
        with suppress(IndexError):
            return self._spare_events.pop()
        if not may_wait:
            return None
        self._events.append(event := self._backend.create_event())
        return event

    def give_back_event(self, event: int) -> None:
        self._spare_events.append(event)

    # Tidying and closing

    def _ask_for_tidying(self) -> None:
        if self._may_tidy and not self._is_tidying:
            self._is_tidying = True
            self._loop.call_from_anywhere(self._tidy)

    def _tidy(self, *_: object) -> None:
        self._is_tidying = False
        for pool in self.device, self.pinned:
            if self._may_tidy and pool.is_untidy():
                self._is_tidying = True
                self._workers.start(pool.tidy, self._tidy)
                return

    def stop_tidying(self) -> None:
        self._may_tidy = False

    def close(self) -> None:
        """Free all that no framework or NumPy array holds. Blocks."""
        for event in self._events:
            self._backend.destroy_event(event)

        returns: queue.SimpleQueue[None] = queue.SimpleQueue()  # its `put` is safe in a finalizer
        self.device.on_untidy = self.pinned.on_untidy = lambda: returns.put(None)
        for reference in self._allocations.copy().values():
            if (allocation := reference()) is not None:
                allocation.close()
        self.pinned.close()
        self.device.close()
        self.pinned.quiet_moment = nullcontext  # which would hold the engine
        if self.device.used or self.pinned.used:
            arguments = self._backend, (self.device, self.pinned), returns
            threading.Thread(
                target=_outlive, args=arguments, name="gpusched-exports", daemon=True
            ).start()


def _outlive(backend: Backend, pools: Sequence[Pool], returns: queue.SimpleQueue[None]) -> None:
    """Free exported memory as its holders drop it, after the scheduler has gone.

    It must not hold the scheduler, which may itself be what holds them.
    """
    with suppress(GpuSchedError):
        while any(pool.used for pool in pools):
            returns.get()
            with backend.attached():
                for pool in pools:
                    pool.tidy()
