"""Each array lies between two bands of known bytes, which are checked when it is freed."""

import ctypes
import logging
import threading
import time
from contextlib import suppress

import gpusched_cpu
from gpusched import DeviceFault, DeviceInfo
from gpusched.backend import Backend

from .forwarding import Forwarding

BAND = 256  # a multiple of 256, so that the array stays aligned
CANARY = b"\xca" * BAND

logger = logging.getLogger("gpusched_canary")


class CanaryBackend(Forwarding):
    name = "canary"
    exact_allocations = True  # no pooling or rounding, so a band starts where its array ends

    def __init__(self, inner: Backend | None = None) -> None:
        super().__init__(inner or gpusched_cpu.CpuBackend())
        self._sizes: dict[int, int] = {}
        self._is_open = False
        self._lock = threading.Lock()  # any thread may allocate, and there is one scratch buffer

    def open(self, device: int) -> DeviceInfo:
        try:
            info = self.inner.open(device)
        finally:
            self.fault_domain = self.inner.fault_domain
        with self.attached():
            self._stream = self.create_stream()
            self._event = self.create_event()
            self._scratch = self.inner.allocate(BAND, host=True)
        self._is_open = True
        return info

    def close(self) -> None:
        with self._lock, suppress(DeviceFault), self.attached():
            self._is_open = False
            self.inner.free(self._scratch, host=True)
            self.destroy_event(self._event)
            self.destroy_stream(self._stream)
        self.inner.close()

    def allocate(self, nbytes: int, *, host: bool = False) -> int:
        if host:
            return self.inner.allocate(nbytes, host=True)
        address = self.inner.allocate(BAND + nbytes + BAND) + BAND
        self._sizes[address] = nbytes
        with self._lock:
            ctypes.memmove(self._scratch, CANARY, BAND)
            self._copy_now(address - BAND, self._scratch)
            self._copy_now(address + nbytes, self._scratch)
        return address

    def free(self, address: int, *, host: bool = False) -> None:
        if host:
            self.inner.free(address, host=True)
            return
        nbytes = self._sizes.pop(address)
        # Freeing must still work on a closed or faulted device, where nothing can be read.
        with self._lock, suppress(DeviceFault):
            if self._is_open:
                self._check(address - BAND, f"before the start of an array of {nbytes} bytes")
                self._check(address + nbytes, f"past the end of an array of {nbytes} bytes")
        self.inner.free(address - BAND)

    def _check(self, band: int, where: str) -> None:
        self._copy_now(self._scratch, band)
        if ctypes.string_at(self._scratch, BAND) != CANARY:
            logger.error("A kernel wrote %s.", where)

    def _copy_now(self, destination: int, source: int) -> None:
        self.copy(self._stream, destination, source, BAND)
        self.record(self._stream, self._event)
        while not self.query(self._event):
            time.sleep(0.0001)
